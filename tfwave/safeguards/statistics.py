"""The statistics of a full image, which all its tiles use."""

import math
from typing import Any, NamedTuple

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import may_be_true
from tfwave.safeguards.blocks import BlockStatistics
from tfwave.safeguards.compression import compress_range

# A network invents structure beside steps of about a thousand times the noise. No 8-bit image has them.
HIGH_RANGE = 800
# Where compression starts, in units of the noise.
KNEE = 60
# A bright region leaks into a conditioned network's shadows if its noise is this many times theirs.
NOISE_STEP = 4
# Rounding moves a level by up to a half, which is over 2% of the flux below this many counts.
LOW_COUNT_LEVEL = 20
# Below this fraction of unequal neighbors, a two-valued image may be photon events.
MAX_EVENT_EDGES = 0.25


class ImageStatistics(NamedTuple):
    """A network sees `compress_range(pixel - origin, knee) / scale + pedestal`.

    Each field is N x (C or 1) x 1 x 1.

    Attributes:
        span: The maximum minus the minimum. A `knee` this high compresses nothing.
        outlier_threshold: The deviation above which a pixel's excess is a sensor defect, not flux.
        context: The network's input besides a tile: the channel means, or a noise profile.
        noise: An estimate of the noise's standard deviation, in the pixels' units.
        is_synthetic: Whether the image is a noise-free drawing. For a conditioned network, a bilevel one
            or a pure gradient.
        is_sparse: Whether it holds sparse counts, so that a run of equal pixels is not a mask.
        is_low_count: Whether its mean is so low that rounding to integers would lose flux.
    """

    origin: Array
    span: Array
    knee: Array
    outlier_threshold: Array
    scale: Array
    pedestal: Array
    context: Array
    noise: Array
    is_synthetic: Array
    is_sparse: Array
    is_low_count: Array


def compute_finite_range(ops: Ops, image: Array) -> tuple[Array, Array]:
    """Return the minimum and the maximum finite value of each image of a batch, in any layout."""
    finite, axes = ops.isfinite(image), (1, 2, 3)
    minimum = ops.min(ops.where(finite, image, math.inf), axes, keepdims=True)
    return minimum, ops.max(ops.where(finite, image, -math.inf), axes, keepdims=True)


def _find_curved_blocks(blocks: BlockStatistics) -> Array:
    """Return which blocks are neither constant nor a linear ramp. Any block of noise is curved."""
    return (blocks.compute_curvature() > 0.4 * blocks.roughness) & (blocks.roughness > 0)


def classify_content(
    ops: Ops, blocks: BlockStatistics, near: Array, conditioned: bool
) -> tuple[Array, Array]:
    """Return whether each image is synthetic, and whether it is sparse.

    Noise makes neighbors unequal as often as pixels further apart. In a drawing, equal pixels lie together.
    """

    def sum_blocks(values: Array) -> Array:
        return ops.sum(ops.cast(values, "float32"), (1, 2), keepdims=True)

    far = blocks.compute_unequal_fraction(5)
    two_values, more_values = (sum_blocks(found) > 0 for found in blocks.value_counts)
    is_sparse = sum_blocks((near > 0.85 * far) & (near < 0.45)) > 0.3 * sum_blocks(near >= 0)
    if conditioned:
        # Dither and barcodes are statistically noise, so no network can tell. Only rare events are denoised.
        has_rare_events = is_sparse & (sum_blocks(near) < MAX_EVENT_EDGES * sum_blocks(far > 0))
        return two_values & ~more_values & ~has_rare_events, is_sparse
    clustered = sum_blocks(near) <= 0.9 * sum_blocks(far)
    # Asking at a distance of two finds noise that was enlarged, too.
    noisy_part = sum_blocks(blocks.compute_unequal_fraction(2) > 0.88) > 0.02 * sum_blocks(far > 0)
    gradient = sum_blocks(_find_curved_blocks(blocks)) == 0
    is_synthetic = two_values & (~more_values | gradient | (clustered & ~noisy_part))
    return is_synthetic, is_sparse


