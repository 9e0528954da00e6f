"""Selecting the frame that a report shows for a file, and converting it for display."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfwave.images.conversion import convert_reader
from tfwave.images.formats import detect_format, open_image
from tfwave.images.frame import Frame
from tfwave.images.options import ReadOptions
from tfwave.images.pixels import change_depth, orient
from tfwave.images.reader import ImageReader, wrap_file_errors

if TYPE_CHECKING:
    from tfwave.reports.comparison import Comparison

_PERCENTILE_SAMPLE_SIZE = 500


def get_preview_index(reader: ImageReader) -> int:
    """Return the index of the middle frame of `reader`'s first stack, whose ends are often empty."""
    return sum(1 for _ in itertools.takewhile(reader.layouts[0].__eq__, reader.layouts)) // 2


def create_preview(reader: ImageReader, before: Frame, after: Frame) -> Comparison:
    """Create the slider images for one frame.

    Args:
        reader: The file, which gives the orientation and the color model.
        before: The noisy frame.
        after: The denoised frame.

    Returns:
        Upright images. Camera raw is developed, and other data over 8 bits is contrast-stretched.
    """
    return _compare_frames(reader, _develop_frame(reader, before), _develop_frame(reader, after))


def _develop_frame(reader: ImageReader, frame: Frame) -> Frame:
    return next(reader.develop(iter([frame]), 8).frames()) if reader.is_camera_raw else frame


def _compare_frames(reader: ImageReader, before: Frame, after: Frame) -> Comparison:
    from tfwave.reports.comparison import create_comparison

    orientation, is_cmyk = reader.metadata.orientation, reader.layouts[0].cmyk
    if before.pixels.dtype == np.uint8 and after.pixels.dtype == np.uint16:
        after = replace(after, pixels=change_depth(after.pixels, 16, 8))
    noisy, denoised = (_get_display_pixels(frame, is_cmyk) for frame in (before, after))
    noisy, denoised = orient(noisy, orientation), orient(denoised, orientation)
    if noisy.dtype == np.uint8:
        return create_comparison(noisy, denoised)
    stride = max(noisy.shape[:2]) // _PERCENTILE_SAMPLE_SIZE + 1
    sample = noisy[::stride, ::stride].astype(np.float64)
    finite = sample[np.isfinite(sample)]
    levels = tuple(np.percentile(finite, [0.1, 99.9])) if finite.size else None
    return create_comparison(noisy, denoised, levels)


def create_preview_from_files(input_path: Path, output_path: Path, options: ReadOptions) -> Comparison:
    """Create the slider images for an output that an earlier run wrote.

    Args:
        input_path: The noisy file.
        output_path: The denoised file.
        options: How both files are read.

    Returns:
        The same images as `create_preview`.

    Raises:
        FileError: If either file cannot be read.
    """
    with (
        wrap_file_errors(input_path),
        open_image(input_path, options) as original,
        open_image(output_path, options) as output,
    ):
        reader = convert_reader(original, detect_format(output_path))
        output.keep_format()
        index = get_preview_index(reader)
        before, after = (next(itertools.islice(file.frames(), index, None)) for file in (reader, output))
        return _compare_frames(reader, _develop_frame(reader, before), _develop_frame(output, after))


def _get_display_pixels(frame: Frame, is_cmyk: bool) -> np.ndarray:
    pixels = frame.pixels
    if is_cmyk and pixels.dtype == np.uint8 and pixels.shape[-1] >= 4:
        return (~pixels[..., :3] * (~pixels[..., 3:4]).astype(np.uint16) // 255).astype(np.uint8)
    return pixels[..., frame.planes()[0]]
