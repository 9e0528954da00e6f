"""Image operations shared by the noise layers. Images are N x H x W x C with static shapes."""

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.random import BatchRandomGenerator

TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], "f4").T
FROM_YCC = np.linalg.inv(TO_YCC)
SAMPLE_AXES = (1, 2, 3)


def transform_channels(images: Tensor, matrix: np.ndarray) -> Tensor:
    """Return `images` with each pixel multiplied by a channels x outputs `matrix`."""
    flat = ops.matmul(ops.reshape(images, (-1, len(matrix))), matrix)
    return ops.reshape(flat, (*images.shape[:-1], matrix.shape[1]))


def to_luma(images: Tensor) -> Tensor:
    """Return the BT.601 luma of RGB `images` as one channel. Other images are returned unchanged."""
    return transform_channels(images, TO_YCC[:, :1]) if images.shape[-1] == 3 else images


def select_per_image(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return `ops.where` for finite values and a per-image `condition`, four times as fast on a CPU."""
    weight = ops.cast(condition, "float32")
    return first * weight + second * (1 - weight)


def quantize_8bit(images: Tensor) -> Tensor:
    """Return `images` clipped to 0..1 and rounded to 256 levels."""
    return ops.floor(ops.clip(images, 0.0, 1.0) * 255 + 0.5) / 255


def normalize_power(noise: Tensor) -> Tensor:
    """Return `noise` scaled to a mean square of 1 in each image."""
    return noise * ops.rsqrt(ops.mean(noise * noise, SAMPLE_AXES, keepdims=True) + 1e-20)


def apply_separable(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply a separable linear filter. On patches this is several times faster than per-image convolutions.

    Args:
        images: N x H x W x C.
        rows: A new_height x H matrix, or one for each image.
        columns: A new_width x W matrix, or one for each image.

    Returns:
        N x new_height x new_width x C.
    """
    count, height, width, channels = images.shape
    new_height = rows.shape[-2]
    images = ops.matmul(rows, ops.reshape(images, (count, height, width * channels)))
    images = ops.swapaxes(ops.reshape(images, (count, new_height, width, channels)), 1, 2)
    images = ops.matmul(columns, ops.reshape(images, (count, width, new_height * channels)))
    return ops.swapaxes(ops.reshape(images, (count, -1, new_height, channels)), 1, 2)


def build_gaussian_matrix(length: int, sigma: Tensor, shift: Tensor = 0.0) -> Tensor:
    """Return N x length x length Gaussians of peak 1 and per-image `sigma`, `shift` off the diagonal."""
    indices = np.arange(length, dtype="float32")
    distance = ops.convert_to_tensor(indices[:, None] - indices) + shift
    # The lower bound avoids subnormal products, which are slow.
    return ops.exp(ops.maximum(distance * distance * (-0.5 / (sigma[..., 0] ** 2 + 1e-6)), -30.0))


def blur(images: Tensor, sigma: Tensor, *, keep_variance: bool = False) -> Tensor:
    """Apply a Gaussian blur that is renormalized at the borders.

    Args:
        images: N x H x W x C.
        sigma: N x 1 x 1 x 1, in pixels.
        keep_variance: Preserve the variance of white noise, instead of the mean.

    Returns:
        The blurred images.
    """
    matrices = {}
    for length in set(images.shape[1:3]):
        weights = build_gaussian_matrix(length, sigma)
        total = ops.sum(weights * weights if keep_variance else weights, -1, keepdims=True)
        matrices[length] = weights * (ops.rsqrt(total) if keep_variance else 1 / total)
    return apply_separable(images, matrices[images.shape[1]], matrices[images.shape[2]])


def sample_poisson(mean: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Return Poisson counts of `mean`: by the inverse CDF below 3, and otherwise by a skewed normal."""
    normal = rng.normal(mean.shape)
    # The margin prevents float32 rounding in the far tail from yielding the maximum count.
    remainder = 0.5 - 1e-6 + 0.5 * ops.erf(normal * 0.5**0.5)
    term, low_counts = ops.exp(-mean), ops.zeros_like(mean)
    for count in range(1, 13):
        remainder = remainder - term
        low_counts, term = low_counts + ops.cast(remainder > 0, "float32"), term * mean * (1 / count)
    # The skew and the rounding add 1/18 and 1/12 to the variance.
    high_counts = ops.floor(
        mean + ops.sqrt(ops.maximum(mean - 5 / 36, 0.0)) * normal + (normal * normal + 2) / 6
    )
    return ops.where(mean < 3, low_counts, ops.maximum(high_counts, 0.0))
