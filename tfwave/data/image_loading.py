"""Discovery, decoding and normalization of training images."""

from collections.abc import Callable, Hashable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from scipy import ndimage

from tfwave.errors import InputError
from tfwave.images import (
    Frame,
    find_originals,
    find_pairs,
    is_paired_directory,
    read_frames,
    to_float32,
    to_gray,
)
from tfwave.safeguards import NUMPY, compute_finite_range, compute_statistics, normalize

# One file, or a noisy file and its clean counterpart.
SamplePaths = tuple[Path, ...]
DataKind = Literal["clean", "pairs", "noisy"]


def find_samples(
    kind: DataKind, directory: str | Path, clean_directory: str | Path | None = None
) -> list[SamplePaths]:
    """List the training samples in a directory.

    Args:
        kind: "pairs" for `(noisy, clean)` samples; otherwise each sample is one file.
        directory: The images, searched recursively. Outputs of `tfwave denoise` are excluded.
        clean_directory: The clean counterparts, if they are not in `directory`.

    Returns:
        The samples, in a deterministic order.

    Raises:
        InputError: If there are no samples, or there are pairs and `kind` is not "pairs".
    """
    if kind == "pairs":
        if pairs := find_pairs(directory, clean_directory):
            return list(pairs)
        raise InputError(
            f"{directory} contains no pairs: name the files NAME_real and NAME_mean, "
            "use the subdirectories noisy and clean, or also pass the clean directory"
        )
    if not (paths := find_originals(directory)):
        raise InputError(f"{directory} contains no images")
    if clean_directory is not None or is_paired_directory(directory):
        raise InputError(
            f"{directory} has clean counterparts, but the data kind is {kind!r}: "
            "use the kind 'pairs' (in Python, paired_patches)"
        )
    return [(path,) for path in paths]


def read_planes(sample: SamplePaths, gray: bool = False) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Decode a sample into one image for each RGB triple, other channel, or mosaic site of each frame.

    NaN, infinite and nodata pixels take the value of the nearest valid pixel.

    Args:
        sample: One file, or a noisy file and its clean counterpart.
        gray: Whether to convert color to gray.

    Yields:
        A key that is equal for consecutive images along T or Z, or else None; and a uint8 or float array of
        H x W x files x (1 or 3).

    Raises:
        InputError: If a file is unreadable, or the files differ in frame count, size or units.
    """
    names = " and ".join(map(str, sample))
    for frames in zip_longest(*map(read_frames, sample)):
        if any(frame is None for frame in frames):
            raise InputError(f"{names} differ in their number of frames")
        position, mosaic, key = frames[0].position, frames[0].mosaic, None
        if position and (axis := position.find_neighbor_axis()) is not None:
            key = position.get_sequence_key(axis)
        period = (len(mosaic.pattern), len(mosaic.pattern[0])) if mosaic else (1, 1)
        planes_by_file = [_split_frame(frame, period) for frame in frames]
        if len({tuple(plane.shape for plane in planes) for planes in planes_by_file}) > 1:
            shapes = " and ".join(" x ".join(map(str, frame.pixels.shape)) for frame in frames)
            raise InputError(f"{names} differ in size: {shapes}")
        for index, planes in enumerate(zip(*planes_by_file, strict=True)):
            image = np.stack(_match_units([to_gray(p) if gray else p for p in planes], names), 2)
            if image.dtype != np.uint8:
                if not (valid := np.isfinite(image).all((2, 3))).any():
                    continue
                image = _fill_invalid(image if image.dtype.kind == "f" else to_float32(image), valid)
            yield key and (key, index), image


def read_images(
    sample: SamplePaths, gray: bool = False, is_noisy: bool = False, conditioned: bool = False
) -> Iterator[np.ndarray]:
    """Decode a sample as `read_planes` does, and normalize each image.

    8-bit pixels are unchanged. Other dtypes are normalized to about 0..1 by their values, because a dtype's
    range says little: a 12-bit camera uses a sixteenth of uint16.

    Args:
        sample: One file, or a noisy file and its clean counterpart.
        gray: Whether to convert color to gray.
        is_noisy: Whether a single file is a network input. The first file of a pair always is.
        conditioned: Whether that network is conditioned.

    Yields:
        uint8 or float32 arrays of H x W x files x (1 or 3).

    Raises:
        InputError: If a file is unreadable, or the files differ in frame count, size or units.
    """
    for _, image in read_planes(sample, gray):
        if image.dtype == np.uint8:
            yield image
        elif is_noisy or len(sample) > 1:
            yield create_normalizer(image, conditioned)(image)
        else:
            yield _normalize_clean(image)


def create_normalizer(image: np.ndarray, conditioned: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Measure a noisy image as inference does.

    Args:
        image: Floats of H x W x files x C. The first file is measured.
        conditioned: Whether the network is conditioned.

    Returns:
        A function that maps arrays of that layout to the network's float32 input range.
    """

    def to_planar(pixels: np.ndarray) -> np.ndarray:
        return pixels.transpose(2, 3, 0, 1).astype(np.result_type(pixels, np.float32))

    noisy = to_planar(image[:, :, :1])
    with np.errstate(over="ignore"):  # Undeclared nodata values can lie at the limits of the dtype's range.
        statistics = compute_statistics(
            NUMPY, noisy, *compute_finite_range(NUMPY, noisy), conditioned=conditioned
        )
    return lambda pixels: normalize(NUMPY, to_planar(pixels), statistics).transpose(2, 3, 0, 1)


