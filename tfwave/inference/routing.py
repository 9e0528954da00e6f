"""Choosing the network for each plane of a batch of frames, and arranging that network's input."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfwave.array_types import TO_CHANNELS_LAST
from tfwave.images.masking import mask_nodata
from tfwave.inference.engine import Engine
from tfwave.inference.mosaics import find_red_offset, remove_pattern, select_patterns
from tfwave.inference.neighbors import FrameWindow
from tfwave.safeguards import NUMPY, get_denoised_channels
from tfwave.safeguards.mosaics import pack_bayer
from tfwave.safeguards.stacks import align_windows
from tfwave.tiling import NetworkKind


class NetworkInput(NamedTuple):
    """One gray or RGB plane of consecutive frames, as its network reads it.

    Attributes:
        indices: The frames' indices in their batch.
        pixels: N x H x W x C, where C is a `NetworkKind`.
        red_offset: The row and column of the first red photosite, if `pixels` is a packed Bayer mosaic.
        is_flattened: Whether `pixels` is the result of `remove_pattern` on a mosaic.
    """

    indices: slice
    pixels: np.ndarray
    red_offset: tuple[int, int] | None = None
    is_flattened: bool = False


def route_plane(
    items: Sequence[FrameWindow], pixels: np.ndarray, samples: slice, engine: Engine, mosaic: str
) -> Iterator[NetworkInput]:
    """Yield the input of each run of frames that use the same network.

    Args:
        items: Frames of one layout, with their windows.
        pixels: Their N x H x W x S pixels, with NaN for nodata.
        samples: One of the frames' `planes`.
        engine: Determines which networks exist.
        mosaic: As for `select_patterns`.
    """
    pixels = pixels[..., samples]
    if pixels.shape[-1] == NetworkKind.COLOR:
        yield NetworkInput(slice(0, len(items)), pixels)
        return
    for indices, pattern in _find_runs(select_patterns(items[0].frame, pixels, mosaic)):
        red_offset = find_red_offset(pattern) if pattern else None
        if red_offset and engine.get_spec(NetworkKind.BAYER):
            yield NetworkInput(indices, pack_bayer(NUMPY, pixels[indices], red_offset), red_offset)
        elif pattern:
            with np.errstate(all="ignore"):
                flattened = remove_pattern(pixels[indices], pattern)
            yield NetworkInput(indices, flattened, is_flattened=True)
        elif items[0].window:
            yield from _route_windows(items[indices], indices.start, samples.start)
        else:
            yield NetworkInput(indices, pixels[indices])


def _route_windows(items: Sequence[FrameWindow], start: int, sample: int) -> Iterator[NetworkInput]:
    # Frames are the outer axis in memory, as in a tile.
    planes = [[mask_nodata(frame).pixels[..., sample] for frame in item.window] for item in items]
    with np.errstate(all="ignore"):
        windows, agreement = align_windows(NUMPY, np.array(planes).transpose(TO_CHANNELS_LAST))
    for run, agrees in _find_runs(agreement):
        pixels = windows[run] if agrees else get_denoised_channels(windows[run], 3)
        yield NetworkInput(slice(start + run.start, start + run.stop), pixels)


def _find_runs[T](values: Iterable[T]) -> Iterator[tuple[slice, T]]:
    """Yield the index range and the value of each run of equal `values`."""
    start = 0
    for value, run in itertools.groupby(values):
        stop = start + len(list(run))
        yield slice(start, stop), value
        start = stop
