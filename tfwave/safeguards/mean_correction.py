"""Flux conservation: denoising may redistribute flux locally, but not add or remove any."""

import numpy as np

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import overwrite, shift
from tfwave.tiling import CELL_SIZE, MIN_HALO

MEAN_CORRECTION_RADIUS = MIN_HALO
# The positions of a cell's pixels relative to its center, in cells.
OFFSETS = ((np.arange(CELL_SIZE) + 0.5) / CELL_SIZE - 0.5).astype("float32")


def _pool_rows(ops: Ops, image: Array) -> Array:
    _, channels, height, width = ops.shape(image)
    return ops.sum(ops.reshape(image, (-1, channels, height // CELL_SIZE, CELL_SIZE, width)), 3)


def _pool(ops: Ops, image: Array) -> Array:
    return _transpose_spatial(ops, _pool_rows(ops, _transpose_spatial(ops, _pool_rows(ops, image))))


def _blur(ops: Ops, cells: Array) -> Array:
    """Return `cells` filtered by an approximate Gaussian with a sigma of 16 pixels, not normalized."""
    for axis in (2, 3):
        for _ in range(MEAN_CORRECTION_RADIUS // CELL_SIZE):
            cells = cells + shift(ops, cells, 1, axis) + shift(ops, cells, -1, axis)
    return cells


def _upsample_rows(ops: Ops, cells: Array) -> Array:
    _, channels, height, width = ops.shape(cells)
    padded = ops.concatenate([cells[:, :, :1], cells, cells[:, :, -1:]], 2)
    slope = (padded[:, :, 2:] - padded[:, :, :-2]) * 0.5
    rows = slope[:, :, :, None] * OFFSETS[:, None]
    rows += cells[:, :, :, None]
    return ops.reshape(rows, (-1, channels, height * CELL_SIZE, width))


def _transpose_spatial(ops: Ops, image: Array) -> Array:
    # The copy puts NumPy's memory in the new order, which makes the next step five times as fast.
    return ops.copy(ops.transpose(image, (0, 1, 3, 2)))


def compute_local_mean(ops: Ops, change: Array, ignored: Array | None) -> Array:
    """Return the low-pass component of `change`.

    Args:
        ops: `keras.ops` or `NUMPY`.
        change: Its height and width are multiples of `CELL_SIZE`. NumPy may overwrite it.
        ignored: The mask of the pixels to leave out of the mean, if any.
    """
    if ignored is None:
        sums = _pool(ops, change)
        counts = ops.ones_like(sums[:1, :1]) * CELL_SIZE**2
    else:
        sums, counts = (
            _pool(ops, overwrite(ops, change, ignored, 0.0)),
            _pool(ops, ops.cast(~ignored, "float32")),
        )
    mean = _blur(ops, sums) / ops.maximum(_blur(ops, counts), 1.0)
    return _upsample_rows(ops, _transpose_spatial(ops, _upsample_rows(ops, _transpose_spatial(ops, mean))))


def compute_dither(ops: Ops, rows: Array, columns: Array, is_low_count: Array) -> Array:
    """Return the offsets to add to the pixels at `rows` x `columns` before rounding them to integers.

    Plain rounding would turn an even 0.3 photons into none. So where `is_low_count` is true, three pixels in
    ten round up instead, evenly spread (Roberts's R2 sequence). Elsewhere the offsets are zero.
    """
    pattern = ops.cast((rows[:, None] * 773 + columns * 583) % 1024, "float32")
    return (pattern - 511.5) / 1024 * ops.cast(is_low_count, "float32")