def _split_frame(frame: Frame, period: tuple[int, int]) -> list[np.ndarray]:
    """Return the planes of `frame`, split into the sites of a mosaic of `period` rows and columns."""
    pixels = frame.pixels
    if frame.nodata is not None:
        valid = (pixels != frame.nodata).all(-1)
        pixels = _fill_invalid(pixels, valid) if valid.any() else np.full(pixels.shape, np.nan)
    sites = (pixels[row :: period[0], column :: period[1]] for row, column in np.ndindex(period))
    return [site[..., plane] for site in sites for plane in frame.planes()]


def _match_units(planes: list[np.ndarray], names: str) -> list[np.ndarray]:
    """Convert a pair of different dtypes to common units. An average may be in raw counts or rescaled."""
    if len({plane.dtype for plane in planes}) == 1:
        return planes
    for noisy, clean in (planes, map(to_float32, planes)):
        first, second = (np.ma.masked_invalid(plane).mean(dtype=float) for plane in (noisy, clean))
        if abs(first - second) <= 0.1 * max(abs(first), abs(second), np.ma.masked_invalid(noisy).std()):
            return [noisy, clean]
    raise InputError(f"{names} differ in dtype and in mean value: save both in the same units")


def _fill_invalid(image: np.ndarray, valid: np.ndarray) -> np.ndarray:
    if valid.all():
        return image
    nearest = ndimage.distance_transform_edt(~valid, return_distances=False, return_indices=True)
    return image[tuple(nearest)]


def _normalize_clean(image: np.ndarray) -> np.ndarray:
    """Rescale `image` to the 0..1 that noise layers expect, unless it spans over 0.1 of that range."""
    low, high = np.float64(image.min()), np.float64(image.max())
    is_normalized = low >= 0 and high <= 1 and high - low > 0.1
    return (image if is_normalized else (image - low) / ((high - low) or 1)).astype(np.float32)


def resize_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Return an H x W x 1 x C `image` resized by `scale`. Downscaling gives finer detail and less noise."""
    if scale == 1:
        return image
    size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image[:, :, 0], -1, 0))
    resized = [np.asarray(plane.resize(size, Image.Resampling.LANCZOS)) for plane in planes]
    return np.stack(resized, -1)[:, :, None]