def compute_statistics(
    ops: Ops, image: Array, minimum: Array, maximum: Array, white_level: Any = 1.0, conditioned: bool = False
) -> ImageStatistics:
    """Measure a batch of full images.

    Args:
        ops: `keras.ops` or `NUMPY`.
        image: N x C x H x W pixels of any dtype.
        minimum, maximum: From `compute_finite_range`. Their dtype is used for all computation.
        white_level: The pixel value that a network sees as 1, such as 255 for 8-bit pixels.
        conditioned: Whether the network is conditioned, and so needs no range compression for stars.

    Returns:
        The statistics, with one row for each image.
    """
    blocks = BlockStatistics(ops, image, minimum.dtype)
    near = blocks.compute_unequal_fraction(1)
    is_synthetic, is_sparse = classify_content(ops, blocks, near, conditioned)
    if conditioned and may_be_true(ops, is_synthetic):  # The blocks may have missed an inset.
        is_extreme = (image == ops.min(image, (2, 3), keepdims=True)) | (
            image == ops.max(image, (2, 3), keepdims=True)
        )
        is_synthetic = is_synthetic & ops.all(is_extreme, (1, 2, 3), keepdims=True)[..., 0]
    if conditioned:  # A network takes the image's border for an edge in a steep gradient.
        is_sloped = ops.any(blocks.roughness > 0, 1, keepdims=True)
        is_synthetic = is_synthetic | ops.all(is_sloped & ~_find_curved_blocks(blocks), (1, 2), keepdims=True)
    span = ops.maximum(maximum - minimum, 0.0)[..., 0]
    fallback = ops.where(span > 0, span, 1.0)

    # Masks and saturated areas carry no noise, so prefer the blocks that vary everywhere.
    selected = near >= 0
    for better in (near > 0, near > 0.25):
        selected = better | (selected & (blocks.count(better) == 0))
    origin, top = (
        blocks.compute_minimum(blocks.level, selected),
        -blocks.compute_minimum(-blocks.level, selected),
    )
    # Texture only adds roughness, so the blocks near the smoothest show the noise best.
    smooth = selected & (blocks.roughness <= 2 * blocks.compute_minimum(blocks.roughness, selected))
    noise = blocks.compute_average(blocks.roughness, smooth)

    knee = ops.where((span > HIGH_RANGE * noise) & (noise > 0), KNEE * noise, fallback)
    outlier_threshold = ops.where(is_sparse | (noise == 0), fallback, KNEE * noise)
    extent = ops.maximum(compress_range(ops, top - origin, knee), 10 * noise)
    widest = ops.max(extent, 1, keepdims=True)
    # Networks learned channels of like strength, so one that is far fainter gets its own scale.
    faint = (extent > 0) & (4 * extent < widest) & (4 * noise < ops.max(noise, 1, keepdims=True))
    # The papers' networks know only 0..1, and some only one noise level. Images that fit keep their scale.
    fits = (
        (origin > -0.1 * white_level)
        & (top < 1.1 * white_level)
        & (widest > 0.1 * white_level)
        & (span < 8 * white_level)
    )
    fits = ops.all(fits & ~faint, 1, keepdims=True)
    # Block means understate a range, so leave a margin, unless the range is compressed.
    filled = 0.4 + 0.5 * ops.cast(knee < span, span.dtype)
    stretched = ops.where(faint, extent, ops.where(widest > 0, widest, fallback)) / filled
    scale, pedestal = (
        ops.where(fits, white_level, stretched),
        ops.where(fits, origin / white_level, (1 - filled) / 2),
    )

    mean = (
        blocks.compute_average(compress_range(ops, blocks.level - origin, knee), selected) / scale + pedestal
    )
    is_low_count = blocks.compute_average(blocks.level, selected) - minimum[..., 0] < LOW_COUNT_LEVEL
    if conditioned:
        is_bright = selected & (blocks.minimum > origin + HIGH_RANGE * noise) & (blocks.roughness > 0)
        is_noisier = blocks.compute_minimum(blocks.roughness, is_bright) > NOISE_STEP * noise
        has_step = (blocks.count(is_bright) > 0) & is_noisier & (white_level != 255)
        knee = ops.where(has_step, knee, fallback)
        # An 8-bit image has no outliers: its noise is at least one level, or it is a drawing.
        outlier_threshold = ops.maximum(outlier_threshold, KNEE * ops.cast(white_level == 255, span.dtype))
    noise = ops.where(is_synthetic, 0.0, noise)
    fields = (
        origin,
        span,
        knee,
        outlier_threshold,
        scale,
        pedestal,
        mean,
        noise,
        is_synthetic,
        is_sparse,
        ops.all(is_low_count, 1, keepdims=True),
    )
    return ImageStatistics(*(field[..., None] for field in fields))
