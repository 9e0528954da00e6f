"""Finding each frame's neighbors in a stream, while holding only the frames that are still needed."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from tfwave.images.frame import Frame
from tfwave.safeguards import NUMPY
from tfwave.safeguards.stacks import WINDOW_RADIUS, compute_window_indices


class FrameWindow(NamedTuple):
    """A frame to denoise.

    Attributes:
        frame: The frame.
        window: Its five consecutive frames, with itself in the center, or nothing if it is denoised alone.
        frame_index: Its index on the neighbor axis.
    """

    frame: Frame
    window: tuple[Frame, ...] = ()
    frame_index: int = 0


class _Entry(NamedTuple):
    frame: Frame
    sequence: dict[int, Frame]
    frame_index: int
    window_indices: list[int]


def attach_neighbors(frames: Iterable[Frame], neighbors: str) -> Iterator[FrameWindow]:
    """Yield `frames` in order, each as soon as its neighbors have been read.

    Args:
        frames: Those of one sequence have increasing indices, but sequences may be interleaved or incomplete.
        neighbors: As for `FramePosition.find_neighbor_axis`.
    """
    sequences: dict[Hashable, dict[int, Frame]] = defaultdict(dict)
    pending: deque[_Entry] = deque()
    for frame in frames:
        position = frame.position
        axis = position.find_neighbor_axis(neighbors) if position and _has_gray_planes(frame) else None
        if position is None or axis is None:
            pending.append(_Entry(frame, {}, 0, []))
        else:
            key, index, length = position.get_sequence_key(axis), position.indices[axis], position.shape[axis]
            sequence = sequences[key]
            sequence[index] = frame
            pending.append(
                _Entry(frame, sequence, index, compute_window_indices(NUMPY, index, length).tolist())
            )
            if index == length - 1:  # Only the pending entries refer to it from now on.
                del sequences[key]
        while pending and _is_ready(pending[0]):
            yield _create_window(pending.popleft())
    yield from map(_create_window, pending)


def _has_gray_planes(frame: Frame) -> bool:
    return any(plane.stop - plane.start == 1 for plane in frame.planes())


def _is_ready(entry: _Entry) -> bool:
    return not entry.window_indices or max(entry.sequence) >= max(entry.window_indices)


def _create_window(entry: _Entry) -> FrameWindow:
    frame, sequence, index, window_indices = entry

    def find_neighbor(neighbor_index: int) -> Frame | None:
        # The frame on the opposite side stands in for one that the file lacks.
        candidates = (sequence.get(i) for i in (neighbor_index, 2 * index - neighbor_index))
        layout = frame.pixels.shape, frame.pixels.dtype
        return next((f for f in candidates if f and (f.pixels.shape, f.pixels.dtype) == layout), None)

    window = [neighbor for i in window_indices if (neighbor := find_neighbor(i))]
    for expired in [i for i in sequence if i <= index - WINDOW_RADIUS]:
        del sequence[expired]
    return FrameWindow(frame, tuple(window) if len(window) == len(window_indices) else (), index)
