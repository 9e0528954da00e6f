"""Directories of clean images, or of noisy and clean pairs, as evaluation samples."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfwave.errors import InputError
from tfwave.images import Frame, find_originals, find_pairs, open_image, to_float32, to_gray
from tfwave.images.pixels import orient
from tfwave.metrics.structure import WINDOW_SIZE

# Allowed distance of float pixels from 0..1: resampling overshoots slightly, and noise much more.
_CLEAN_TOLERANCE, _NOISY_TOLERANCE = 0.25, 4


@dataclass(frozen=True)
class Sample:
    """A gray or RGB reference (height x width x channels, 0..1) and, for a pair, its noisy image."""

    name: str
    clean: np.ndarray
    noisy: np.ndarray | None = None


class Dataset:
    """The samples of a directory, read one file at a time. Construction validates every file.

    Each frame of a stack is a sample, and so is each channel of a non-RGB image. Alpha is ignored.

    Args:
        directory: Clean images, or pairs in a layout that `tfwave.images.find_pairs` detects.
        clean_directory: The references, if `directory` contains the noisy images.
        gray: Whether to convert RGB images to gray.

    Raises:
        InputError: If the directory is empty, or a file is unreadable, unpaired or cannot be scored.
    """

    def __init__(
        self, directory: str | Path, clean_directory: str | Path | None = None, *, gray: bool = False
    ):
        self.directory, self.gray = Path(directory), gray
        self.name = Path(os.path.abspath(directory)).name  # noqa: PTH100  (resolve() would follow a symlink)
        images = find_originals(directory)
        if not images:
            raise InputError(f"{directory} contains no images to score")
        pairs = find_pairs(directory, clean_directory)
        self.paired = bool(pairs)
        self.files: list[tuple[Path | None, Path]] = [*pairs] or [(None, path) for path in images]
        self.shapes = [sample.clean.shape for sample in self]
        self.channels = max(shape[-1] for shape in self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Sample]:
        for noisy_path, clean_path in self.files:
            name = (noisy_path or clean_path).relative_to(self.directory).as_posix()
            references = self._read_planes(clean_path, _CLEAN_TOLERANCE)
            if noisy_path is None:
                yield from (Sample(name + suffix, clean) for suffix, clean in references)
                continue
            for reference, noisy_plane in itertools.zip_longest(
                references, self._read_planes(noisy_path, _NOISY_TOLERANCE)
            ):
                if reference is None or noisy_plane is None:
                    raise InputError(f"{noisy_path} and {clean_path} differ in their frames or channels")
                (suffix, clean), (_, noisy) = reference, noisy_plane
                if noisy.shape != clean.shape:
                    raise InputError(
                        f"{noisy_path} is {_format_size(noisy)} but {clean_path} is {_format_size(clean)}"
                    )
                yield Sample(name + suffix, clean, noisy)

    def _read_planes(self, path: Path, tolerance: float) -> Iterator[tuple[str, np.ndarray]]:
        """Yield a sample name suffix and the pixels for each plane of `path`."""
        for index, frame in enumerate(_read_oriented_frames(path)):
            for plane in frame.planes():
                stored = frame.pixels[..., plane]
                pixels = to_float32(to_gray(stored) if self.gray else stored)
                if min(pixels.shape[:2]) < WINDOW_SIZE:
                    raise InputError(
                        f"{path} is {_format_size(pixels)}, but SSIM needs {WINDOW_SIZE} x {WINDOW_SIZE}"
                    )
                if stored.dtype.kind == "f":
                    _check_range(path, pixels, tolerance)
                suffix = f" frame {index + 1}" if index else ""
                yield suffix + (f" channel {plane.start + 1}" if plane.start else ""), pixels


def _read_oriented_frames(path: Path) -> Iterator[Frame]:
    """Yield frames with the EXIF orientation applied, which may differ between the files of a pair."""
    with open_image(path) as reader:
        for frame in reader.frames():
            yield replace(
                frame, pixels=np.ascontiguousarray(orient(frame.pixels, reader.metadata.orientation))
            )


def _check_range(path: Path, pixels: np.ndarray, tolerance: float) -> None:
    if not np.isfinite(pixels).all():
        raise InputError(f"{path} contains NaN or infinite pixels, which cannot be scored")
    if pixels.min() < -tolerance or pixels.max() > 1 + tolerance:
        raise InputError(
            f"{path} contains floats from {pixels.min():g} to {pixels.max():g}, but scores need white at 1: "
            "scale it to 0..1"
        )


def _format_size(pixels: np.ndarray) -> str:
    height, width, channels = pixels.shape
    return f"{width} x {height} {'RGB' if channels == 3 else 'gray'}"
