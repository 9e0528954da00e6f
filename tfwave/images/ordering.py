"""Relabeling the axes of a stack, and reading it in an order that keeps few frames in memory."""

import tempfile
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfwave.errors import InputError
from tfwave.images.frame import Frame, FramePosition

# Interleaved sequences are read in file order while one frame of each fits in this size.
MAX_INTERLEAVED_BYTES = 2**25


def relabel_position(position: FramePosition, outer_axes: str) -> FramePosition | None:
    """Return `position` with new axis letters, or None if their number does not match.

    Args:
        position: The position according to the file.
        outer_axes: One letter for each of its axes, with or without those of length 1.
    """
    if len(outer_axes) == len(position.shape):
        return replace(position, axes=outer_axes)
    kept = [axis for axis, length in enumerate(position.shape) if length > 1]
    if len(outer_axes) != len(kept):
        return None
    indices, shape = (tuple(values[axis] for axis in kept) for values in (position.indices, position.shape))
    return FramePosition(position.series, outer_axes, indices, shape)


def order_by_sequence(
    positions: list[FramePosition | None], sizes: list[int], neighbors: str
) -> list[int] | None:
    """Return the frame indices with each sequence of neighbors contiguous, or None if file order suffices.

    Args:
        positions: The position of each frame.
        sizes: The bytes of each frame.
        neighbors: As in `FramePosition.find_neighbor_axis`.
    """
    sequences: dict[Hashable, list[int]] = {}
    for index, position in enumerate(positions):
        axis = position.find_neighbor_axis(neighbors) if position else None
        key = position.get_sequence_key(axis) if position and axis is not None else index
        sequences.setdefault(key, []).append(index)
    interleaved = [indices for indices in sequences.values() if indices[-1] - indices[0] >= len(indices)]
    if sum(sizes[indices[0]] for indices in interleaved) <= MAX_INTERLEAVED_BYTES:
        return None
    return [index for indices in sequences.values() for index in indices]


def restore_file_order(frames: Iterator[Frame], order: list[int], directory: Path | None) -> Iterator[Frame]:
    """Yield `frames`, whose indices are `order`, by increasing index, through a temporary file.

    Raises:
        InputError: If the temporary file cannot be read back.
    """
    with tempfile.TemporaryFile(dir=directory) as file:
        stored: dict[int, tuple[int, Frame]] = {}
        for index, frame in zip(order, frames, strict=True):
            # A broadcast scalar records the shape and dtype without holding the pixels.
            placeholder = np.broadcast_to(np.zeros((), frame.pixels.dtype), frame.pixels.shape)
            stored[index] = file.tell(), replace(frame, pixels=placeholder)
            file.write(np.ascontiguousarray(frame.pixels).data)
        for index in range(len(order)):
            offset, frame = stored.pop(index)
            pixels = np.empty(frame.pixels.shape, frame.pixels.dtype)
            file.seek(offset)
            if file.readinto(pixels.data) != pixels.nbytes:
                raise InputError("the temporary file is truncated")
            yield replace(frame, pixels=pixels)
