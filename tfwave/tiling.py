"""What a network requires of its input tiles, their padding, and the division of an image into tiles."""

import itertools
import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from tfwave.array_types import Array, Ops

# The mean correction pools over cells of this size, so tiles are aligned to them in every tiling.
CELL_SIZE = 8
# The radius of the mean correction, which every tile needs as its halo whatever its network.
MIN_HALO = 6 * CELL_SIZE
MIN_TILE_SIZE = 16
# The fixed cost of one network call, in pixels of equal cost.
CALL_OVERHEAD_PIXELS = 20_000
# A tile may exceed `tile_size` by this factor on one axis, if its area does not.
MAX_ELONGATION = 1.25
# A noise profile holds sigma and an embedding of the kind of noise.
PROFILE_SIZE = 65


class NetworkKind(IntEnum):
    """The meaning of a network's input channels. The value is their count.

    Attributes:
        GRAY: One channel.
        COLOR: Red, green and blue.
        BAYER: A mosaic, packed as R, G, G, B at half size.
        STACK: Five consecutive gray frames. The output is the center one.
    """

    GRAY = 1
    COLOR = 3
    BAYER = 4
    STACK = 5


@dataclass(frozen=True)
class TilingSpec:
    """What a network requires of its tiles.

    Attributes:
        halo: The context, in pixels on each side, that a tile needs to match the full image.
        size_multiple: What a tile's position, height and width must be multiples of.
        tile_size: The most efficient height and width of a tile, excluding the halo.
        prefers_single_images: Whether a batch runs faster one image at a time.
        prefers_parallel_tiles: Whether one tile per core is faster than all cores on one tile.
    """

    halo: int
    size_multiple: int
    tile_size: int
    prefers_single_images: bool = False
    prefers_parallel_tiles: bool = False

    @property
    def alignment(self) -> int:
        """The multiple that tiles start and end on, for both the network and the safeguards."""
        return get_tile_multiple(self.size_multiple)

    def compute_halo(self, strong_noise: bool = True) -> int:
        """Return the halo for the network and the safeguards together, as a multiple of `alignment`.

        Args:
            strong_noise: Whether to widen the halo. Seams are proportional to the noise level.
        """
        halo = max(self.halo * 4 // 3 if strong_noise else self.halo, MIN_HALO)
        return math.ceil(halo / self.alignment) * self.alignment


@dataclass(frozen=True)
class NetworkSpec:
    """What the tiler must know about a network.

    Attributes:
        tiling: The requirements on its tiles.
        conditioned: Whether its context is a noise profile from its estimator, rather than the channel means.
    """

    tiling: TilingSpec
    conditioned: bool = False


def get_tile_multiple(size_multiple: int) -> int:
    """Return the least common multiple of a network's `size_multiple` and `CELL_SIZE`."""
    return math.lcm(CELL_SIZE, size_multiple)


def get_padded_size(ops: Ops, size: Any, size_multiple: int) -> Any:
    """Return the length that an axis of length `size` is padded to, for a network's `size_multiple`."""
    step = get_tile_multiple(size_multiple)
    return (ops.maximum(size, MIN_TILE_SIZE) + step - 1) // step * step


def compute_mirror_indices(ops: Ops, indices: Array, size: Any) -> Array:
    """Return `indices` reflected into an axis of length `size`, however far outside it they are."""
    indices = indices % (2 * size)
    return ops.minimum(indices, 2 * size - 1 - indices)


def compute_reflect_indices(ops: Ops, indices: Array, size: Any) -> Array:
    """Return `compute_mirror_indices` without repeating the end indices. This keeps their parity."""
    period = ops.maximum(2 * size - 2, 1)
    return ops.minimum(indices % period, period - indices % period)


class TileRange(NamedTuple):
    """A tile's extent on one axis of the image.

    Attributes:
        read: The input pixels, including the halo.
        core: The output pixels.
    """

    read: slice
    core: slice

    @property
    def core_in_tile(self) -> slice:
        """`core`, relative to the start of `read`."""
        return slice(self.core.start - self.read.start, self.core.stop - self.read.start)


def _split_axis(length: int, count: int, halo: int, multiple: int) -> list[TileRange]:
    # The outer tiles have a halo on one side only. Longer cores there give all tiles the same size.
    inner = max(length - 2 * halo, 0) / count
    cuts = [(halo + i * inner if inner > halo else i * length / count) for i in range(1, count)]
    edges = sorted({0, length, *(min(round(cut / multiple) * multiple, length) for cut in cuts)})
    return [
        TileRange(slice(max(start - halo, 0), min(stop + halo, length)), slice(start, stop))
        for start, stop in itertools.pairwise(edges)
    ]


def plan_tiles(
    height: int, width: int, tile_size: int, halo: int, multiple: int, workers: int = 1
) -> list[tuple[TileRange, TileRange]]:
    """Divide an image into tiles whose cores cover it exactly once.

    Args:
        height, width: The image's size.
        tile_size: Cores have about `tile_size` x `tile_size` pixels or fewer.
        halo: The context on each side of a core.
        multiple: What the tiles' edges are aligned to.
        workers: The threads available to this image alone. More tiles are used if that finishes sooner.

    Returns:
        The row range and the column range of each tile.
    """
    halo = math.ceil(halo / multiple) * multiple

    def estimate_duration(counts: tuple[int, ...]) -> float:
        rows, columns = counts
        area = (height + 2 * halo * (rows - 1)) * (width + 2 * halo * (columns - 1)) / (rows * columns)
        rounds = math.ceil(rows * columns / workers) + 0.5 * rows * columns / workers
        return (area + CALL_OVERHEAD_PIXELS) * rounds

    choices = (
        range(math.ceil(length / (MAX_ELONGATION * tile_size)), math.ceil(length / tile_size) + workers)
        for length in (height, width)
    )
    candidates = (
        counts for counts in itertools.product(*choices) if height * width <= math.prod(counts) * tile_size**2
    )
    rows, columns = min(candidates, key=estimate_duration)
    return list(
        itertools.product(
            _split_axis(height, rows, halo, multiple), _split_axis(width, columns, halo, multiple)
        )
    )
