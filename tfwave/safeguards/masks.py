"""Detection and filling of pixels that are not image content: constant regions, NaN and outliers."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import may_be_true, overwrite, shift

FILL_NOISE = np.random.default_rng(0).standard_normal((1, 5, 101, 101), "float32")
# Structuring elements, as the vertical and horizontal shifts that build each from a 2x2 cell: a square of 9
# pixels, which is larger than a JPEG block, and bars of 2 by 25.
SHAPES = (((1, 2, 4), (1, 2, 4)), ((), (1, 2, 4, 8, 8)), ((1, 2, 4, 8, 8), ()))


def _open_mask(ops: Ops, cells: Array, shape: tuple[tuple[int, ...], ...]) -> Array:
    """Return the morphological opening of the mask `cells` by `shape`."""
    shifts = [(step, axis) for axis, steps in zip((2, 3), shape, strict=True) for step in steps]
    for step, axis in shifts:
        cells = cells & shift(ops, cells, step, axis)
    for step, axis in shifts if may_be_true(ops, cells) else []:
        cells = cells | shift(ops, cells, -step, axis)
    return cells


def find_constant_regions(ops: Ops, image: Array) -> Array:
    """Return the mask of the exactly constant regions that contain one of `SHAPES`."""
    same = {axis: image == shift(ops, image, 1, axis) for axis in (2, 3)}
    cells = same[2] & same[3] & shift(ops, same[3], 1, 2)
    if not may_be_true(ops, cells):
        return cells
    near = functools.reduce(operator.or_, (_open_mask(ops, cells, shape) for shape in SHAPES))
    if not may_be_true(ops, near):
        return near
    # Follow an irregular outline: add the adjacent constant cells, and then adjacent equal pixels.
    for axis in (2, 3):
        for step in (1, 2, -3):
            near = near | shift(ops, near, step, axis)
    region = cells & near
    for axis in (2, 3):
        region = region | shift(ops, region, -1, axis)
    grown = region
    for axis in (2, 3):
        grown = grown | (same[axis] & shift(ops, region, 1, axis)) | shift(ops, same[axis] & region, -1, axis)
    return grown


def include_strokes(ops: Ops, blank: Array) -> Array:
    """Return the mask `blank`, extended to text and lines: all that contains no 16x16 square."""
    return ~_open_mask(ops, ~blank, ((1, 2, 4, 8), (1, 2, 4, 8)))


def detect_outliers(ops: Ops, image: Array, threshold: Array) -> tuple[Array, Array]:
    """Find pixels whose magnitude exceeds `threshold` and that have no point spread.

    Returns:
        The mask of all outliers, and the mask of hot pixels, which are isolated and positive. The other
        outliers are nodata values: negative, in a cluster of equal pixels, or too large for any sensor.
    """
    magnitude = ops.abs(image)
    outlier_mask = magnitude > threshold
    if not may_be_true(ops, outlier_mask):
        return outlier_mask, outlier_mask
    faint, inside = magnitude / 30, ops.ones_like(outlier_mask)
    hot, on_border = (image > threshold) & (image < 1e3 * threshold), ops.zeros_like(outlier_mask)
    for axis, step in itertools.product((2, 3), (1, -1)):
        neighbor = shift(ops, image, step, axis)
        is_faint = ops.abs(neighbor) < faint
        outlier_mask, hot = outlier_mask & (is_faint | (neighbor == image)), hot & is_faint
        on_border = on_border | (is_faint & shift(ops, inside, step, axis))
    outlier_mask = outlier_mask & on_border
    # Grow from the border into a cluster. A wider cluster is a constant region.
    for axis, step in itertools.product((2, 3), (1, -1, 2, -2)) if may_be_true(ops, outlier_mask) else []:
        outlier_mask = outlier_mask | (
            shift(ops, outlier_mask, step, axis) & (shift(ops, image, step, axis) == image)
        )
    return outlier_mask | (magnitude > 1e6 * threshold), hot & outlier_mask


def create_fill_noise(ops: Ops, like: Array, corner: tuple[Any, Any]) -> Array:
    """Return unit noise in the shape of `like`, a tile at `corner`. It does not depend on the tiling."""
    noise = ops.cast(FILL_NOISE, like.dtype)[:, : ops.shape(like)[1]]
    for axis, start in zip((2, 3), corner, strict=True):
        noise = ops.take(noise, (ops.arange(ops.shape(like)[axis]) + start) % FILL_NOISE.shape[axis], axis)
    return noise


def fill_holes(ops: Ops, image: Array, holes: Array, fill_values: Array) -> Array:
    """Return `image` with nearby pixels copied into the border of `holes`, and `fill_values` in the rest.

    A network estimates the noise from its receptive field, so a smooth fill would leave noise next to it.
    """
    valid = ~holes
    filled = overwrite(ops, ops.copy(image), holes, fill_values)
    for step, axis, sign in itertools.product((2, 7, 15), (2, 3), (1, -1)):
        if may_be_true(ops, holes):
            copied = holes & shift(ops, valid, sign * step, axis)
            filled = overwrite(ops, filled, copied, image, sign * step, axis)
            holes = holes & ~copied
    return filled
