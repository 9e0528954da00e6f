"""Writing an image in its own format or another, without losing depth, frames, alpha or color space."""

import copy
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from tfwave.images.color import create_icc_profile
from tfwave.images.formats import Format
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.ordering import restore_file_order
from tfwave.images.pixels import orient
from tfwave.images.reader import FileError, FrameHeader, ImageReader, wrap_file_errors


def convert_reader(source: ImageReader, target: Format) -> ImageReader:
    """Prepare a file to be written in a format.

    Args:
        source: The open file. Metadata that `target` cannot hold is named in its `notes`.
        target: The output format.

    Returns:
        A reader of the frames as `target` will hold them.

    Raises:
        FileError: If the conversion would lose pixel data or its meaning.
    """
    with wrap_file_errors(source.path):
        if isinstance(source, target.codec.Reader):
            source.keep_format()
            return source
        if not target.converts:
            raise FileError(source.path, f"other formats cannot be converted to {target.name}; choose TIFF")
        if source.is_camera_raw:
            return source
        if loss := _find_loss(source, target):
            raise _create_loss_error(source, target, loss)
        return _ConvertedReader(source, target)


def write_frames(
    file: BinaryIO,
    name: str,
    source: ImageReader,
    target: Format,
    frames: Iterator[Frame],
    options: WriteOptions | None = None,
) -> None:
    """Write an image file.

    Args:
        file: An empty file, open for reading and writing.
        name: The file name that it will have.
        source: The result of `convert_reader`, which provides the metadata and collects the notes.
        target: The output format.
        frames: A replacement for each frame of `source.frames()`, in that order.
        options: Encoder settings.

    Raises:
        FileError: If `target` cannot store `options.dtype`.
    """
    options = options or WriteOptions()
    # Headers hold only printable ASCII, and a model's path may have any characters.
    provenance = re.sub(
        "[^ -~]", lambda match: match[0].encode("unicode_escape").decode(), options.provenance
    )
    options = replace(options, name=name, provenance=provenance)
    if source.frame_order:
        frames = restore_file_order(frames, source.frame_order, options.temporary_directory)
    if source.is_camera_raw and not isinstance(source, target.codec.Reader):
        source = convert_reader(source.develop(frames, 16 if (target.depth or 16) == 16 else 8), target)
        frames = source.frames()
    elif options.dtype is not None and not all(
        options.keeps_dtype(layout.dtype) for layout in source.layouts
    ):
        if not supports_dtype(target, dtype := np.dtype(options.dtype)):
            raise FileError(source.path, f"{target.name} cannot store {dtype}; choose TIFF")
        source = copy.copy(source)
        source.layouts = [replace(layout, dtype=dtype, bits=None) for layout in source.layouts]
    target.codec.write(file, source, frames, options)


def supports_dtype(target: Format, dtype: np.dtype) -> bool:
    """Return whether `target` can store every value of `dtype`."""
    dtype = np.dtype(dtype)
    return target.depth is None or (dtype.kind == "u" and 8 * dtype.itemsize <= target.depth)


class _ConvertedReader(ImageReader):
    """Rotates the frames of a source, or removes their opaque alpha, if the target requires it."""

    def __init__(self, source: ImageReader, target: Format) -> None:
        super().__init__(source.path)
        self.source, self.target = source, target
        self.notes, self.positions, self.frame_order = source.notes, source.positions, source.frame_order
        # Animation readers fill in `durations` while they decode, so the copy shares that list.
        self.metadata = metadata = copy.copy(source.metadata)
        self.orientation = 1 if target.exif else metadata.orientation
        self.layouts = [self._convert_layout(layout) for layout in source.layouts]
        for content in source.format_specific_content:
            self.add_note(f"dropped {content}")
        if metadata.exif and not target.exif:
            metadata.exif = b""
            self.add_note("dropped the EXIF")
        if metadata.cicp and not metadata.icc and not target.cicp:
            profile = create_icc_profile(metadata.cicp, self.layouts[0].rgb)
            if profile is None:
                primaries, transfer = metadata.cicp
                loss = f"color space (H.273 primaries {primaries}, transfer {transfer})"
                raise FileError(
                    source.path, f"{target.name} would lose its {loss}; keep its format or choose PNG"
                )
            metadata.icc = profile

    def _convert_layout(self, layout: FrameHeader) -> FrameHeader:
        if self.orientation >= 5:
            layout = replace(layout, height=layout.width, width=layout.height)
        if self.target.alpha:
            return layout
        return replace(layout, samples=layout.samples - len(layout.alpha), alpha=())

    def decode(self) -> Iterator[np.ndarray]:
        for frame in self.source.frames():
            pixels = orient(frame.pixels, self.orientation)
            if frame.alpha and not self.target.alpha:
                opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
                if (pixels[..., frame.alpha] != opaque).any():
                    raise _create_loss_error(self.source, self.target, "alpha")
                pixels = np.delete(pixels, frame.alpha, axis=-1)
            yield pixels


def _find_loss(source: ImageReader, target: Format) -> str:
    """Return what converting `source` to `target` would lose, or ""."""
    if loss := _find_native_only_content(source):
        return loss
    if len(source.layouts) > 1:
        is_animation = target.frames == "animation" and source.metadata.durations
        if not (is_animation or target.frames == "pages"):
            return f"{len(source.layouts)} frames"
    for layout in dict.fromkeys(source.layouts):
        if max(layout.height, layout.width) > target.max_size:
            return f"size, which is over {target.max_size} pixels a side"
        if layout.cmyk and target.name != "TIFF" and (target.name, layout.samples) != ("JPEG", 4):
            return "CMYK inks"
        if target.depth is None:
            continue
        if layout.dtype.kind != "u" or layout.depth > target.depth:
            return f"depth ({f'{layout.bits} bits' if layout.bits else layout.dtype})"
        colors = layout.samples - len(layout.alpha)
        if not layout.cmyk and (colors != (3 if layout.rgb else 1) or layout.alpha not in ((), (colors,))):
            return f"{layout.samples} separate channels"
        if target.name == "GIF" and layout.samples > 1:
            return "depth (GIF has 256 colors and no partial alpha)"
    return ""


def _find_native_only_content(source: ImageReader) -> str:
    for layout in dict.fromkeys(source.layouts):
        if layout.mosaic:
            return "color filter array pattern"
        if layout.premultiplied:
            return "premultiplied alpha"
        if layout.nodata is not None:
            return "nodata value"
    return source.native_only_content


def _create_loss_error(source: ImageReader, target: Format, loss: str) -> FileError:
    advice = "keep its format" if _find_native_only_content(source) else "keep its format or choose TIFF"
    return FileError(source.path, f"{target.name} would lose its {loss}; {advice}")
