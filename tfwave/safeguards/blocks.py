"""Statistics of a grid of sample blocks, whose cost does not depend on the image's size."""

import math

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import index_axis, may_be_true
from tfwave.tiling import compute_mirror_indices

BLOCK_SIZE = 16
GRID_SIZE = 12


def sample_blocks(ops: Ops, image: Array) -> Array:
    """Return an evenly spaced grid of blocks, as N x C x BLOCK_SIZE x BLOCK_SIZE x B."""
    counts = []
    for axis in (2, 3):
        size = ops.shape(image)[axis]
        count = ops.minimum((size + BLOCK_SIZE - 1) // BLOCK_SIZE, GRID_SIZE)
        starts = ops.arange(count) * ops.maximum(size - BLOCK_SIZE, 0) // ops.maximum(count - 1, 1)
        index = ops.reshape(starts[:, None] + ops.arange(BLOCK_SIZE), (-1,))
        image = ops.take(image, compute_mirror_indices(ops, index, size), axis)
        counts.append(count)
    channels = ops.shape(image)[1]
    grid = ops.reshape(image, (-1, channels, counts[0], BLOCK_SIZE, counts[1], BLOCK_SIZE))
    blocks = ops.transpose(grid, (0, 1, 3, 5, 2, 4))
    return ops.reshape(blocks, (-1, channels, BLOCK_SIZE, BLOCK_SIZE, counts[0] * counts[1]))


def get_pixel_pairs(x: Array, lag: int, axis: int) -> tuple[Array, Array]:
    """Return `x[i + lag]` and `x[i]` along `axis`."""
    return x[index_axis(axis, lag, None)], x[index_axis(axis, None, -lag)]


class BlockStatistics:
    """Statistics of each sample block, as N x C x B.

    Attributes:
        minimum: The lowest finite pixel, or infinity if there is none.
        level: The mean of the inliers: finite pixels that are not a mask or nodata value far from the rest.
        roughness: The sigma of the white noise that explains the differences of inliers two pixels apart.
        value_counts: Two N x C x 1 masks: whether a channel has more than one value, and more than two.
    """

    def __init__(self, ops: Ops, image: Array, dtype: str) -> None:
        self.ops = ops
        self.pixels = ops.cast(sample_blocks(ops, image), dtype)
        inliers = ops.isfinite(self.pixels)
        low, high = self._compute_range(inliers)
        self.minimum = low[:, :, 0, 0]
        inner = inliers & (self.pixels > low) & (self.pixels < high)
        inner_low, inner_high = self._compute_range(inner)
        self.value_counts = self._count_values(*(end[:, :, 0, 0] for end in (low, high, inner_low)))
        split = (inner_high > inner_low) & (high - low > 8 * (inner_high - inner_low))
        inliers = inner | (inliers & ~split)

        if may_be_true(ops, ~inliers):
            self.pixels = ops.where(inliers, self.pixels, 0.0)
        self.level = self._compute_mean(self.pixels, inliers)
        # A constant row or column belongs to a mask, which would make the block seem less noisy.
        for axis in (2, 3):
            varies = ops.max(self.pixels, axis, keepdims=True) > ops.min(self.pixels, axis, keepdims=True)
            inliers = inliers & varies
        (above, below), (valid, also_valid) = (
            get_pixel_pairs(self.pixels, 2, 2),
            get_pixel_pairs(inliers, 2, 2),
        )
        self.roughness = self._compute_mean(ops.abs(above - below), valid & also_valid) * (
            math.sqrt(math.pi) / 2
        )

    def _compute_range(self, among: Array) -> tuple[Array, Array]:
        ops = self.ops
        low, high = (ops.where(among, self.pixels, fill_value) for fill_value in (math.inf, -math.inf))
        return ops.min(low, (2, 3), keepdims=True), ops.max(high, (2, 3), keepdims=True)

    def _count_values(self, low: Array, high: Array, inner_low: Array) -> tuple[Array, Array]:
        ops = self.ops
        minimum, maximum = ops.min(low, 2, keepdims=True), ops.max(high, 2, keepdims=True)
        between = [(end > minimum) & (end < maximum) for end in (low, high, inner_low)]
        return minimum < maximum, self.count(between[0] | between[1] | between[2]) > 0

    def _compute_mean(self, values: Array, valid: Array) -> Array:
        ops = self.ops
        if not may_be_true(ops, ~valid):
            return ops.mean(values, (2, 3))
        weights = ops.cast(valid, values.dtype)
        return ops.sum(values * weights, (2, 3)) / ops.maximum(ops.sum(weights, (2, 3)), 1.0)

    def compute_unequal_fraction(self, lag: int) -> Array:
        """Return the fraction of pixels that differ from the one `lag` away, on the axis with fewer."""
        ops = self.ops
        differing = (ops.not_equal(*get_pixel_pairs(self.pixels, lag, axis)) for axis in (2, 3))
        return ops.minimum(*(ops.mean(ops.cast(mask, "float32"), (2, 3)) for mask in differing))

    def compute_curvature(self) -> Array:
        """Return the mean absolute second difference: twice the roughness for noise, zero on a ramp."""
        above, below = get_pixel_pairs(self.pixels, 2, 2)
        upper, lower = get_pixel_pairs(above - below, 2, 2)
        return self.ops.mean(self.ops.abs(upper - lower), (2, 3))

    def count(self, selected: Array) -> Array:
        """Return the number of `selected` blocks."""
        return self.ops.sum(self.ops.cast(selected, self.pixels.dtype), 2, keepdims=True)

    def compute_average(self, values: Array, selected: Array) -> Array:
        """Return the mean of `values` over the `selected` blocks."""
        weights = self.ops.cast(selected, values.dtype) / self.ops.maximum(self.count(selected), 1.0)
        return self.ops.sum(values * weights, 2, keepdims=True)

    def compute_minimum(self, values: Array, selected: Array) -> Array:
        """Return the minimum of `values` over the `selected` blocks."""
        ceiling = self.ops.max(values, 2, keepdims=True)
        return self.ops.min(self.ops.where(selected, values, ceiling), 2, keepdims=True)
