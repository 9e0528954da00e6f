"""Random parameters and spatial fields that several noise layers draw."""

import math

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.filters import apply_separable, build_gaussian_matrix
from tfwave.noise.random import BatchRandomGenerator


def get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row (H x 1 x 1) and column (W x 1) of each pixel of `images`, from their center."""
    _, height, width, _ = images.shape
    rows, columns = (ops.arange(size, dtype="float32") - size // 2 for size in (height, width))
    return rows[:, None, None], columns[:, None]


def sample_optional(rng: BatchRandomGenerator, probability: float, low: float, high: float) -> Tensor:
    """Return one value per image: log-uniform from `low` to `high` with `probability`, otherwise zero."""
    return ops.where(rng.bernoulli(probability), rng.log_uniform(low, high), 0.0)


def sample_per_channel(rng: BatchRandomGenerator, low: float, high: float, channel_count: int) -> Tensor:
    """Return N x 1 x 1 x `channel_count` values, uniform from `low` to `high`."""
    return ops.concatenate([rng.uniform(low, high) for _ in range(channel_count)], -1)


def sample_half_plane(rng: BatchRandomGenerator, images: Tensor, low: float, high: float) -> Tensor:
    """Return each pixel's signed distance from a random line, which is axis-aligned half of the time.

    The line's distance from the center is from `low` to `high` times the height of `images`.
    """
    rows, columns = get_coordinates(images)
    quarters = rng.uniform(0, 4)
    angle = ops.where(rng.bernoulli(0.5), ops.floor(quarters), quarters) * (math.pi / 2)
    return rows * ops.cos(angle) + columns * ops.sin(angle) - rng.uniform(low, high) * images.shape[1]


def sample_gain_field(rng: BatchRandomGenerator, images: Tensor, probability: float) -> Tensor:
    """Return a smooth gain around 1, as from lens shading correction, for `probability` of the `images`."""
    slope = ops.where(rng.bernoulli(probability), rng.uniform(0, 1.6), 0.0) / images.shape[1]
    return ops.exp(slope * sample_half_plane(rng, images, 0, 0))


def sample_smooth_field(
    rng: BatchRandomGenerator, images: Tensor, resolution: int, channel_count: int = 1
) -> Tensor:
    """Return a Gaussian field of unit variance, with about `resolution` features across `images`."""

    def build_matrix(size: int) -> np.ndarray:
        distance = np.linspace(0, resolution - 1, size)[:, None] - np.arange(resolution)
        weights = np.exp(-np.minimum(distance**2, 30))
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype("float32")

    coarse = rng.normal((rng.count, resolution, resolution, channel_count))
    return apply_separable(coarse, *map(build_matrix, images.shape[1:3]))


def blur_one_axis(rng: BatchRandomGenerator, images: Tensor, sigma: Tensor) -> Tensor:
    """Blur `images` by `sigma` pixels along rows or along columns, as a scanning detector does."""
    vertical_sigma = ops.where(rng.bernoulli(0.5), sigma, 0.0)
    weights = (
        build_gaussian_matrix(images.shape[1], vertical_sigma),
        build_gaussian_matrix(images.shape[2], sigma - vertical_sigma),
    )
    return apply_separable(images, *(matrix / ops.sum(matrix, -1, keepdims=True) for matrix in weights))
