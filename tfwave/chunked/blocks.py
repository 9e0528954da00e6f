"""Division of an array into blocks that can be denoised independently.

A block holds complete planes, because a plane's noise level and scale are estimated from all its pixels.
Along the neighbor axis it is read with an overlap of the window's radius.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

MAX_BLOCK_BYTES = 256 * 2**20
# The overlap is read twice. At this length, a radius of 2 adds a quarter to what is read.
MIN_BLOCK_LENGTH = 16

type Region = tuple[slice, ...]


class ArrayDenoiser(Protocol):
    """The part of `tfwave.Denoiser` that this package calls. It must be picklable to run on a cluster."""

    def __call__(self, noisy: Any, axes: str | None = None, *, frame_range: slice | None = None) -> Any: ...

    def get_window(self, shape: tuple[int, ...], axes: str | None) -> tuple[int | None, int]: ...

    def get_output_dtype(self, input_dtype: Any) -> np.dtype: ...


def fit_chunk_shape(
    shape: Sequence[int], chunk_shape: Sequence[int], axes: str, itemsize: int
) -> tuple[int, ...]:
    """Shrink a chunk until the complete planes that it intersects fit in `MAX_BLOCK_BYTES`.

    Args:
        shape: The array's shape.
        chunk_shape: The present shape of its chunks.
        axes: One upper-case letter per axis. Y, X and S are the axes of a plane.
        itemsize: The bytes per element.

    Returns:
        `chunk_shape`, with the longest other axis halved as often as needed, down to one plane.
    """
    fitted = list(chunk_shape)
    outer_axes = [axis for axis, letter in enumerate(axes) if letter not in "YXS"]
    while outer_axes and math.prod(_expand_planes(shape, fitted, axes)) * itemsize > MAX_BLOCK_BYTES:
        longest = max(outer_axes, key=fitted.__getitem__)
        if fitted[longest] == 1:
            break
        fitted[longest] = math.ceil(fitted[longest] / 2)
    return tuple(fitted)


def plan_block_shape(
    shape: Sequence[int], chunk_shape: Sequence[int], axes: str, itemsize: int, neighbor_axis: int | None
) -> tuple[int, ...]:
    """Return the shape of a block of complete chunks and complete planes.

    Args:
        shape, axes, itemsize: As in `fit_chunk_shape`.
        chunk_shape: The output of `fit_chunk_shape`.
        neighbor_axis: The axis along which chunks are merged up to `MIN_BLOCK_LENGTH`, or None.
    """
    block_shape = _expand_planes(shape, chunk_shape, axes)
    if neighbor_axis is not None:
        max_count = MAX_BLOCK_BYTES // max(math.prod(block_shape) * itemsize, 1)
        count = min(math.ceil(MIN_BLOCK_LENGTH / block_shape[neighbor_axis]), max_count)
        block_shape[neighbor_axis] *= max(count, 1)
    return tuple(block_shape)


def _expand_planes(shape: Sequence[int], chunk_shape: Sequence[int], axes: str) -> list[int]:
    return [
        max(size if letter in "YXS" else min(size, chunk_size), 1)
        for size, chunk_size, letter in zip(shape, chunk_shape, axes, strict=True)
    ]


def iterate_regions(shape: Sequence[int], block_shape: Sequence[int]) -> Iterator[Region]:
    """Yield the regions of at most `block_shape` that cover `shape` exactly once, in C order."""
    return itertools.product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, block_shape, strict=True)
        )
    )


def denoise_region(denoiser: ArrayDenoiser, array: Any, axes: str, region: Region) -> np.ndarray:
    """Return `denoiser(array, axes)[region]`, reading only `region` and its neighboring planes.

    Args:
        denoiser: The model and its settings.
        array: Anything with a `shape` that slices to a NumPy array.
        axes: One letter per axis.
        region: Covers complete planes.
    """
    neighbor_axis, radius = denoiser.get_window(array.shape, axes)
    if neighbor_axis is None:
        return denoiser(array[region], axes)
    start, stop = region[neighbor_axis].start, region[neighbor_axis].stop
    read, read_start = list(region), max(start - radius, 0)
    read[neighbor_axis] = slice(read_start, stop + radius)
    return denoiser(array[tuple(read)], axes, frame_range=slice(start - read_start, stop - read_start))
