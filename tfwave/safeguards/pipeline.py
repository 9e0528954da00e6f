"""The safeguards in the order that they apply: once for each image, and then for each tile.

A conditioned network measures the full image's noise itself, and needs fewer of them. Only other networks
get range compression for stars, recognition of drawings with over two values, and filled constant regions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Array, Ops
from tfwave.safeguards.arrays import NUMPY, clip, index_axis, may_be_true, overwrite
from tfwave.safeguards.masks import (
    create_fill_noise,
    detect_outliers,
    fill_holes,
    find_constant_regions,
    include_strokes,
)
from tfwave.safeguards.mean_correction import compute_local_mean
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE, select_noise_blocks, suppress_border_blocks
from tfwave.safeguards.normalization import denormalize, normalize_centered
from tfwave.safeguards.statistics import ImageStatistics, compute_statistics
from tfwave.safeguards.strokes import suppress_stroke_changes
from tfwave.tiling import PROFILE_SIZE, NetworkKind

# A network removes a hot pixel, but one above this multiple of `outlier_threshold` must be masked.
OUTLIER_FACTOR = 5
# The estimator ignores a block that has this fraction more missing pixels than the most complete one.
MAX_MISSING_FRACTION = 0.25
# ITU-R BT.601.
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]

# Takes float32 arrays with the batch on axis 0: (tiles, context) or (blocks, noise_scale).
type NetworkFunction = Callable[[Array, Array], Array]


def get_denoised_channels(image: Array, axis: int = 1, ops: Ops = NUMPY) -> Array:
    """Return the channels of `image` that a network denoises: the center frame of a window, or else all.

    `ops` is needed only in a graph whose channel count is unknown.
    """
    center = NetworkKind.STACK // 2
    if image.shape[axis] is None:
        channels = ops.shape(image)[axis]
        margin = ops.where(channels == NetworkKind.STACK, center, 0)
        return image[index_axis(axis, margin, channels - margin)]
    return image[index_axis(axis, center, center + 1)] if image.shape[axis] == NetworkKind.STACK else image


def measure_images(
    ops: Ops,
    image: Array,
    finite_range: tuple[Array, Array],
    white_level: Any = 1.0,
    estimate_profile: NetworkFunction | None = None,
    noise_scale: Any = 1.0,
) -> ImageStatistics:
    """Compute everything that the tiles of full images have in common.

    Args:
        ops: `keras.ops` or `NUMPY`.
        image: N x H x W x C pixels of any dtype, where C is a `NetworkKind`.
        finite_range: From `compute_finite_range`.
        white_level: The pixel value that a network sees as 1.
        estimate_profile: A conditioned network's `compute_profile`, or None for any other network.
        noise_scale: The factor on the sigma that a conditioned network is given.

    Returns:
        The statistics. With `estimate_profile`, their `context` and `noise` are the estimator's.
    """
    planar = get_denoised_channels(ops.transpose(image, TO_CHANNELS_FIRST), ops=ops)
    statistics = compute_statistics(ops, planar, *finite_range, white_level, estimate_profile is not None)
    if estimate_profile is None:
        return statistics

    noise_scale = ops.cast(ops.ones_like(statistics.span[:, 0, 0, 0]) * noise_scale, "float32")
    profile = estimate_profile(_prepare_blocks(ops, select_noise_blocks(ops, image), statistics), noise_scale)
    context = profile[:, :, None, None]
    sigma = context[:, ::PROFILE_SIZE] / noise_scale[:, None, None, None]
    sigma = ops.where(statistics.is_synthetic, 0.0, sigma)
    return statistics._replace(
        context=context, noise=ops.cast(sigma, statistics.scale.dtype) * statistics.scale
    )


def _prepare_blocks(ops: Ops, blocks: Array, statistics: ImageStatistics) -> Array:
    """Return `blocks` normalized and without missing pixels, as the network will see the tiles."""
    block_count, size, channels = ops.shape(blocks)[1], NOISE_BLOCK_SIZE, ops.shape(blocks)[-1]
    strip = ops.transpose(ops.reshape(blocks, (-1, block_count * size, size, channels)), TO_CHANNELS_FIRST)
    centered = ops.cast(strip, statistics.origin.dtype) - statistics.origin
    missing, _ = _find_missing(ops, strip, centered, statistics)
    if has_missing := may_be_true(ops, missing):
        centered = _fill(ops, centered, missing, statistics, (0, 0))
    normalized = ops.transpose(normalize_centered(ops, centered, statistics), TO_CHANNELS_LAST)
    normalized = ops.reshape(normalized, (-1, block_count, size * size * channels))
    if has_missing:
        weights = ops.reshape(ops.cast(missing, "float32"), (-1, channels, block_count, size * size))
        fraction = ops.expand_dims(ops.mean(ops.mean(weights, 3), 1), 2)
        # The estimator ignores constant blocks.
        is_used = fraction <= ops.min(fraction, 1, keepdims=True) + MAX_MISSING_FRACTION
        normalized = normalized * ops.cast(is_used, "float32")
    return suppress_border_blocks(ops, ops.reshape(normalized, (-1, block_count, size, size, channels)))


def _find_missing(
    ops: Ops, tile: Array, centered: Array, statistics: ImageStatistics
) -> tuple[Array, Array | None]:
    """Return the mask of non-finite pixels and outliers, and the mask of the hot pixels among them."""
    missing, threshold = ~ops.isfinite(tile), OUTLIER_FACTOR * statistics.outlier_threshold
    if not may_be_true(ops, statistics.span > threshold):
        return missing, None
    outliers, hot = detect_outliers(ops, centered, threshold)
    return missing | outliers, hot


def _fill(
    ops: Ops, centered: Array, holes: Array, statistics: ImageStatistics, corner: tuple[Any, Any]
) -> Array:
    return fill_holes(ops, centered, holes, statistics.noise * create_fill_noise(ops, centered, corner))


def compute_correction(
    ops: Ops,
    tile: Array,
    statistics: ImageStatistics,
    run_network: NetworkFunction,
    corner: tuple[Any, Any],
    conditioned: bool = False,
    strength: Any = 1.0,
    chroma_strength: Any = None,
) -> Array:
    """Return what to add to `get_denoised_channels(tile)`: exactly zero for pixels that must not change.

    Args:
        ops: `keras.ops` or `NUMPY`.
        tile: N x C x H x W: all or part of the images, with a height and width from `get_padded_size`.
        statistics: From `measure_images`.
        run_network: Takes channels-last tiles and `statistics.context`, and returns them denoised.
        corner: The row and column at which the tile starts.
        conditioned: Whether the network is conditioned.
        strength: The factor on the correction.
        chroma_strength: For RGB, the factor on the correction's chroma, if it differs from `strength`.
    """
    select_channels = partial(get_denoised_channels, ops=ops)
    centered = unfilled = ops.cast(tile, statistics.origin.dtype) - statistics.origin
    missing, hot = _find_missing(ops, tile, centered, statistics)
    constant = find_constant_regions(ops, select_channels(tile))
    if may_be_true(ops, statistics.is_sparse):
        constant = constant & ~statistics.is_sparse
    blank = background = ops.all(constant, 1, keepdims=True)
    if has_background := may_be_true(ops, background):
        if conditioned:  # Only a region far outside the image's range disturbs it.
            is_far = ops.abs(select_channels(centered)) > OUTLIER_FACTOR * statistics.outlier_threshold
            blank = blank & ops.any(is_far, 1, keepdims=True)
        else:
            blank = include_strokes(ops, blank)
    preserved = select_channels(missing if hot is None else missing & ~hot) | constant | blank
    if may_be_true(ops, statistics.is_synthetic):
        preserved = preserved | statistics.is_synthetic
    has_preserved = may_be_true(ops, preserved)

    if may_be_true(ops, holes := missing | blank):
        centered = _fill(ops, centered, holes, statistics, corner)
    noisy = normalize_centered(ops, centered, statistics)
    context = ops.cast(statistics.context[:, :, 0, 0], "float32")
    denoised = run_network(ops.transpose(noisy, TO_CHANNELS_LAST), context)
    noisy, centered, unfilled = map(select_channels, (noisy, centered, unfilled))
    change = ops.transpose(denoised, TO_CHANNELS_FIRST) - noisy

    # Flux is conserved on the compressed scale. On the linear one, a star's error would become a halo.
    limit = ops.cast(statistics.outlier_threshold / statistics.scale, "float32")
    change -= compute_local_mean(ops, clip(ops, change, limit), preserved if has_preserved else None)
    if conditioned and has_background:
        change = suppress_stroke_changes(ops, change, noisy, background)
    change = denormalize(ops, change, centered, statistics)
    if hot is not None and may_be_true(ops, hot):
        change = ops.where(select_channels(hot), change + centered - unfilled, change)
    if has_preserved:
        change = overwrite(ops, change, preserved, 0.0)
    if chroma_strength is not None and change.shape[1] == NetworkKind.COLOR:
        luma = ops.sum(change * LUMA_WEIGHTS, 1, keepdims=True)
        return overwrite(ops, chroma_strength * (change - luma) + strength * luma, preserved, 0.0)
    return change if isinstance(strength, float) and strength == 1 else change * strength
