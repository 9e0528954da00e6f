"""Training pairs from noisy images only: Huang et al., "Neighbor2Neighbor" (2021)."""

from collections.abc import Callable

import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.data.patch_sampler import PatchSampler
from tfwave.errors import InputError
from tfwave.noise.random import BatchRandomGenerator

MAX_CORRELATION = 0.3


def create_neighbor_sampler(
    shape: tuple[int, ...], rng: BatchRandomGenerator
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Select two adjacent pixels at random in each 2x2 cell.

    Args:
        shape: N x H x W x C, with even H and W.
        rng: The source of randomness.

    Returns:
        A function that splits images of `shape` into the two half-size images, the same way on each call.
    """
    count, height, width, _ = shape
    lower, right, is_horizontal = (
        rng.uniform(shape=(count, height // 2, width // 2, 1)) < 0.5 for _ in range(3)
    )

    def split_neighbors(images: Tensor) -> tuple[Tensor, Tensor]:
        corners = ops.split(ops.space_to_depth(images, 2), 4, -1)

        def select_corner(lower: Tensor, right: Tensor) -> Tensor:
            top, bottom = ops.where(right, corners[1], corners[0]), ops.where(right, corners[3], corners[2])
            return ops.where(lower, bottom, top)

        return select_corner(lower, right), select_corner(
            ops.equal(lower, is_horizontal), ops.not_equal(right, is_horizontal)
        )

    return split_neighbors


def split_interleaved_frames(window: Tensor) -> tuple[Tensor, Tensor]:
    """Split frames into a network input and a target with independent noise, as DeepCAD does.

    Args:
        window: N x H x W x (2k - 1) consecutive frames, for a network that takes k frames.

    Returns:
        Every second frame, which includes the center one; and the frame after the center one.
    """
    center = window.shape[-1] // 2
    return window[..., ::2], window[..., center + 1 : center + 2]


def reverse_time_randomly(window: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Return `window` with the order of its frames reversed in half of the images, chosen by `rng`."""
    return ops.where(rng.bernoulli(0.5), ops.flip(window, -1), window)


def estimate_noise_correlation(sampler: PatchSampler, axes: tuple[int, ...]) -> float:
    """Return the highest correlation of adjacent samples along `axes` of a patch, in the flattest regions."""
    size = min(16, sampler.patch_size)
    draws = np.random.default_rng(0).random((1000, 4)) * [1, 1, 1, 0]  # No rotation: axes stay distinct.
    patches = (sampler.sample_patches(part) for part in np.split(draws, 20))
    blocks = np.concatenate([batch[:, :size, :size].astype(float) for batch in patches])
    correlations = []
    for lines in (blocks.swapaxes(1, axis + 1) for axis in axes):
        near, far = (np.mean((lines[:, lag:] - lines[:, :-lag]) ** 2, (1, 2, 3, 4)) for lag in (1, 3))
        is_varying = far > 0
        # Structure in a block only raises the estimate, so the lower quartile measures the noise.
        correlations.append(
            np.quantile(1 - near[is_varying] / far[is_varying], 0.25) if is_varying.any() else 1
        )
    return float(max(correlations))


def check_independent_noise(sampler: PatchSampler) -> None:
    """Reject spatially correlated noise, which Neighbor2Neighbor would preserve as signal.

    Args:
        sampler: The noisy images.

    Raises:
        InputError: If the correlation exceeds `MAX_CORRELATION`, or the crop size is under 4.
    """
    if sampler.patch_size < 4:
        raise InputError(f"training on noisy images requires patch_size >= 2, not {sampler.patch_size // 2}")
    if (correlation := estimate_noise_correlation(sampler, (0, 1))) > MAX_CORRELATION:
        raise InputError(
            f"adjacent pixels are correlated (correlation {correlation:.2f}, limit {MAX_CORRELATION}), "
            "as after JPEG, demosaicing or resizing, or with little noise. Training on noisy images only "
            "requires noise that is independent from pixel to pixel: use the raw frames, or train on pairs"
        )


def check_independent_frames(sampler: PatchSampler) -> None:
    """Reject noise that is correlated between frames, which frame prediction would preserve as signal.

    Args:
        sampler: Windows of noisy frames.

    Raises:
        InputError: If the correlation exceeds `MAX_CORRELATION`.
    """
    if (correlation := estimate_noise_correlation(sampler, (3,))) > MAX_CORRELATION:
        raise InputError(
            f"adjacent frames are correlated (correlation {correlation:.2f}, limit {MAX_CORRELATION}), "
            "as after a running average or video compression, or with little noise. Use the raw frames, "
            "or train a single-frame model such as gwnet-gray"
        )
