"""Noise that is independent from pixel to pixel, or from line to line. Sigmas are on the 0-255 scale."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_choice, validate_flag, validate_number, validate_range
from tfwave.noise.base import Noise, register
from tfwave.noise.filters import blur, quantize_8bit, sample_poisson, select_per_image
from tfwave.noise.random import BatchRandomGenerator


@register
class Gaussian(Noise):
    """White Gaussian noise.

    Args:
        sigma: One level, or a range for blind training.
        clip: Clip the noisy image to 0..1, as MWDCNN's authors do.
        logarithmic: Sample sigma log-uniformly.
        uneven: The fraction of images whose channels each get 0.5 to 1.3 times sigma.
    """

    def __init__(
        self,
        sigma: Range = 25,
        clip: bool = False,
        logarithmic: bool = False,
        uneven: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)
        self.clip = validate_flag("clip", clip)
        self.logarithmic = validate_flag("logarithmic", logarithmic)
        self.uneven = validate_number("uneven", uneven, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        sigma = (rng.log_uniform if self.logarithmic else rng.uniform)(*self.sigma) / 255
        if self.uneven:
            gains = rng.uniform(0.5, 1.3, (rng.count, 1, 1, images.shape[-1]))
            sigma = sigma * ops.where(rng.bernoulli(self.uneven), gains, 1.0)
        noisy = images + sigma * rng.normal(images.shape)
        return ops.clip(noisy, 0.0, 1.0) if self.clip else noisy


@register
class PoissonGaussian(Noise):
    """Shot and read noise: a value x gets the variance x / peak + (read / peak)^2, and keeps its mean.

    Args:
        peak: The photon count that corresponds to the value 1.
        read: The read noise, in photons.
        crosstalk: The fraction of images whose noise spreads by 0.3 to 0.8 pixels, as behind an intensifier.
    """

    def __init__(self, peak: Range = 30, read: Range = 0, crosstalk: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.peak = validate_range("peak", peak, 1e-3)
        self.read = validate_range("read", read)
        self.crosstalk = validate_number("crosstalk", crosstalk, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        peak = rng.log_uniform(*self.peak)
        mean = ops.maximum(images, 0.0) * peak
        noise = sample_poisson(mean, rng) - mean
        if self.read[1]:
            noise = noise + rng.log_uniform(*self.read) * rng.normal(images.shape)
        if self.crosstalk:
            noise = blur(noise, ops.where(rng.bernoulli(self.crosstalk), rng.uniform(0.3, 0.8), 0.0))
        return images + noise / peak


@register
class HotPixels(Noise):
    """Single pixels that are too bright.

    Args:
        density: The fraction of the pixels.
        amplitude: The value added to a hot pixel, on the 0..1 scale. A range is sampled for each pixel.
        dead: The fraction of the defective pixels that are black instead.
        colored: The fraction of images whose channels have their own defective pixels.
    """

    def __init__(
        self,
        density: Range = 0.002,
        amplitude: Range = 0.6,
        dead: Range = 0,
        colored: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.density = validate_range("density", density, 1e-9, 1)
        self.amplitude = validate_range("amplitude", amplitude)
        self.dead = validate_range("dead", dead, 0, 1)
        self.colored = validate_number("colored", colored, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        rank = _sample_ranks(images, self.colored, rng) / rng.log_uniform(*self.density)
        hot = images + rng.uniform(*self.amplitude, (*images.shape[:3], 1))
        return ops.where(rank < 1, ops.where(rank < rng.uniform(*self.dead), 0.0, hot), images)


@register
class SaltAndPepper(Noise):
    """Sets random pixels to black or white.

    Args:
        density: The fraction of the pixels.
        colored: The fraction of images in which each channel is affected independently.
    """

    def __init__(self, density: Range = 0.05, colored: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.density = validate_range("density", density, 1e-9, 1)
        self.colored = validate_number("colored", colored, 0, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        rank = _sample_ranks(images, self.colored, rng) / rng.log_uniform(*self.density)
        return ops.where(rank < 1, ops.cast(rank < 0.5, "float32"), images)


def _sample_ranks(images: Tensor, colored: float, rng: BatchRandomGenerator) -> Tensor:
    """Return a uniform value per pixel, or per channel in a fraction `colored` of the images."""
    if not colored:
        return rng.uniform(shape=(*images.shape[:3], 1))
    ranks = rng.uniform(shape=tuple(images.shape))
    return select_per_image(rng.bernoulli(colored), ranks, ranks[..., :1])


@register
class Banding(Noise):
    """Adds a random offset to each row or column.

    Args:
        sigma: The standard deviation of the offsets.
        direction: "rows", "columns" or "either".
    """

    def __init__(self, sigma: Range = 5, direction: str = "rows", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)
        self.direction = validate_choice("direction", direction, "rows", "columns", "either")

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        count, height, width, _ = images.shape
        by_row = rng.bernoulli({"rows": 1, "columns": 0, "either": 0.5}[self.direction])
        offsets = ops.where(by_row, rng.normal((count, height, 1, 1)), rng.normal((count, 1, width, 1)))
        return images + offsets * (rng.log_uniform(*self.sigma) / 255)


@register
class Quantize(Noise):
    """Clips to 0..1 and rounds to 8 bits."""

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        return quantize_8bit(images)
