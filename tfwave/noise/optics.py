"""Scenes that change the sharpness or the tone scale of an image."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_range
from tfwave.noise.base import Scene, register
from tfwave.noise.fields import sample_per_channel
from tfwave.noise.filters import blur
from tfwave.noise.random import BatchRandomGenerator


@register
class Blur(Scene):
    """A Gaussian blur of `size` pixels."""

    def __init__(self, size: Range = (0.4, 1.5), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = validate_range("size", size)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        return blur(images, rng.uniform(*self.size))


@register
class Wings(Scene):
    """Moves up to 35% of the flux into a halo of `size` pixels, as the wings of a real star's profile do."""

    def __init__(self, size: Range = (1, 5), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = validate_range("size", size)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        return images + (blur(images, rng.log_uniform(*self.size)) - images) * rng.uniform(0, 0.35)


@register
class Linearize(Scene):
    """Undoes the sRGB tone curve and the white balance."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        return (ops.power(ops.relu(images), 2.2) + 1e-3) * sample_per_channel(rng, 0.4, 1, images.shape[-1])
