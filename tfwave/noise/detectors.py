"""Scientific detectors: photomultiplier gain, readout defects, digitization and pseudo-color display."""

from typing import Any

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_number, validate_range
from tfwave.noise.base import Degradation, Noise, Pair, map_pair, register
from tfwave.noise.fields import blur_one_axis, sample_optional, sample_per_channel
from tfwave.noise.filters import SAMPLE_AXES, blur, quantize_8bit, sample_poisson, to_luma
from tfwave.noise.random import BatchRandomGenerator
from tfwave.noise.scenes import Fluorescence


def compute_sigma(noisy: Tensor, clean: Tensor) -> Tensor:
    """Return the root mean square of `noisy - clean`, as N x 1 x 1 x 1."""
    return ops.sqrt(ops.mean(ops.square(noisy - clean), SAMPLE_AXES, keepdims=True) + 1e-20)


@register
class Photomultiplier(Noise):
    """Shot noise, a random gain for each photon, and read noise. The mean is preserved.

    Args:
        peak: The photons that the value 1 stands for.
        excess: The fraction of images with a gamma-distributed gain, of relative deviation 0.2 to 1.
        crosstalk: The fraction of images whose noise spreads to adjacent pixels, or along the scan line.
    """

    def __init__(self, peak: Range = (6, 5000), excess: float = 0.4, crosstalk: float = 0.15, **kwargs: Any):
        super().__init__(**kwargs)
        self.peak = validate_range("peak", peak, 1e-3)
        self.excess = validate_number("excess", excess, 0, 1)
        self.crosstalk = validate_number("crosstalk", crosstalk, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        peak = rng.log_uniform(*self.peak)
        mean = ops.relu(images) * peak
        counts = sample_poisson(mean, rng)
        if self.excess:
            # The Wilson-Hilferty approximation of a sum of gamma variates.
            spread = sample_optional(rng, self.excess, 0.2, 1) * ops.rsqrt(ops.maximum(counts, 1.0)) / 3
            counts = counts * ops.relu(1 - spread * spread + spread * rng.normal(images.shape)) ** 3
        read_noise = sample_optional(rng, 0.8, 0.03, 6) * ops.minimum(ops.sqrt(peak) / 3, 1.0)
        noise = counts - mean + read_noise * rng.normal(images.shape)
        if self.crosstalk:
            noise = blur(noise, sample_optional(rng, self.crosstalk, 0.3, 0.8))
            noise = blur_one_axis(rng, noise, sample_optional(rng, self.crosstalk, 0.3, 1))
        return images + noise / peak


@register
class ReadoutDefects(Degradation):
    """Banding and hot pixels, in proportion to the noise already present.

    Args:
        banding: The fraction of images that get banding.
        hot_pixels: The fraction of images that get hot pixels.
    """

    def __init__(self, banding: float = 0.12, hot_pixels: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.banding = validate_number("banding", banding, 0, 1)
        self.hot_pixels = validate_number("hot_pixels", hot_pixels, 0, 1)

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        count, height, width, channels = noisy.shape
        by_row, by_column = (rng.normal((count, *size, channels)) for size in ((height, 1), (1, width)))
        bands = ops.where(rng.bernoulli(0.5), by_row, by_column)
        bands = ops.where(rng.bernoulli(0.4), bands[..., :1], bands)
        rank = rng.uniform(shape=tuple(noisy.shape)) / rng.log_uniform(1e-4, 0.01)
        rank = ops.where(rng.bernoulli(0.6), rank[..., :1], rank)
        hot = ops.where(rank < 1, 0.35 + rank, 0.0) * sample_optional(rng, self.hot_pixels, 15, 200)
        defects = bands * sample_optional(rng, self.banding, 0.05, 0.6) + hot
        return noisy + defects * compute_sigma(noisy, clean), clean


@register
class Digitize(Degradation):
    """Stores part of the range in 8 bits, unless rounding would exceed the noise or clip most of it."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        gain, sigma = rng.log_uniform(0.15, 1), compute_sigma(noisy, clean)
        is_stored = ops.logical_and(sigma * gain > 1 / 255, sigma * gain < 0.3 * (1 - gain) + 0.03)
        return ops.where(is_stored, quantize_8bit(noisy * gain) / gain, noisy), clean


@register
class PseudoColor(Degradation):
    """One to three unrelated fluorescence channels, each with its own noise, merged by display colors.

    It replaces the scene. A gray batch gets the first of the merged channels.

    Args:
        peak: The photons that the value 1 stands for.
    """

    def __init__(self, peak: Range = (2, 400), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fluorescence, self.detector = Fluorescence((1e-3, 0.4)), Photomultiplier(peak)

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        gray, channel_count = to_luma(clean), clean.shape[-1]
        scene = ops.concatenate([gray, ops.flip(ops.roll(gray, 1, 0), 1), ops.roll(gray, 2, 0)], -1)
        scene = ops.where(rng.bernoulli(0.8), self.fluorescence.draw(scene, rng), scene)
        scene = scene * sample_per_channel(rng, 0.3, 0.9, 3)
        is_shown = sample_per_channel(rng, 0, 1, 3) < np.array([1.1, 0.6, 0.35], "float32")
        first_primary, is_mixed = rng.integers(3), rng.bernoulli(0.5)
        colors = []
        for index in range(3):
            primary = ops.cast(ops.equal((first_primary + index) % 3, ops.arange(3)), "float32")
            mixed = ops.maximum(primary, ops.clip(sample_per_channel(rng, -1.5, 2, 3), 0.0, 1.0))
            colors.append(
                ops.where(is_shown[..., index : index + 1], ops.where(is_mixed, mixed, primary), 0.0)
            )

        def merge_channels(channels: Tensor) -> Tensor:
            merged: Tensor = sum(
                channels[..., index : index + 1] * color for index, color in enumerate(colors)
            )
            return merged[..., :channel_count]

        noisy, clean = map_pair(merge_channels, self.detector.corrupt(scene, rng), scene)
        is_stored = rng.bernoulli(0.75)
        return ops.where(is_stored, quantize_8bit(noisy), noisy), ops.where(
            is_stored, ops.minimum(clean, 1.0), clean
        )
