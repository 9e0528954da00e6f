"""Denoising arrays and streams of frames."""

import copy
import dataclasses
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfwave import chunked, presets
from tfwave.errors import InputError
from tfwave.images.frame import Frame, FramePosition
from tfwave.inference.axes import resolve_axes, split_frames, to_channels_last
from tfwave.inference.engine import Engine
from tfwave.inference.frame_batch import DenoiseResult, FrameBatch, Progress, group_frames
from tfwave.inference.local import get_local_engine
from tfwave.inference.neighbors import FrameWindow, attach_neighbors
from tfwave.inference.regions import RegionDenoiser
from tfwave.inference.rounding import estimate_rounding_loss
from tfwave.inference.settings import Settings
from tfwave.presets import ModelLike, NetworkKind
from tfwave.safeguards.stacks import WINDOW_RADIUS


class Denoiser:
    """A model and its settings. Call it on an array, or stream frames through it.

    Threads may share one, and it can be pickled.

    Args:
        model: A preset's name, a `.keras` file, a Keras model, or an `Engine` such as a server's.
        strength: The fraction of the correction to apply, from 0, which returns the input, to 1.
        noise_scale: A factor from 0.25 to 4 on the estimated sigma. Above 1 the network removes more, and
            below 1 it keeps more texture. The paper presets have no estimator, and reject it.
        chroma_strength: `strength` for the chroma of RGB images alone. By default it equals `strength`.
        dtype: The result's dtype: "float32" or "float64", in the input's units, or "uint16" for 8-bit and
            16-bit unsigned input, of which 8-bit is scaled by 257. By default it is the input's.
        neighbors: The axis along which gray frames are denoised with the two before and after them: "T", "Z",
            "none", or "auto" for T, else Z. A frame that disagrees with its neighbors is denoised alone.
        mosaic: The color filter pattern of gray frames, row by row, such as "RGGB"; "none";
            or "auto" for the frame's declared pattern, else a Bayer pattern detected from its pixels.
        tile: The height and width of the tiles. It sets memory use and speed, not the result.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on a CPU that has it.

    Attributes:
        engine: Runs the networks.
        settings: The validated arguments. Each is also an attribute of the denoiser.

    Raises:
        InputError: If an argument is invalid, or the model cannot be loaded.
    """

    def __init__(
        self,
        model: ModelLike | Engine = presets.DEFAULT,
        *,
        strength: float = 1.0,
        noise_scale: float = 1.0,
        chroma_strength: float | None = None,
        dtype: DTypeLike | None = None,
        neighbors: str = "auto",
        mosaic: str = "auto",
        tile: int | None = None,
        precision: str = "auto",
    ) -> None:
        self.settings = Settings(strength, noise_scale, chroma_strength, dtype, neighbors, mosaic, tile)
        self.engine: Engine = model if isinstance(model, Engine) else get_local_engine(model, precision)
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._check_neighbors()

    def __getattr__(self, name: str) -> Any:
        if name not in Settings.__dataclass_fields__:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")
        return getattr(self.settings, name)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pools": {}}

    @property
    def model_name(self) -> str:
        """The name of the preset, the model file without its directory, or the served model."""
        return str(getattr(self.engine, "model_name", type(self.engine).__name__))

    def replace(self, **settings: Any) -> Denoiser:
        """Return a denoiser with other `settings` that shares this one's engine and threads.

        Raises:
            InputError: If a value is invalid.
        """
        denoiser = copy.copy(self)
        denoiser.settings, denoiser._pools = dataclasses.replace(self.settings, **settings), self._pools
        denoiser._check_neighbors()
        return denoiser

    def get_output_dtype(self, input_dtype: DTypeLike) -> np.dtype:
        """Return the dtype of the result for pixels of `input_dtype`.

        Raises:
            InputError: If such pixels cannot be denoised, or do not fit the `dtype` setting.
        """
        return self.settings.get_output_dtype(np.dtype(input_dtype))

    def get_window(self, shape: tuple[int, ...], axes: str | None) -> tuple[int | None, int]:
        """Describe which other frames of an array a frame's result depends on.

        Args:
            shape: The array's shape.
            axes: As for `denoise`.

        Returns:
            The index of the neighbor axis and the radius in frames, or (None, 0) if frames are independent.

        Raises:
            InputError: If `axes` does not match `shape`, or lacks the axis that `neighbors` names.
        """
        letters, neighbors = resolve_axes(shape, axes), self._get_neighbors()
        if neighbors in ("T", "Z") and not set(letters) & {neighbors, "I", "Q"}:
            raise InputError(f"neighbors={neighbors!r} needs that letter in axes; got axes={letters!r}")
        axis = FramePosition(0, letters, (), shape).find_neighbor_axis(neighbors)
        is_rgb = "S" in letters and shape[letters.index("S")] in (3, 4)
        return (None, 0) if axis is None or is_rgb else (axis, WINDOW_RADIUS)

    def __call__(
        self,
        noisy: ArrayLike,
        axes: str | None = None,
        *,
        progress: Progress | None = None,
        frame_range: slice | None = None,
    ) -> Any:
        """Denoise an array.

        Args:
            noisy: As for [`denoise`][tfwave.denoise].
            axes: As for `denoise`.
            progress: Receives each count of newly finished pixels. An exception from it cancels the call.
            frame_range: The part of the neighbor axis, if there is one, to denoise and return. The other
                frames serve only as neighbors.

        Returns:
            As for `denoise`.

        Raises:
            InputError: If `noisy` is not an array of real pixels, or `axes` does not match it.
        """
        if chunked.is_dask_array(noisy) and frame_range is None:
            return chunked.denoise_lazily(self, cast("Any", noisy), axes)
        noisy = _to_array(noisy)
        shape, items = list(noisy.shape), attach_neighbors(split_frames(noisy, axes), self._get_neighbors())
        axis, _ = self.get_window(noisy.shape, axes)
        if axis is not None and frame_range is not None:
            selected = range(shape[axis])[frame_range]
            shape[axis], items = len(selected), (item for item in items if item.frame_index in selected)
        out = np.empty(shape, self.get_output_dtype(noisy.dtype))
        targets = to_channels_last(out, axes)
        if targets.ndim == 3:  # Written in place, so that a large image is not held twice.
            stream_count = self.engine.get_stream_count() if self.settings.tile is None else 1
            self._finish(self._start(list(items), targets[None], stream_count), progress)
        else:
            for index, result in zip(
                np.ndindex(targets.shape[:-3]), self._stream(items, progress), strict=True
            ):
                targets[index] = result.frame.pixels
        return out

    def stream(self, frames: Iterable[Frame], progress: Progress | None = None) -> Iterator[DenoiseResult]:
        """Denoise frames, holding only a few at a time.

        Args:
            frames: Of any sizes and dtypes. Their `position` tells which are neighbors.
            progress: Receives each count of newly finished pixels.

        Returns:
            A generator of one result for each frame, in order.
        """
        return self._stream(attach_neighbors(frames, self._get_neighbors()), progress)

    def measure_frame(self, noisy: ArrayLike, axes: str | None = None, index: int = 0) -> RegionDenoiser:
        """Prepare to denoise parts of one frame, as a viewer does.

        Args:
            noisy: One gray, RGB or RGBA frame, and any of its neighbors.
            axes: As for `denoise`.
            index: The index of the frame among the frames of `noisy`.

        Returns:
            An object whose result for a region is that of denoising `noisy`, up to the seams between tiles.

        Raises:
            InputError: If `noisy` is not an array of real pixels, or `axes` does not match it.
        """
        items = list(attach_neighbors(split_frames(_to_array(noisy), axes), self._get_neighbors()))
        return RegionDenoiser(items[index], self.engine, self.settings)

    def _check_neighbors(self) -> None:
        if self.settings.neighbors in ("T", "Z") and self._get_neighbors() == "none":
            raise InputError(
                f"neighbors={self.settings.neighbors!r} needs a model with a stack network: gwnet-fast"
            )

    def _get_neighbors(self) -> str:
        return self.settings.neighbors if self.engine.get_spec(NetworkKind.STACK) else "none"

    def _stream(self, items: Iterable[FrameWindow], progress: Progress | None) -> Iterator[DenoiseResult]:
        # With one worker, measuring the next batch meanwhile would take a second core.
        min_queued_tiles = self.engine.workers + 1 if self.engine.workers > 1 else 0
        batches: deque[FrameBatch] = deque()
        try:
            for group in group_frames(items):
                batches.append(self._start(group))
                # The oldest can be awaited once the others have enough tiles to keep the workers busy.
                while (
                    batches
                    and sum(max(batch.tile_count, 1) for batch in list(batches)[1:]) >= min_queued_tiles
                ):
                    yield from self._finish(batches.popleft(), progress)
            while batches:
                yield from self._finish(batches.popleft(), progress)
        finally:
            for batch in batches:
                batch.cancel()

    def estimate_noise(self, noisy: ArrayLike, axes: str | None = None) -> float:
        """Return the sigma of an array's noise. `tfwave.estimate_noise` has the details."""
        measuring = self.replace(strength=0, chroma_strength=None, dtype=None, neighbors="none")
        sigmas = [result.noise for result in measuring.stream(split_frames(_to_array(noisy), axes))]
        return float(np.sqrt(np.mean(np.square(sigmas or [0]))))

    def estimate_rounding_loss(self, frames: Frame | Iterable[Frame]) -> float:
        """Estimate how much PSNR the results lose if they keep an integer dtype.

        Args:
            frames: An image, or a few frames of a stack. A few blocks of each sequence are denoised, twice.

        Returns:
            The loss in dB of the plane that loses most, or 0 if the pixels are not integers.
        """
        if self.settings.strength == 0:
            return 0.0
        frames = [frames] if isinstance(frames, Frame) else frames
        frames = (frame for frame in frames if frame.pixels.dtype.kind in "iu")
        return estimate_rounding_loss(
            attach_neighbors(frames, self._get_neighbors()), self.engine, self.settings
        )

    def _start(
        self, items: list[FrameWindow], out: np.ndarray | None = None, stream_count: int = 1
    ) -> FrameBatch:
        # A forked process inherits a pool without its threads, and needs its own.
        pool = self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self.engine.workers))
        return FrameBatch(items, self.engine, self.settings, pool, out, stream_count)

    def _finish(self, batch: FrameBatch, progress: Progress | None = None) -> list[DenoiseResult]:
        results = batch.finish(progress)
        if batch.version == self.engine.version:
            return results
        # Tiles from two models would show seams.
        return self._finish(self._start(batch.items, batch.out))


