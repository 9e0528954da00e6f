"""Changes to an image that has noise already."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_range
from tfwave.noise.base import Degradation, Noise, Pair, map_pair, register
from tfwave.noise.fields import sample_gain_field, sample_half_plane
from tfwave.noise.filters import SAMPLE_AXES, normalize_power
from tfwave.noise.graphics import Print
from tfwave.noise.random import BatchRandomGenerator


@register
class ModulateNoise(Degradation):
    """Makes the noise vary across the image and with brightness, and gives some of it heavy tails."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        level, noise = ops.clip(clean, 0.0, 1.0), noisy - clean
        film = ops.power(level * (1 - level) + 0.01, rng.uniform(0.3, 1))  # Strongest in the midtones.
        spread = ops.where(rng.bernoulli(0.4), film, ops.power(level + 0.05, rng.uniform(-0.5, 0.8)))
        tails = ops.where(rng.bernoulli(0.25), 0.35 + 0.5 * ops.abs(normalize_power(noise)), 1.0)
        return clean + noise * tails * normalize_power(spread) * sample_gain_field(rng, clean, 0.4), clean


@register
class RaiseContrast(Degradation):
    """Stretches the tones and clips both ends, which leaves black and white regions without noise."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        black = ops.mean(clean, SAMPLE_AXES, keepdims=True) * rng.uniform(0, 0.8)
        gain = rng.log_uniform(1, 2.5) / (1 - black + 1e-3)
        return map_pair(lambda images: ops.clip((images - black) * gain, 0.0, 1.0), noisy, clean)


@register
class Posterize(Noise):
    """Rounds to a few `levels`."""

    def __init__(self, levels: Range = (7, 48), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.levels = validate_range("levels", levels, 1)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        levels = rng.log_uniform(*self.levels)
        return ops.round(images * levels) / levels


@register
class Screenshot(Degradation):
    """Covers part of the image with noise-free text and line art."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.graphics = Print()

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        graphics, is_covered = self.graphics.draw(clean, rng), sample_half_plane(rng, clean, -0.3, 0.2) > 0
        # Some get only horizontal rules, or only the background.
        graphics = ops.where(rng.bernoulli(0.4), graphics[:, :, :1], graphics)
        return map_pair(lambda images: ops.where(is_covered, graphics, images), noisy, clean)


@register
class BrightRegion(Degradation):
    """Multiplies one side of a line, noise included, by 3 to 10,000, like a window in a linear image."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        gain = ops.where(sample_half_plane(rng, clean, -0.2, 0.3) > 0, rng.log_uniform(3, 1e4), 1.0)
        return map_pair(lambda images: images * gain, noisy, clean)
