"""The blocks of an image that the noise estimator reads."""

from typing import Any

import numpy as np

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import gather_pixels, may_be_true
from tfwave.tiling import compute_mirror_indices

NOISE_BLOCK_SIZE = 32
NOISE_GRID_SIZE = 12
# The positions that are tried for each block, on each axis, up to the next block of the grid.
CANDIDATE_COUNT = 8
# Three pairs of rows or columns in a block, which give 9 probes. A lag of 3 also finds enlarged noise.
PROBE_OFFSETS = np.array([2, 5, 14, 17, 26, 29], "int32")
# A candidate replaces the grid's block if more than this many additional probes vary in it.
PROBE_MARGIN = 6.5
# In a noisy region, at least this fraction of adjacent pixels differ.
MIN_VARYING_FRACTION = 0.8


def sample_noise_blocks(ops: Ops, image: Array, grid_size: int = NOISE_GRID_SIZE) -> Array:
    """Sample an even grid of blocks. Each starts on an even row and column.

    Args:
        ops: `keras.ops` or `NUMPY`.
        image: N x H x W x C. An axis shorter than a block is mirrored.
        grid_size: The maximum number of rows and of columns in the grid.

    Returns:
        N x block_count x 32 x 32 x C, in the dtype of `image`.
    """
    size, counts = NOISE_BLOCK_SIZE, []
    for axis in (1, 2):
        length = ops.shape(image)[axis]
        count = _count_blocks(ops, length, grid_size)
        if not (isinstance(length, int) and count * size == length):
            starts = _compute_starts(ops, length, 1, grid_size)
            image = ops.take(image, ops.reshape(_compute_indices(ops, starts, length), (-1,)), axis)
        counts.append(count)
    (row_count, column_count), channels = counts, ops.shape(image)[-1]
    grid = ops.transpose(ops.reshape(image, (-1, size, column_count, size * channels)), (0, 2, 1, 3))
    return ops.reshape(grid, (-1, row_count * column_count, size, size, channels))


def select_noise_blocks(ops: Ops, image: Array) -> Array:
    """Return `sample_noise_blocks`, with each flat block replaced by a nearby one that varies everywhere.

    The grid of a large image has gaps, in which a small noisy inset would otherwise be missed.
    """
    lengths = ops.shape(image)[1:3]
    if all(isinstance(length, int) and length <= NOISE_GRID_SIZE * NOISE_BLOCK_SIZE for length in lengths):
        return sample_noise_blocks(ops, image)
    grid_scores = _count_varying_probes(ops, image, *(_compute_starts(ops, size, 1) for size in lengths))
    if not may_be_true(ops, grid_scores + PROBE_MARGIN < 9):
        return sample_noise_blocks(ops, image)

    count, (row_count, column_count) = CANDIDATE_COUNT, (_count_blocks(ops, size) for size in lengths)
    rows, columns = (_compute_starts(ops, size, count) for size in lengths)
    scores = _count_varying_probes(ops, image, rows, columns)
    scores = ops.transpose(ops.reshape(scores, (-1, count, column_count, count)), (0, 2, 1, 3))
    scores = ops.reshape(scores, (-1, row_count * column_count, count**2))
    # The first candidate is the grid's block.
    scores = scores + PROBE_MARGIN * np.eye(1, count**2, dtype="float32")
    # The first maximum. Keras's argmax uses bitwise operations that ONNX and LiteRT lack.
    is_best = scores == ops.max(scores, -1, keepdims=True)
    best = ops.min(ops.where(is_best, np.arange(count**2, dtype="int32"), count**2), -1)
    block = ops.arange(row_count * column_count)
    rows = ops.take(rows, block // column_count * count + best // count, 0)
    columns = ops.take(columns, block % column_count * count + best % count, 0)
    rows, columns = _compute_indices(ops, rows, lengths[0]), _compute_indices(ops, columns, lengths[1])
    return gather_pixels(ops, image, ops.expand_dims(rows, 3), ops.expand_dims(columns, 2))


def suppress_border_blocks(ops: Ops, blocks: Array) -> Array:
    """Zero the blocks that lie across the straight border of a noisy region, as at a letterbox or an inset.

    Their constant part would lower the estimate. They are kept if no block lies wholly inside such a region.

    Args:
        ops: `keras.ops` or `NUMPY`.
        blocks: N x block_count x 32 x 32 x C finite floats.
    """
    planes = ops.sum(blocks, 4)
    varies = ops.cast(planes[:, :, 1:, 1:] != planes[:, :, :-1, :-1], "float32")
    row_fraction, column_fraction = (
        ops.mean(ops.cast(ops.mean(varies, axis) > 0.1, "float32"), 2) for axis in (3, 2)
    )
    area = row_fraction * column_fraction
    is_noisy = ops.mean(varies, (2, 3)) > MIN_VARYING_FRACTION * area
    has_interior = ops.max(ops.where(is_noisy, area, 0.0), 1, keepdims=True) > 0.95
    is_border = is_noisy & has_interior & (area < 0.9)
    return blocks * ops.reshape(ops.cast(~is_border, "float32"), (-1, ops.shape(blocks)[1], 1, 1, 1))


def _count_blocks(ops: Ops, length: Any, grid_size: int = NOISE_GRID_SIZE) -> Any:
    minimum = min if isinstance(length, int) else ops.minimum
    return minimum((length + NOISE_BLOCK_SIZE - 1) // NOISE_BLOCK_SIZE, grid_size)


def _compute_starts(ops: Ops, length: Any, candidate_count: int, grid_size: int = NOISE_GRID_SIZE) -> Array:
    count, last = _count_blocks(ops, length, grid_size), ops.maximum(length - NOISE_BLOCK_SIZE, 0)
    starts = ops.arange(count * candidate_count) * last // (ops.maximum(count - 1, 1) * candidate_count)
    return ops.minimum(starts, last) // 2 * 2


def _compute_indices(ops: Ops, starts: Array, length: Any) -> Array:
    return compute_mirror_indices(ops, ops.expand_dims(starts, -1) + ops.arange(NOISE_BLOCK_SIZE), length)


def _count_varying_probes(ops: Ops, image: Array, rows: Array, columns: Array) -> Array:
    """Return, as N x rows x columns, how many probes of each block differ from both of their partners."""
    for axis, starts in ((1, rows), (2, columns)):
        indices = ops.reshape(starts[:, None] + PROBE_OFFSETS, (-1,))
        image = ops.take(image, compute_mirror_indices(ops, indices, ops.shape(image)[axis]), axis)
    probes = image[:, ::2, ::2]
    # Unlike `!=`, this is false for NaN.
    below, right = (
        (probes < other) | (probes > other) for other in (image[:, 1::2, ::2], image[:, ::2, 1::2])
    )
    varies = ops.max(ops.cast(below & right, "float32"), 3)
    varies = varies[:, ::3] + varies[:, 1::3] + varies[:, 2::3]
    return varies[:, :, ::3] + varies[:, :, 1::3] + varies[:, :, 2::3]
