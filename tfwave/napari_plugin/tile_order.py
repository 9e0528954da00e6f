"""Dividing the unfinished part of a view into tiles: small ones at its center, and then large ones."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from tfwave.inference.regions import Region

# Tiles consist of square cells of this size.
CELL_SIZE = 32
# The height and width of the part of a view that is denoised first.
CENTER_SIZE = 256
# Larger tiles spend less on their halos, but a running tile delays the response to the next change.
MAX_TILE_PIXELS = 384 * 544


def get_center(region: Region) -> Region:
    """Return the central `CENTER_SIZE` pixels of `region`, on cell boundaries, or all of a short axis."""

    def get_center_range(part: slice) -> slice:
        if part.stop - part.start <= CENTER_SIZE + CELL_SIZE:
            return part
        start = round((part.start + part.stop - CENTER_SIZE) / (2 * CELL_SIZE)) * CELL_SIZE
        return slice(start, start + CENTER_SIZE)

    return get_center_range(region[0]), get_center_range(region[1])


class TileGrid:
    """Records which cells of a plane of `height` x `width` pixels are finished."""

    def __init__(self, height: int, width: int) -> None:
        self._height, self._width = height, width
        self._is_finished = np.zeros((math.ceil(height / CELL_SIZE), math.ceil(width / CELL_SIZE)), bool)

    def add(self, tile: Region) -> None:
        """Mark a result of `plan_tiles` as finished."""
        self._is_finished[_to_cells(tile)] = True

    def covers(self, region: Region) -> bool:
        """Return True if every pixel of `region` is finished."""
        return bool(self._is_finished[_to_cells(region)].all())

    def plan_tiles(self, region: Region, running: Iterable[Region], stream_count: int) -> list[Region]:
        """Return disjoint tiles for the cells of `region` that are neither finished nor running.

        Args:
            region: The view.
            running: The tiles in progress.
            stream_count: How many tiles run in parallel.

        Returns:
            The tiles of the view's center, and then the others by their distance from it.
        """
        is_pending = np.zeros_like(self._is_finished)
        is_pending[_to_cells(region)] = True
        is_pending &= ~self._is_finished
        for tile in running:
            is_pending[_to_cells(tile)] = False
        is_central, center = np.zeros_like(is_pending), _to_cells(get_center(region))
        is_central[center] = True

        def compute_distance(tile: Region) -> float:
            return math.hypot(
                *(a.start + a.stop - b.start - b.stop for a, b in zip(tile, center, strict=True))
            )

        tiles = []
        for mask in (is_pending & is_central, is_pending & ~is_central):
            rectangles = list(_find_rectangles(mask))
            min_count = math.ceil(stream_count / max(len(rectangles), 1))
            parts = (part for rectangle in rectangles for part in _split_rectangle(rectangle, min_count))
            tiles += sorted(parts, key=compute_distance)
        return [(_to_pixels(rows, self._height), _to_pixels(columns, self._width)) for rows, columns in tiles]


def _to_cells(region: Region) -> Region:
    rows, columns = (slice(part.start // CELL_SIZE, math.ceil(part.stop / CELL_SIZE)) for part in region)
    return rows, columns


def _to_pixels(cells: slice, length: int) -> slice:
    return slice(cells.start * CELL_SIZE, min(cells.stop * CELL_SIZE, length))


def _find_rectangles(mask: np.ndarray) -> Iterator[Region]:
    """Yield disjoint rectangles that cover the true cells of `mask`, and clear those cells."""
    while mask.any():
        top, left = divmod(int(mask.argmax()), mask.shape[1])
        columns = slice(left, left + int(np.cumprod(mask[top, left:]).sum()))
        rows = slice(top, top + int(np.cumprod(mask[top:, columns].all(1)).sum()))
        mask[rows, columns] = False
        yield rows, columns


def _split_rectangle(rectangle: Region, min_count: int) -> list[Region]:
    """Cut the longer side of a rectangle of cells into `min_count` parts, or more if they are too large."""
    lengths = [part.stop - part.start for part in rectangle]
    count = max(min_count, math.ceil(math.prod(lengths) * CELL_SIZE**2 / MAX_TILE_PIXELS))
    axis = int(lengths[1] > lengths[0])
    edges = sorted({rectangle[axis].start + index * lengths[axis] // count for index in range(count + 1)})
    parts = itertools.starmap(slice, itertools.pairwise(edges))
    return [(rectangle[0], part) if axis else (part, rectangle[1]) for part in parts]
