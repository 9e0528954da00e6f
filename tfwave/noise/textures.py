"""Scenes whose fine detail resembles noise, so that a conditioned network learns to tell them apart."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_number, validate_range
from tfwave.noise.base import Scene, register
from tfwave.noise.fields import blur_one_axis, sample_half_plane
from tfwave.noise.filters import blur, normalize_power, to_luma
from tfwave.noise.random import BatchRandomGenerator


@register
class Splice(Scene):
    """Joins each image with the next of the batch along a line, so that one profile covers unlike content."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        coverage = ops.clip(sample_half_plane(rng, images, -0.1, 0.3) / rng.log_uniform(1, 8), 0.0, 1.0)
        return images + (ops.roll(images, 1, 0) - images) * coverage


@register
class SelectDetail(Scene):
    """Replaces each image by the most textured of `candidates` consecutive images of the batch."""

    def __init__(self, candidates: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.candidates = int(validate_number("candidates", candidates, 1))

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        gradient = ops.abs(images[:, 1:, :, :1] - images[:, :-1, :, :1])
        # The geometric mean over blocks is high only if no part of the image is smooth.
        scores = ops.mean(ops.log(ops.average_pool(gradient, 4, 4) + 2e-3), (1, 2, 3))
        first = ops.arange(rng.count)
        candidate_scores = ops.take(scores, (first[:, None] + ops.arange(self.candidates)) % rng.count)
        return ops.take(images, (first + ops.cast(ops.argmax(candidate_scores, 1), "int32")) % rng.count, 0)


@register
class RandomTexture(Scene):
    """Gaussian texture of deviation `sigma` (0-255) on part of the image, like sand or a distant lawn.

    Only the rest of the image shows that it is not noise.
    """

    def __init__(self, sigma: Range = (2, 25), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        texture = blur(rng.normal((*images.shape[:3], 1)), rng.uniform(0.2, 1))
        texture = normalize_power(blur_one_axis(rng, texture, ops.relu(rng.uniform(-1.5, 1.5))))
        coverage = ops.clip(sample_half_plane(rng, images, -0.2, 0.2) / rng.log_uniform(1, 30), 0.0, 1.0)
        flattening = (rng.uniform(0.2, 0.7) - images) * rng.uniform(0, 0.9)
        change = flattening + texture * (rng.log_uniform(*self.sigma) / 255)
        return ops.clip(images + coverage * change, 0.0, 1.0)


@register
class Clutter(Scene):
    """Small overlapping blobs and strands with shadows, which cover the image like pebbles or foliage."""

    LAYER_COUNT = 5

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        shape, size = (*images.shape[:3], self.LAYER_COUNT), rng.log_uniform(1.2, 6)
        fields, tones = (blur(rng.normal(shape), size * k, keep_variance=True) for k in (1, 1.5))
        strands = 0.25 - ops.abs(fields)
        depth = ops.where(rng.bernoulli(0.4), strands, fields - rng.uniform(0.2, 0.9)) * size
        coverages = ops.sigmoid(depth * rng.uniform(3, 10))
        shadows = blur(coverages, rng.uniform(0.7, 2.5)) * rng.uniform(0.1, 0.8)
        surfaces = (images - ops.mean(images, (1, 2), keepdims=True)) * rng.uniform(0, 0.5)
        tint = ops.mean(images / (to_luma(images) + 0.05), (1, 2), keepdims=True) * 0.7 + 0.3
        scene, contrast = images * 0.5, rng.uniform(0.04, 0.2)
        for index in range(self.LAYER_COUNT):
            layer = slice(index, index + 1)
            color = tint * (0.4 + 0.05 * index + contrast * tones[..., layer]) + ops.roll(surfaces, index, 0)
            scene = scene * (1 - ops.roll(shadows[..., layer], 1, 1))
            scene = scene + (color - scene) * coverages[..., layer]
        return ops.clip(scene, 0.0, 1.0)
