"""Layers that transform photographs into scenes typical of other instruments."""

from typing import Any

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_range
from tfwave.noise.base import Scene, register
from tfwave.noise.filters import (
    SAMPLE_AXES,
    apply_separable,
    blur,
    build_gaussian_matrix,
    select_per_image,
    transform_channels,
)
from tfwave.noise.random import BatchRandomGenerator


def _raise_to_power(images: Tensor, exponent: Tensor) -> Tensor:
    # Vectorized on a CPU, where `power` is not.
    return ops.exp(ops.log(ops.maximum(images, 1e-12)) * exponent)


@register
class Recolor(Scene):
    """Randomizes the white balance and tone curve, and rotates the channels of a third of the images."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        images = select_per_image(
            rng.bernoulli(1 / 3),
            transform_channels(images, np.roll(np.eye(images.shape[-1], dtype="float32"), 1, 1)),
            images,
        )
        gains = rng.uniform(0.75, 1, (rng.count, 1, 1, images.shape[-1]))
        return _raise_to_power(images * gains, rng.log_uniform(0.7, 1.5))


@register
class Soften(Scene):
    """Darkens and blurs, to resemble full-resolution camera pixels rather than a downscaled photograph."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        images = _raise_to_power(images, rng.uniform(1, 1.6)) * rng.uniform(0.5, 1)
        images = blur(images, ops.maximum(rng.uniform(-0.5, 1.4), 0.0))
        defocus = ops.where(rng.bernoulli(0.3), rng.uniform(0.5, 1), 0.0)
        return images + (blur(images, rng.uniform(3, 3)) - images) * defocus


@register
class Sharpen(Scene):
    """Amplifies pixel-scale detail, which downscaled photographs lack and which resembles noise."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        detail = images - blur(images, rng.uniform(0.45, 0.9))
        return ops.clip(images + detail * rng.log_uniform(0.7, 4), 0.0, 1.0)


@register
class Stripes(Scene):
    """Overlays nearly vertical or horizontal stripes, like a fence. Unlike banding, they are periodic."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        count, height, width, channels = images.shape
        rows = ops.reshape(ops.arange(height, dtype="float32") - height / 2, (height, 1, 1))
        columns = ops.reshape(ops.arange(width, dtype="float32") - width / 2, (width, 1))
        upright = rng.bernoulli(0.5)
        across, along = ops.where(upright, columns, rows), ops.where(upright, rows, columns)

        tilted = across + along * rng.uniform(-0.4, 0.4) ** 3
        receding = tilted * (1 + tilted * rng.uniform(-0.3, 0.3) / max(height, width))
        phase = 2 * np.pi * (receding / rng.log_uniform(2.2, 14) + rng.uniform())
        wave = ops.tanh(rng.uniform(0.5, 2) * ops.sin(phase) + rng.uniform(-1, 1))
        contrast = rng.log_uniform(0.03, 0.4) * rng.uniform(0.75, 1, (count, 1, 1, channels))
        striped = blur(images, rng.uniform(0, 5)) * 0.7 + rng.uniform(0, 0.3) + wave * contrast

        from_middle = ops.abs(along + across * rng.uniform(-0.6, 0.6) + rng.uniform(-20, 20))
        coverage = ops.clip(rng.log_uniform(12, 100) - from_middle, 0.0, 1.0)
        return ops.clip(images + (striped - images) * coverage, 0.0, 1.0)


@register
class Fluorescence(Scene):
    """Blurred bright structure on a dark background, as in a fluorescence microscope.

    Args:
        background: The background level, on the 0..1 scale.
    """

    def __init__(self, background: Range = (1e-3, 0.1), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.background = validate_range("background", background)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        floor = rng.uniform(0, 0.5) * ops.max(images, SAMPLE_AXES, keepdims=True)
        images = blur(_raise_to_power(images - floor, rng.uniform(1, 2.5)), rng.uniform(0, 1.8))
        brightest = ops.max(images, SAMPLE_AXES, keepdims=True)
        return images / (brightest + 0.02) + rng.log_uniform(*self.background)


@register
class Stars(Scene):
    """Point sources on a faint nebula derived from the input. Unlike a hot pixel, each has a width.

    Args:
        density: The number of sources per pixel.
        brightest: The maximum peak. Peaks are log-uniform from `faintest` to `brightest`.
        faintest: The minimum peak.
        width: The sigma of the point-spread function, in pixels.
    """

    def __init__(
        self,
        density: Range = (5e-4, 0.04),
        brightest: Range = (0.2, 200),
        faintest: Range = 0.03,
        width: Range = (0.55, 2.5),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.density = validate_range("density", density, 1e-9, 1)
        self.brightest = validate_range("brightest", brightest, 1e-9)
        self.faintest = validate_range("faintest", faintest, 1e-9)
        self.width = validate_range("width", width, 0.3)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        count, height, width, channels = images.shape
        rank = rng.uniform(shape=(count, height, width, 1)) / rng.log_uniform(*self.density)
        faintest = rng.log_uniform(*self.faintest)
        peak = faintest * _raise_to_power(rng.log_uniform(*self.brightest) / faintest, ops.minimum(rank, 1.0))
        points = ops.where(rank < 1, peak, 0.0)
        if channels == 3:
            points = points * rng.uniform(0.6, 1, tuple(images.shape))
        sigma = rng.log_uniform(*self.width)
        psf_matrices = (
            build_gaussian_matrix(length, sigma, rng.uniform(-0.5, 0.5, (count, 1, 1)))
            for length in (height, width)
        )
        nebula = blur(images, rng.uniform(1.5, 5)) * rng.log_uniform(0.01, 0.5)
        return apply_separable(points, *psf_matrices) + nebula + rng.uniform(0.02, 0.2)
