"""Lazy denoising of Dask arrays."""

import functools
import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwave.chunked.blocks import ArrayDenoiser, fit_chunk_shape, plan_block_shape
from tfwave.errors import InputError

if TYPE_CHECKING:
    import dask.array


def is_dask_array(value: object) -> bool:
    """Return True if `value` is a Dask array, without importing Dask."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def denoise_lazily(denoiser: ArrayDenoiser, noisy: dask.array.Array, axes: str | None) -> dask.array.Array:
    """Build the task graph that denoises a Dask array. Nothing is read or computed.

    Args:
        denoiser: The model and its settings.
        noisy: The input, in any chunking.
        axes: As in `tfwave.denoise`.

    Returns:
        A Dask array equal to `denoiser(noisy.compute(), axes)`, whose chunks hold complete planes.

    Raises:
        InputError: If the shape is unknown or does not match `axes`, or the dtype is not real.
    """
    if any(math.isnan(size) for size in noisy.shape):
        raise InputError(f"the Dask array has the unknown shape {noisy.shape}; call compute_chunk_sizes()")
    if noisy.dtype.kind not in "biuf":
        raise InputError(f"pixels must be integers or real floats; got {noisy.dtype}")
    neighbor_axis, radius = denoiser.get_window(noisy.shape, axes)
    letters = (axes or "YXS"[: noisy.ndim]).upper()
    chunk_shape = fit_chunk_shape(noisy.shape, [*map(int, noisy.chunksize)], letters, noisy.itemsize)
    blocks = noisy.rechunk(plan_block_shape(noisy.shape, chunk_shape, letters, noisy.itemsize, neighbor_axis))
    dtype = denoiser.get_output_dtype(noisy.dtype)
    # With `meta`, Dask does not call the denoiser on a sample.
    options: dict[str, Any] = {"dtype": dtype, "meta": np.empty((0,) * noisy.ndim, dtype), "token": "denoise"}
    if neighbor_axis is None or blocks.numblocks[neighbor_axis] == 1:
        return blocks.map_blocks(functools.partial(denoiser, axes=letters), **options)
    from dask.array import overlap

    radius = min(radius, noisy.shape[neighbor_axis])
    lengths = overlap.ensure_minimum_chunksize(radius, blocks.chunks[neighbor_axis])
    blocks = blocks.rechunk({neighbor_axis: lengths})

    def denoise_block(block: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        start = radius if block_id[neighbor_axis] else 0
        return denoiser(block, letters, frame_range=slice(start, start + lengths[block_id[neighbor_axis]]))

    # The ends get no overlap, because the denoiser mirrors them itself.
    overlapped = overlap.overlap(blocks, {neighbor_axis: radius}, boundary="none")
    return overlapped.map_blocks(denoise_block, chunks=blocks.chunks, **options)
