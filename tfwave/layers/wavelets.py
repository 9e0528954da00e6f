"""One level of the two-dimensional discrete wavelet transform, and its inverse."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import serializable
from tfwave.layers.wavelet_filters import compute_synthesis_filters, get_analysis_filters

GAINS = {"orthonormal": 1.0, "unnormalised": 2.0}


def apply_filters(x: Tensor, filters: np.ndarray, padding: str = "valid") -> Tensor:
    """Correlate each channel of `x` with four `filters` at stride 2. Outputs are grouped by filter."""
    channels = x.shape[-1]
    if channels <= 5:  # Depthwise kernels leave most of a vector register empty on so few channels.
        kernel = np.einsum("fyx,io->yxifo", filters, np.eye(channels)).reshape(
            *filters.shape[1:], channels, -1
        )
        return ops.conv(x, ops.cast(kernel.astype("float32"), x.dtype), 2, padding)
    kernels = np.tile(filters[..., None, None], (channels, 1)).astype("float32")
    return ops.concatenate([ops.depthwise_conv(x, ops.cast(k, x.dtype), 2, padding) for k in kernels], -1)


class WaveletLayer(keras.layers.Layer):
    """The base class of `DWT` and `IDWT`."""

    def __init__(self, wavelet: str = "haar", scaling: str = "orthonormal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if scaling not in GAINS:
            raise ValueError(f"`scaling` must be one of {list(GAINS)}; got {scaling!r}")
        self.wavelet = wavelet
        self.scaling = scaling
        self.filters = get_analysis_filters(wavelet)
        self.taps = self.filters.shape[-1]
        self.input_spec = keras.InputSpec(ndim=4)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "wavelet": self.wavelet, "scaling": self.scaling}


@serializable
class DWT(WaveletLayer):
    """Splits each channel into four bands of half the size, as `pywt.dwt2` does with `mode="zero"`.

    The output has all approximation channels first, then the horizontal, vertical and diagonal details.
    An axis of n pixels gives (n + taps - 1) // 2 coefficients.

    Args:
        wavelet: Any orthogonal wavelet of PyWavelets, such as "haar", "db3", "sym4" or "coif2".
        scaling: "orthonormal", or "unnormalised" for the MWRDCNN paper's filters, which are twice as large.

    Raises:
        ValueError: If `wavelet` or `scaling` is invalid.
    """

    def call(self, image: Tensor) -> Tensor:
        filters = self.filters * GAINS[self.scaling]
        if self.taps == 2:
            return apply_filters(image, filters, "same")
        border = (self.taps - 2, self.taps - 1)
        return apply_filters(ops.pad(image, [(0, 0), border, border, (0, 0)]), filters)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = input_shape
        return (batch, *(size and (size + self.taps - 1) // 2 for size in sizes), 4 * channels)


@serializable
class IDWT(WaveletLayer):
    """Inverts a `DWT` that has the same `wavelet` and `scaling`.

    As with `pywt.idwt2`, an axis of odd length gains one trailing zero. To crop it, pass the original image
    or any tensor of its size: `IDWT()(bands, like=image)`.
    """

    def call(self, bands: Tensor, like: Tensor | None = None) -> Tensor:
        filters = compute_synthesis_filters(self.filters) / GAINS[self.scaling]
        image = ops.depth_to_space(apply_filters(ops.depth_to_space(bands, 2), filters), 2)
        return image if like is None else image[:, : ops.shape(like)[1], : ops.shape(like)[2]]

    def build(self, bands_shape: Shape) -> None:
        if bands_shape[-1] % 4:
            raise ValueError(f"IDWT requires a multiple of 4 channels; got {bands_shape[-1]} channels")

    def compute_output_spec(self, bands: Tensor, like: Tensor | None = None) -> keras.KerasTensor:
        batch, *sizes, channels = self.compute_output_shape(bands.shape)
        sizes = sizes if like is None else list(like.shape[1:3])
        return keras.KerasTensor((batch, *sizes, channels), self.compute_dtype)

    def compute_output_shape(self, bands_shape: Shape) -> Shape:
        batch, *sizes, channels = bands_shape
        return (batch, *(size and 2 * size - self.taps + 2 for size in sizes), channels // 4)
