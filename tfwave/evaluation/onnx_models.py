"""ONNX denoisers, such as other projects' published networks, run on ONNX Runtime."""

import os
from pathlib import Path

import numpy as np

from tfwave.errors import InputError, import_extra
from tfwave.evaluation.classical_methods import get_noise_stddev

_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_SIZE_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_PROBE_SIZE = 128


class OnnxDenoiser:
    """An ONNX file whose first input is a batch of images in 0..1, and whose first output is the result.

    The layout is NCHW or NHWC, with 1 or 3 channels and a dynamic height and width. A non-blind network
    gets the noise's standard deviation on the 0..1 scale: as a second input (FFDNet), or as the last of 2
    or 4 NCHW channels (DRUNet).

    Args:
        path: The `.onnx` file.

    Attributes:
        takes_sigma: Whether the network is non-blind.

    Raises:
        InputError: If the file cannot be loaded, or its inputs or output are not as described.
        MissingExtraError: If ONNX Runtime is not installed.
    """

    def __init__(self, path: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        onnxruntime = import_extra("onnxruntime", "onnx", "Evaluating an ONNX file")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors are raised; size probing would also print them.
        self._path = path
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exception types have no other common base.
            raise InputError(f"cannot load the ONNX model '{path}': {error}") from error
        self._inputs = self._session.get_inputs()
        if len(self._inputs) not in (1, 2) or any(item.type not in _INPUT_DTYPES for item in self._inputs):
            found = ", ".join(f"{item.name}: {item.type}" for item in self._inputs)
            raise InputError(f"'{path}' must take a float image and at most a float sigma; it takes {found}")
        shape = self._inputs[0].shape
        match [size if isinstance(size, int) else None for size in shape]:
            case [1 | None, 1 | 2 | 3 | 4 as channels, None, None]:
                self._channels_first = True
            case [1 | None, None, None, 1 | 3 as channels]:
                self._channels_first = False
            case _:
                raise InputError(
                    f"'{path}' takes the shape {shape}; export it as NCHW or NHWC with 1 or 3 channels and "
                    "a dynamic height and width"
                )
        self._has_noise_map = channels in (2, 4)
        self._channels = channels - self._has_noise_map
        self.takes_sigma = self._has_noise_map or len(self._inputs) == 2
        self._size_multiple = self._find_size_multiple()

    def __call__(self, noisy: np.ndarray, sigma: float | None) -> np.ndarray:
        """Denoise one image, as `Method.denoise` does. A gray network runs once per color channel.

        Raises:
            InputError: If a color network gets a gray image, or the network fails.
        """
        height, width, channels = noisy.shape
        if channels < self._channels:
            raise InputError(f"'{self._path}' takes RGB images, and this one is gray")
        stddev = get_noise_stddev(noisy, sigma) if self.takes_sigma else 0.0
        padding = [(0, -size % self._size_multiple) for size in (height, width)]
        planes = np.split(np.pad(noisy, [*padding, (0, 0)], "symmetric"), channels // self._channels, axis=-1)
        return np.concatenate([self._run_session(plane, stddev) for plane in planes], -1)[:height, :width]

    def _find_size_multiple(self) -> int:
        """ONNX cannot declare size constraints, and needless padding changes scores at the borders."""
        for multiple in _SIZE_MULTIPLES:
            size = _PROBE_SIZE + multiple
            try:
                self._run_session(np.full((size, size, self._channels), 0.5, np.float32), 0.1)
            except InputError:
                if multiple == _SIZE_MULTIPLES[-1]:
                    raise
            else:
                break
        return multiple

    def _run_session(self, image: np.ndarray, stddev: float) -> np.ndarray:
        batch = np.dstack([image, np.full(image.shape[:2], stddev)] if self._has_noise_map else [image])[None]
        batch = batch.transpose(0, 3, 1, 2) if self._channels_first else batch
        values = [batch]
        if len(self._inputs) == 2:
            sizes = zip(self._inputs[1].shape, batch.shape, strict=False)
            values.append(np.full([size if isinstance(size, int) else full for size, full in sizes], stddev))
        feed = {
            item.name: np.asarray(value, _INPUT_DTYPES[item.type], order="C")
            for item, value in zip(self._inputs, values, strict=True)
        }
        try:
            output = np.asarray(self._session.run(None, feed)[0])
        except Exception as error:
            raise InputError(f"'{self._path}' failed on the input shape {batch.shape}: {error}") from error
        expected_shape = (1, self._channels, *image.shape[:2]) if self._channels_first else batch.shape
        if output.shape != expected_shape:
            raise InputError(f"'{self._path}' must return the shape {expected_shape}; got {output.shape}")
        return (output[0].transpose(1, 2, 0) if self._channels_first else output[0]).astype(np.float32)
