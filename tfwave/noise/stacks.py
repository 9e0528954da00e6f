"""Consecutive frames of a time series or a depth stack, as channels."""

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.base import Degradation, Pair, Scene, register
from tfwave.noise.detectors import compute_sigma
from tfwave.noise.fields import get_coordinates, sample_optional, sample_per_channel, sample_smooth_field
from tfwave.noise.filters import blur, to_luma
from tfwave.noise.random import BatchRandomGenerator
from tfwave.tiling import compute_mirror_indices

FRAME_COUNT = 5
TIME = np.arange(FRAME_COUNT, dtype="float32") - FRAME_COUNT // 2
# The frame indices of the windows near either end of a stack, which is mirrored.
EDGE_WINDOWS = np.array(
    [[4, 3, 2, 3, 4], [0, 1, 2, 1, 0], [2, 1, 2, 3, 4], [0, 1, 2, 3, 2], [2, 1, 2, 1, 2], [2, 1, 2, 3, 2]],
    "int32",
)


def _interpolate(gray: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Sample N x H x W x 1 images bilinearly at N x H x W x frames coordinates, mirrored at the borders."""
    count, height, width, _ = gray.shape
    flat, starts = ops.reshape(gray, (-1,)), ops.reshape(ops.arange(count) * height * width, (-1, 1, 1, 1))

    def find_taps(position: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        low = ops.floor(position)
        mirrored = [compute_mirror_indices(ops, ops.cast(low, "int32") + step, size) for step in (0, 1)]
        return list(zip(mirrored, (1 - position + low, position - low), strict=True))

    return sum(
        ops.take(flat, starts + row * width + column) * row_weight * column_weight
        for row, row_weight in find_taps(rows, height)
        for column, column_weight in find_taps(columns, width)
    )


def _move(gray: Tensor, probability: float, rng: BatchRandomGenerator) -> Tensor:
    """Return frames of `gray` that drift with `probability`, and that may jitter and deform."""
    speed, jitter = sample_optional(rng, probability, 0.2, 6), sample_optional(rng, 0.2, 0.1, 2.5)
    deformation, is_whole_pixels = sample_optional(rng, 0.2, 0.1, 2), rng.bernoulli(0.6)
    zoom, coordinates = ops.where(is_whole_pixels, 1.0, rng.uniform(0.6, 1.1)), []
    for position, size in zip(get_coordinates(gray), gray.shape[1:3], strict=True):
        velocity = speed * rng.uniform(-1.5, 1.5)
        shift = velocity * TIME + jitter * sample_per_channel(rng, -1.5, 1.5, FRAME_COUNT)
        shift = ops.where(is_whole_pixels, ops.round(shift), shift)
        warp = deformation * sample_smooth_field(rng, gray, 5) * TIME
        coordinates.append(size // 2 + zoom * position + shift + warp)
    return _interpolate(gray, *coordinates)


@register
class Animate(Scene):
    """Five gray frames from one image, with motion, occlusion, defocus, transients, flicker and cuts."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        gray = to_luma(images)
        frames, other = _move(gray, 0.45, rng), _move(ops.roll(gray, 1, 0), 0.8, rng)
        # An occluding object, or structure that fades in with depth.
        drift = sample_smooth_field(rng, gray, 9) * TIME * sample_optional(rng, 0.8, 0.03, 0.6)
        coverage = ops.sigmoid((sample_smooth_field(rng, gray, 6) + drift - 0.4) * rng.log_uniform(2, 30))
        frames = frames + (other - frames) * ops.where(rng.bernoulli(0.3), coverage, 0.0)
        defocus = ops.abs(sample_smooth_field(rng, gray, 6) + TIME * rng.log_uniform(0.1, 0.8))
        defocus = ops.where(rng.bernoulli(0.2), ops.minimum(defocus, 1.0), 0.0)
        frames = frames + (blur(frames, rng.uniform(1, 3)) - frames) * defocus
        frames = self._add_transients(frames, rng)
        flicker = sample_per_channel(rng, -1.5, 1.5, FRAME_COUNT) * sample_optional(rng, 0.25, 0.005, 0.15)
        frames = frames * ops.exp(flicker)
        # A scene cut, or an axis that indexes separate images.
        unrelated = ops.concatenate([ops.roll(gray, shift + 1, 0) for shift in range(FRAME_COUNT)], -1)
        is_after_cut = TIME * ops.sign(rng.uniform(-1, 1)) > rng.uniform(0, 1.5)
        is_cut = ops.logical_and(rng.bernoulli(0.04), is_after_cut)
        is_unrelated = ops.logical_or(ops.logical_and(rng.bernoulli(0.09), TIME != 0), is_cut)
        return ops.where(is_unrelated, unrelated, frames)

    def _add_transients(self, frames: Tensor, rng: BatchRandomGenerator) -> Tensor:
        """Regions that brighten for a frame or rise and decay, and spots that blink."""
        events = sample_smooth_field(rng, frames, 16, FRAME_COUNT) - rng.uniform(1.2, 2.2)
        decay = ops.power(rng.uniform(0.01, 0.95)[..., 0], np.abs(TIME - TIME[:, None])[None])
        response = decay * np.triu(np.ones((FRAME_COUNT, FRAME_COUNT), "float32"))
        events = ops.einsum("nhwi,nij->nhwj", ops.clip(events, 0.0, 0.4), response)
        frames = frames * (1 + events * sample_optional(rng, 0.3, 0.4, 5))
        rank = rng.uniform(shape=tuple(frames.shape)) / rng.log_uniform(1e-4, 3e-3)
        rank, width = ops.where(rng.bernoulli(0.3), rank[..., :1], rank), rng.log_uniform(0.6, 3)
        spots = blur(ops.where(rank < 1, 0.3 + rank, 0.0), width) * (2 * np.pi) * width * width
        return frames + spots * sample_optional(rng, 0.3, 0.1, 1.5)


@register
class SelectWindow(Degradation):
    """Ends a chain on five frames: the target becomes the center frame.

    Some images get noise that their frames share, and some get the mirrored window of a stack's end.
    """

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        noise, sigma = noisy - clean, compute_sigma(noisy, clean)
        resampled = (ops.roll(noise, 1, -1) + ops.roll(noise, -1, -1)) * sample_optional(rng, 0.06, 0.1, 0.5)
        fixed_pattern = sigma * rng.normal((*noisy.shape[:3], 1)) * sample_optional(rng, 0.1, 0.1, 1)
        noisy = noisy + resampled + fixed_pattern
        window = ops.take(EDGE_WINDOWS, rng.integers(len(EDGE_WINDOWS))[..., 0], 0)
        window = ops.where(rng.bernoulli(0.14), window, ops.arange(FRAME_COUNT))
        frames = (ops.where(ops.equal(window, i), noisy[..., i : i + 1], 0.0) for i in range(FRAME_COUNT))
        return sum(frames), clean[..., FRAME_COUNT // 2 : FRAME_COUNT // 2 + 1]
