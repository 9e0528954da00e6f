"""The mapping between pixel values and the range that a network sees, for inference and training alike."""

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import may_be_true
from tfwave.safeguards.compression import compress_range, expand_range
from tfwave.safeguards.statistics import ImageStatistics


def normalize(ops: Ops, image: Array, statistics: ImageStatistics) -> Array:
    """Map pixels to a network's input range.

    Args:
        ops: `keras.ops` or `NUMPY`.
        image: N x C x H x W pixels in their own units.
        statistics: From `compute_statistics`, for N images or for one that stands for all.

    Returns:
        float32 values in the shape of `image`.
    """
    return normalize_centered(ops, ops.cast(image, statistics.origin.dtype) - statistics.origin, statistics)


def normalize_centered(ops: Ops, centered: Array, statistics: ImageStatistics) -> Array:
    """Return `normalize` of pixels from which `statistics.origin` is already subtracted."""
    if may_be_true(ops, statistics.knee < statistics.span):
        centered = compress_range(ops, centered, statistics.knee)
    normalized = centered / statistics.scale
    normalized += statistics.pedestal
    return ops.cast(normalized, "float32")


def denormalize(ops: Ops, change: Array, centered: Array, statistics: ImageStatistics) -> Array:
    """Map a change of normalized values to a change of pixels. A change keeps more precision than a value.

    Args:
        ops: `keras.ops` or `NUMPY`.
        change: The network's output minus its input. NumPy may overwrite it.
        centered: The argument of `normalize_centered` that gave the network's input.
        statistics: The same as for `normalize_centered`.

    Returns:
        The change in the units and dtype of `centered`.
    """
    change = ops.cast(change, centered.dtype)
    change *= statistics.scale
    if may_be_true(ops, is_compressed := statistics.knee < statistics.span):
        expanded = expand_range(ops, compress_range(ops, centered, statistics.knee) + change, statistics.knee)
        change = ops.where(is_compressed, expanded - centered, change)
    return change
