"""JPEG compression in Keras operations, so that it can run inside a training step."""

from typing import Any

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_flag, validate_number, validate_range
from tfwave.noise.base import Noise, register
from tfwave.noise.filters import (
    FROM_YCC,
    TO_YCC,
    apply_separable,
    quantize_8bit,
    select_per_image,
    transform_channels,
)
from tfwave.noise.random import BatchRandomGenerator

# The example tables of the JPEG standard, which libjpeg scales by the quality.
LUMA_TABLE = np.array([
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
], "float32")  # fmt: skip
CHROMA_TABLE = np.full((8, 8), 99, "float32")
CHROMA_TABLE[:4, :4] = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]
_COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
_COSINES[0] /= np.sqrt(2)
BLOCK_DCT = np.kron(_COSINES, _COSINES).astype("float32")
MID_GRAY = 128 / 255


@register
class JPEG(Noise):
    """A JPEG encoding and decoding round trip.

    Args:
        quality: libjpeg's quality, 1 to 100. Within a range, high qualities are sampled more often.
        subsampled: The fraction of images with 4:2:0 chroma subsampling.
        aligned: Whether the block grid starts at the origin. Otherwise its offset is random, as after a crop.
    """

    def __init__(
        self, quality: Range = 75, subsampled: float = 1, aligned: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.quality = validate_range("quality", quality, 1, 100)
        self.subsampled = validate_number("subsampled", subsampled, 0, 1)
        self.aligned = validate_flag("aligned", aligned)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        quality = 101 - rng.log_uniform(101 - self.quality[1], 101 - self.quality[0])
        scale = ops.where(quality < 50, 50 / quality, 2 - quality / 50)
        inverse_indices = {}
        for axis in (1, 2):
            length = images.shape[axis]
            padded = -(-length // 16) * 16
            shift = 0 if self.aligned else rng.integers(8, ())
            indices = ops.minimum((ops.arange(padded) + padded - shift) % padded, length - 1)
            images = ops.take(images, indices, axis)
            inverse_indices[axis] = (ops.arange(length) + shift) % padded
        images = ops.clip(images, 0.0, 1.0) - MID_GRAY
        if images.shape[-1] == 1:
            images = _quantize_dct(images, LUMA_TABLE, scale)
        else:
            luma = _quantize_dct(transform_channels(images, TO_YCC[:, :1]), LUMA_TABLE, scale)
            color = self._compress_chroma(transform_channels(images, TO_YCC[:, 1:]), scale, rng)
            images = luma + transform_channels(color, FROM_YCC[1:])
        for axis, indices in inverse_indices.items():
            images = ops.take(images, indices, axis)
        return quantize_8bit(images + MID_GRAY)

    def _compress_chroma(self, color: Tensor, scale: Tensor, rng: BatchRandomGenerator) -> Tensor:
        halved = _quantize_dct(ops.average_pool(color, 2, 2), CHROMA_TABLE, scale)
        restored = apply_separable(
            halved, *(_build_upsampling_matrix(length) for length in halved.shape[1:3])
        )
        if self.subsampled == 1:
            return restored
        return select_per_image(
            rng.bernoulli(self.subsampled), restored, _quantize_dct(color, CHROMA_TABLE, scale)
        )


def _build_upsampling_matrix(length: int) -> np.ndarray:
    """Return the matrix of linear interpolation to twice `length`."""
    indices = np.clip(np.arange(2 * length) / 2 - 0.25, 0, length - 1)
    return np.maximum(1 - abs(indices[:, None] - np.arange(length)), 0).astype("float32")


def _quantize_dct(planes: Tensor, table: np.ndarray, scale: Tensor) -> Tensor:
    count, height, width, channels = planes.shape
    grid = (count * height // 8, 8, width // 8, 8, channels)
    blocks = ops.transpose(ops.reshape(planes, grid), (0, 2, 4, 1, 3))
    spectrum = transform_channels(ops.reshape(blocks, (count, -1, 64)), BLOCK_DCT.T)
    step = ops.clip(ops.floor(scale[..., 0] * table.ravel() + 0.5), 1.0, 255.0) / 255
    coded = transform_channels(ops.floor(spectrum / step + 0.5) * step, BLOCK_DCT)
    return ops.reshape(ops.transpose(ops.reshape(coded, blocks.shape), (0, 3, 1, 4, 2)), planes.shape)