def _to_array(noisy: Any) -> np.ndarray:
    """Return `noisy` as an array, and reject what NumPy would convert with another meaning."""
    if isinstance(noisy, str | os.PathLike):
        raise InputError(f"this takes pixels, not a file's name: read '{noisy}' first, or run tfwave denoise")
    if isinstance(noisy, np.ma.MaskedArray):
        raise InputError("a masked array would lose its mask; pass array.astype(float).filled(np.nan)")
    if hasattr(noisy, "getpalette") and noisy.mode in ("P", "PA"):
        raise InputError("a palette image holds indices, not intensities; pass image.convert('RGBA')")
    return np.asarray(noisy)


def denoise(
    noisy: ArrayLike,
    model: ModelLike | Engine = presets.DEFAULT,
    strength: float = 1.0,
    axes: str | None = None,
    *,
    noise_scale: float = 1.0,
    chroma_strength: float | None = None,
    dtype: DTypeLike | None = None,
    neighbors: str = "auto",
    mosaic: str = "auto",
    tile: int | None = None,
    precision: str = "auto",
) -> Any:
    """Remove the noise from an image or a stack.

    This creates a [`Denoiser`][tfwave.Denoiser], which describes the settings in full, and calls it once.

    Args:
        noisy: Integers or floats of any range. NaN, infinity and alpha are returned unchanged.
        model: A preset's name, a `.keras` file, a Keras model, or an `Engine` such as a server's.
        strength: The fraction of the correction to apply, from 0, which returns the input, to 1.
        axes: One tifffile letter for each axis, such as "TZYX". S holds RGB or RGBA, and C unrelated
            channels. Without it, 2-D is gray, and H x W x 1, 3 or 4 is gray, RGB or RGBA.
        noise_scale: A factor from 0.25 to 4 on the estimated sigma. Above 1 removes more.
        chroma_strength: `strength` for the chroma of RGB images alone.
        dtype: The result's dtype: "float32", "float64" or "uint16". By default it is the input's.
        neighbors: The axis whose adjacent frames are used: "T", "Z", "none", or "auto" for T, else Z.
        mosaic: The color filter pattern of gray frames, such as "RGGB"; "none"; or "auto" to detect it.
        tile: The height and width of the tiles. Smaller tiles use less memory.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on a CPU that has it.

    Returns:
        An array of the input's shape, and by default of its dtype and units. A Dask array gives a lazy one.

    Raises:
        InputError: If an argument is invalid, or the model cannot be loaded.

    Example:
        ```python
        clean = tfwave.denoise(stack, axes="ZYX")
        ```
    """
    denoiser = Denoiser(
        model,
        strength=strength,
        noise_scale=noise_scale,
        chroma_strength=chroma_strength,
        dtype=dtype,
        neighbors=neighbors,
        mosaic=mosaic,
        tile=tile,
        precision=precision,
    )
    return denoiser(noisy, axes)


def estimate_noise(
    noisy: ArrayLike, axes: str | None = None, *, model: ModelLike | Engine = presets.DEFAULT
) -> float:
    """Estimate the standard deviation of the noise in an image or a stack.

    Args:
        noisy: Integers or floats of any range.
        axes: As for [`denoise`][tfwave.denoise].
        model: The model whose estimator to use. One without an estimator measures the smoothest blocks.

    Returns:
        Sigma in the pixels' units: the mean over a frame's channels, and the RMS over frames.

    Raises:
        InputError: If an argument is invalid, or the model cannot be loaded.
    """
    return Denoiser(model).estimate_noise(noisy, axes)
