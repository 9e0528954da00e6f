"""Post-capture edits, which transform the scene and its noise together."""

import math
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from tfwave.array_types import Tensor
from tfwave.noise.arguments import validate_choice, validate_number
from tfwave.noise.base import Degradation, Pair, map_pair, register
from tfwave.noise.filters import apply_separable
from tfwave.noise.random import BatchRandomGenerator


@register
class Enlarge(Degradation):
    """Upscales the top left region to the full patch size.

    Args:
        factor: The scale factor, 1 to 16.
        method: "nearest", "bilinear" or "bicubic".
    """

    def __init__(self, factor: float = 2, method: str = "bicubic", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = validate_number("factor", factor, 1, 16)
        self.method = validate_choice("method", method, "nearest", "bilinear", "bicubic")

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        rows, columns = (self._build_resize_matrix(length) for length in clean.shape[1:3])
        height, width = rows.shape[1], columns.shape[1]
        return map_pair(
            lambda images: apply_separable(images[:, :height, :width], rows, columns), noisy, clean
        )

    def _build_resize_matrix(self, length: int) -> np.ndarray:
        source = math.ceil(length / self.factor)
        identity = Image.fromarray(np.eye(source, dtype="float32"))
        box = (0, 0, source, length / self.factor)
        return np.array(identity.resize((source, length), Image.Resampling[self.method.upper()], box))


@register
class FlatMask(Degradation):
    """Fills part of the image with black, white or gray, like a letterbox, a mask or a clipped sky."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        _, height, width, _ = clean.shape
        rows = ops.reshape(ops.linspace(-0.5, 0.5, height, dtype="float32"), (height, 1, 1))
        columns = ops.reshape(ops.linspace(-0.5, 0.5, width, dtype="float32"), (width, 1))
        quarters = rng.uniform(0, 4)
        angle = ops.where(rng.bernoulli(0.6), ops.floor(quarters), quarters) * (math.pi / 2)
        curvature = ops.where(rng.bernoulli(0.3), rng.uniform(-1, 0.5), 0.0) * (
            rows * rows + columns * columns
        )
        covered = rows * ops.cos(angle) + columns * ops.sin(angle) + curvature > rng.uniform(-0.2, 0.35)
        level = ops.clip(rng.uniform(-1, 2), 0.0, 1.0)
        return map_pair(lambda images: ops.where(covered, level, images), noisy, clean)
