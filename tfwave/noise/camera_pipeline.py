"""A camera's color filter array, as a raw mosaic and through the whole development pipeline."""

from typing import Any

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_range
from tfwave.noise.base import Degradation, Noise, Pair, Scene, map_pair, register
from tfwave.noise.fields import get_coordinates, sample_gain_field, sample_optional, sample_per_channel
from tfwave.noise.filters import FROM_YCC, SAMPLE_AXES, TO_YCC, blur, to_luma, transform_channels
from tfwave.noise.random import BatchRandomGenerator


class _SensorColor:
    """A random white balance and color matrix. The matrix is modeled as a change of saturation."""

    def __init__(self, rng: BatchRandomGenerator) -> None:
        self.weights = ops.softmax(sample_per_channel(rng, -0.4, 0.4, 3) + np.array([0, 0.9, 0], "float32"))
        self.balance = ops.concatenate([rng.uniform(1.2, 2.5), rng.uniform(1, 1), rng.uniform(1.3, 3)], -1)
        self.saturation = rng.uniform(1.1, 2.3)

    def saturate(self, images: Tensor, saturation: Tensor) -> Tensor:
        gray = ops.sum(images * self.weights, -1, keepdims=True)
        return gray + (images - gray) * saturation

    def convert_to_sensor(self, linear: Tensor) -> Tensor:
        return self.saturate(linear, 1 / self.saturation) / self.balance


def _demosaic(mosaic: Tensor, masks: Tensor, correction: Tensor) -> Tensor:
    """Bilinear demosaicing, blended by `correction` (0 to 1) with color-difference interpolation."""
    cross, diagonal = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]), np.array([[1, 0, 1], [0, 0, 0], [1, 0, 1]])
    kernel = cross[..., None] * [0.5, 0.25, 0.5] + diagonal[..., None] * [0.25, 0, 0.25]
    kernel[1, 1] = 1

    def pad(values: Tensor, size: int) -> Tensor:
        return ops.pad(values, [(0, 0), (size, size), (size, size), (0, 0)], "reflect")

    def interpolate(values: Tensor) -> Tensor:
        return ops.depthwise_conv(pad(values * masks, 1), kernel[..., None].astype("float32"))

    bilinear, padded = interpolate(mosaic), pad(mosaic, 2)
    neighbors = padded[:, :-4, 2:-2] + padded[:, 4:, 2:-2] + padded[:, 2:-2, :-4] + padded[:, 2:-2, 4:]
    green = bilinear[..., 1:2] + 0.5 * correction * (mosaic - neighbors / 4) * (1 - masks[..., 1:2])
    return bilinear + (green + interpolate(mosaic - green) - bilinear) * ops.minimum(2 * correction, 1.0)


@register
class CameraPipeline(Noise):
    """Bayer sensor noise through white balance, demosaicing, a color matrix and a tone curve.

    Half of the images also get in-camera noise reduction or sharpening, which acts on the noise alone so
    that the target stays sharp. Gray images get the luma of that noise.

    Args:
        shot: The variance of the shot noise at white, which is 1 / electrons.
    """

    def __init__(self, shot: Range = (8e-5, 2.5e-2), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shot = validate_range("shot", shot, 1e-9)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        count, height, width, channels = images.shape
        rgb = ops.broadcast_to(ops.clip(images, 0.0, 1.0), (count, height, width, 3))
        gamma, toe, color = rng.uniform(1.9, 2.6), rng.log_uniform(0.015, 0.09), _SensorColor(rng)
        black = ops.power(toe / (1 + toe), gamma)
        linear = ops.power((rgb + toe) / (1 + toe), gamma) - black
        sites = sum((ops.cast(axis, "int32") + rng.integers(2)) % 2 for axis in get_coordinates(rgb))
        masks = ops.cast(ops.equal(sites, ops.arange(3)), "float32")
        raw = ops.relu(ops.sum(color.convert_to_sensor(linear) * masks, -1, keepdims=True))

        shot = rng.log_uniform(*self.shot)
        read = shot * rng.log_uniform(0.4, 5)
        noise = ops.sqrt(shot * raw + read * read) * rng.normal(raw.shape)
        noise = noise + read * rng.normal((count, height, 1, 1)) * sample_optional(rng, 0.3, 0.03, 0.2)
        noise = noise * sample_gain_field(rng, rgb, 0.3)
        noise = ops.where(rng.bernoulli(0.5), ops.maximum(noise, -raw), noise)
        noise = noise * ops.sum(color.balance * masks, -1, keepdims=True)
        noise = _demosaic(noise, masks, ops.clip(rng.uniform(-0.2, 1.5), 0.0, 1.0))
        linear = ops.clip(linear + color.saturate(noise, color.saturation), 0.0, 1.0)
        residual = transform_channels(ops.power(linear + black, 1 / gamma) * (1 + toe) - toe - rgb, TO_YCC)

        is_processed, luma = rng.bernoulli(0.5), residual[..., :1]
        smooth = blur(luma, rng.uniform(0.5, 1.5))
        luma = smooth + (luma - smooth) * ops.where(is_processed, rng.log_uniform(0.25, 2.2), 1.0)
        if channels == 1:
            return images + luma
        chroma = blur(residual[..., 1:], ops.where(is_processed, rng.uniform(0.5, 3.5), 0.0))
        return images + transform_channels(ops.concatenate([luma, chroma], -1), FROM_YCC)


@register
class ChromaBlotches(Noise):
    """Color noise of deviation `sigma` (0-255), blurred by `size` pixels. It leaves the luma unchanged."""

    def __init__(self, sigma: Range = (1.5, 9), size: Range = (2.5, 8), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = validate_range("sigma", sigma)
        self.size = validate_range("size", size)

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        if images.shape[-1] == 1:
            return images
        chroma = blur(rng.normal((*images.shape[:3], 2)), rng.uniform(*self.size), keep_variance=True)
        return images + transform_channels(chroma, FROM_YCC[1:]) * (rng.log_uniform(*self.sigma) / 255)


@register
class BayerMosaic(Scene):
    """A linear RGGB mosaic of an RGB image, packed as four half-size channels with a mean near 0.2.

    Some images keep their tone curve or their white balance, as some converters store them.
    """

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        color, is_linear = _SensorColor(rng), rng.bernoulli(0.87)
        linear = ops.power(ops.relu(images), rng.uniform(2, 2.6)) + rng.log_uniform(1e-4, 1e-2)
        linear = ops.where(ops.logical_and(is_linear, images <= 1), linear, images)
        linear = linear * sample_gain_field(rng, images, 0.25) ** 3
        linear = (
            linear * 0.3 / (ops.mean(ops.minimum(to_luma(linear), 1.0), SAMPLE_AXES, keepdims=True) + 1e-3)
        )
        raw = color.convert_to_sensor(linear) * ops.where(rng.bernoulli(0.12), color.balance, 1.0)
        raw = ops.where(ops.logical_or(is_linear, rng.bernoulli(0.3)), raw, linear)
        sites = [raw[:, row::2, column::2, row + column] for row in (0, 1) for column in (0, 1)]
        return ops.stack(sites, -1)


@register
class SensorClipping(Degradation):
    """Clips some images at the black level and some at a white level, where the target is clipped too."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        noisy = ops.where(rng.bernoulli(0.2), ops.relu(noisy), noisy)
        sigma = ops.mean(ops.abs(noisy - clean), SAMPLE_AXES, keepdims=True)
        white_level = ops.where(rng.bernoulli(0.15), rng.log_uniform(0.4, 1.6) + 6 * sigma, 1e9)
        return map_pair(lambda images: ops.minimum(images, white_level), noisy, clean)
