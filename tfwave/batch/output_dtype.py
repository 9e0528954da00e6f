"""Choosing the dtype of an output, so that rounding to integers does not undo the denoising."""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from tfwave.images.frame import Frame
from tfwave.images.reader import ImageReader, RandomAccessReader
from tfwave.safeguards.stacks import WINDOW_RADIUS

if TYPE_CHECKING:
    from tfwave.inference import Denoiser

MAX_ROUNDING_LOSS = 1.0  # In dB.
_MAX_SAMPLE_SERIES = 8


def read_samples(
    source: ImageReader, frames: Iterator[Frame], neighbors: str
) -> tuple[Iterable[Sequence[Frame]], Iterator[Frame]]:
    """Select the frames from which the rounding loss of a file is estimated.

    Args:
        source: The open file.
        frames: The stream of the frames to denoise.
        neighbors: The denoiser's setting.

    Returns:
        The samples for `promote_dtype`, and a stream that replaces `frames`.
    """
    if isinstance(source, RandomAccessReader) and len(source.layouts) > 1:
        windows = _select_windows(source, neighbors)
        return ([source.read_frame(index) for index in window] for window in windows), frames
    buffer = deque(itertools.islice(frames, 1))

    def replay_frames() -> Iterator[Frame]:  # Unlike `itertools.chain`, this releases the first frame.
        while buffer:
            yield buffer.popleft()
        yield from frames

    return [list(buffer)], replay_frames()


def _select_windows(source: ImageReader, neighbors: str) -> Iterator[list[int]]:
    """Yield the indices of the central frame and its neighbors, for each channel of the first few series."""
    channels: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    series: set[int] = set()
    for index, position in enumerate(source.positions):
        if position and (position.series in series or len(series) < _MAX_SAMPLE_SERIES):
            series.add(position.series)
            channel = position.indices[position.axes.index("C")] if "C" in position.axes else 0
            axis = position.find_neighbor_axis(neighbors)
            sequence_key = index if axis is None else position.get_sequence_key(axis)
            channels[position.series, channel][sequence_key].append(index)
    if not channels:
        yield from ([index] for index in range(min(len(source.layouts), _MAX_SAMPLE_SERIES)))
    for sequences in channels.values():
        sequence = list(sequences.values())[len(sequences) // 2]
        center = len(sequence) // 2
        yield sequence[max(center - WINDOW_RADIUS, 0) : center + WINDOW_RADIUS + 1]


def promote_dtype(
    denoiser: Denoiser, samples: Iterable[Sequence[Frame]], dtype_specific_content: str = ""
) -> tuple[Denoiser, list[str]]:
    """Switch to float32 output if rounding would cost any sample more than `MAX_ROUNDING_LOSS`.

    Args:
        denoiser: A denoiser that keeps the input's dtype.
        samples: Each is one frame of the input, with any neighbors.
        dtype_specific_content: As in `ImageReader`. If there is any, the dtype is kept.

    Returns:
        The denoiser to use, and a note for the result line if the loss exceeds the limit.
    """
    for frames in samples:
        if (loss := denoiser.estimate_rounding_loss(frames)) > MAX_ROUNDING_LOSS:
            dtype = frames[0].pixels.dtype.name
            if dtype_specific_content:
                remedy = f"--dtype float32 would gain {loss:.1f} dB"
                return denoiser, [f"kept {dtype} to preserve {dtype_specific_content}; {remedy}"]
            cause = f"rounding to {dtype} would cost {loss:.1f} dB"
            return denoiser.replace(dtype="float32"), [
                f"wrote float32, since {cause}; --dtype same keeps {dtype}"
            ]
    return denoiser, []
