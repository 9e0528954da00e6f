"""Windows of consecutive frames of a user's stacks, for networks that take several frames."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage.measure import block_reduce

from tfwave.data.image_loading import SamplePaths, create_normalizer, read_planes
from tfwave.data.patch_sampler import PatchSampler
from tfwave.errors import InputError
from tfwave.images import FramePosition, ReadOptions, open_image, read_frames, to_float32

MIN_FRAME_COUNT = 9
MIN_FRAME_CORRELATION = 0.5


def is_correlated_stack(path: Path) -> bool:
    """Return True if `path` has at least 9 frames along T or Z, and adjacent ones show the same scene.

    Raises:
        InputError: If the file is unreadable.
    """
    with open_image(path) as reader:
        lengths = list(map(_get_sequence_length, reader.positions))
    if min(lengths) < MIN_FRAME_COUNT:
        return False
    # Skip some frames: a depth stack often starts outside the specimen.
    start = min((lengths[0] - MIN_FRAME_COUNT) // 2, 100)
    frames = islice(read_frames(path, ReadOptions(neighbors="auto")), start, start + MIN_FRAME_COUNT)
    # Binning removes most of the noise, which would otherwise hide the correlation.
    binned = [_bin_pixels(frame.pixels) for frame in frames]
    with np.errstate(all="ignore"):  # A constant frame has no correlation, and gives NaN.
        correlations = [np.corrcoef(*pair)[0, 1] for pair in pairwise(binned)]
    return bool(np.median(np.nan_to_num(correlations)) > MIN_FRAME_CORRELATION)


def _get_sequence_length(position: FramePosition | None) -> int:
    return 1 if position is None or (axis := position.find_neighbor_axis()) is None else position.shape[axis]


def _bin_pixels(pixels: np.ndarray) -> np.ndarray:
    size = min(8, *pixels.shape[:2])
    height, width = (length // size * size for length in pixels.shape[:2])
    binned = block_reduce(pixels[:height, :width].astype(float), (size, size, 1), np.mean)
    return np.ravel(np.nan_to_num(binned - np.nanmedian(binned, (0, 1)), posinf=0, neginf=0))


class FrameWindowSampler(PatchSampler):
    """Samples the same patch of consecutive gray frames, as channels. Windows are mirrored at a stack's ends.

    All frames of a sequence are normalized by the statistics of its middle frame.

    Args:
        samples: Noisy stacks, or pairs of stacks. Each channel and position is a separate sequence.
        patch_size: The height and width of a patch.
        window_size: The odd number of frames in a window.
        cache: The temporary file's directory. Defaults to the system's.
        conditioned: Whether to normalize for a conditioned network.

    Raises:
        InputError: If a file is unreadable or has no T or Z axis.
        PatchTooLargeError: If every frame is smaller than `patch_size`.
    """

    def __init__(
        self,
        samples: Sequence[SamplePaths],
        patch_size: int,
        window_size: int,
        cache: str | Path | None = None,
        conditioned: bool = False,
    ) -> None:
        self._sequence_keys: dict[SamplePaths, list[Hashable]] = {sample: [] for sample in samples}
        super().__init__(samples, patch_size, 1, cache=cache)
        self.channels, self.dtype = window_size, np.dtype(np.float32)
        sequences, keys = defaultdict(list), self._sequence_keys
        for index, key in enumerate((sample, key) for sample in samples for key in keys[sample]):
            sequences[key].append(index)
        self._windows: dict[int, np.ndarray] = {}
        self._normalizers: dict[int, Callable[[np.ndarray], np.ndarray]] = {}
        for indices in sequences.values():
            middle = self.images[indices[len(indices) // 2]]
            normalizer = to_float32 if middle.dtype == np.uint8 else create_normalizer(middle, conditioned)
            windows = sliding_window_view(np.pad(indices, window_size // 2, "reflect"), window_size)
            self._windows |= zip(indices, windows, strict=True)
            self._normalizers |= dict.fromkeys(indices, normalizer)

    def _load_images(self, sample: SamplePaths) -> Iterator[np.ndarray]:
        for key, image in read_planes(sample, gray=True):
            if key is None:
                raise InputError(f"{sample[0]} has no T or Z axis, but the model takes consecutive frames")
            if min(image.shape[:2]) >= self.patch_size:
                self._sequence_keys[sample].append(key)
                yield image

    def _crop_image(self, index: int, region: tuple[slice, slice]) -> np.ndarray:
        normalizer = self._normalizers[index]
        frames = [normalizer(self.images[frame_index][region]) for frame_index in self._windows[index]]
        return np.ascontiguousarray(np.concatenate(frames, -1))
