"""Spatially correlated noise: film grain and processed camera noise. Sigmas are on the 0-255 scale."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_number, validate_range
from tfwave.noise.base import Noise, register
from tfwave.noise.filters import (
    FROM_YCC,
    SAMPLE_AXES,
    blur,
    normalize_power,
    quantize_8bit,
    select_per_image,
    transform_channels,
)
from tfwave.noise.jpeg import JPEG
from tfwave.noise.random import BatchRandomGenerator


@register
class Grain(Noise):
    """Blurred Gaussian noise.

    Args:
        sigma: The standard deviation after the blur.
        size: The sigma of the blur, in pixels.
        colored: The fraction of images with independent noise in each channel. The rest share one field.
    """

    def __init__(self, sigma: Range = 10, size: Range = 2, colored: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)
        self.size = validate_range("size", size)
        self.colored = validate_number("colored", colored, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        white = rng.normal(images.shape if self.colored else (*images.shape[:3], 1))
        grain = blur(white, rng.uniform(*self.size), keep_variance=True)
        if self.colored:
            grain = select_per_image(rng.bernoulli(self.colored), grain, grain[..., :1])
        return images + grain * (rng.log_uniform(*self.sigma) / 255)


@register
class Camera(Noise):
    """Sensor noise after in-camera processing: multi-scale grain, chroma blotches, JPEG and 8-bit rounding.

    Args:
        sigma: The standard deviation of the luma noise before JPEG, over the full image.
        chroma: The chroma noise, relative to `sigma`.
        jpeg: The fraction of images that are compressed.
        quality: Their JPEG quality.
    """

    def __init__(
        self,
        sigma: Range = (1.4, 20),
        chroma: Range = (0.2, 1.3),
        jpeg: float = 0.55,
        quality: Range = (71, 99),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)
        self.chroma = validate_range("chroma", chroma)
        self.jpeg = validate_number("jpeg", jpeg, 0, 1)
        self.compress = JPEG(quality, subsampled=0.6, aligned=False, chance=jpeg)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        # Shot and read noise in linear light, seen through the slope of the tone curve.
        log_level = ops.log(ops.maximum(images, 0.0) + 0.06)
        linear = ops.sqrt(ops.exp(2.2 * log_level) + rng.log_uniform(1e-3, 0.1))
        local_sigma = linear * ops.exp(-rng.uniform(0.7, 1.4) * log_level)
        power = ops.mean(local_sigma * local_sigma, SAMPLE_AXES, keepdims=True)
        noise = _sample_processed_grain((*images.shape[:3], 1), 1.25, rng)
        if images.shape[-1] == 3:
            color = _sample_processed_grain((*images.shape[:3], 2), 3.2, rng) * rng.log_uniform(*self.chroma)
            noise = transform_channels(ops.concatenate([noise, color], -1), FROM_YCC)
        noisy = quantize_8bit(
            images + noise * local_sigma * (rng.log_uniform(*self.sigma) / 255 * ops.rsqrt(power))
        )
        return self.compress.step(noisy, images, rng)[0] if self.jpeg else noisy


def _sample_processed_grain(shape: tuple[int, ...], max_size: float, rng: BatchRandomGenerator) -> Tensor:
    """Return blurred noise that is sharpened or smoothed, plus a small white component."""
    white = rng.normal(shape)
    fine = blur(white, rng.uniform(max_size / 5, max_size))
    coarse = blur(fine, rng.uniform(1, 2.5))
    return normalize_power(fine + rng.uniform(-0.6, 1.2) * coarse + rng.log_uniform(0.003, 0.2) * white)
