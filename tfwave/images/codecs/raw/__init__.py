"""Camera raw files. LibRaw unpacks them, through the optional rawpy; the output is a DNG."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.common import check_blank_area
from tfwave.images.codecs.raw.camera_metadata import read_camera_metadata
from tfwave.images.codecs.raw.dng import develop_negative, write_dng
from tfwave.images.codecs.raw.ifd import Code, create_rational_tag, get_numbers
from tfwave.images.codecs.raw.libraw import open_raw, rawpy
from tfwave.images.codecs.raw.negative import Negative, create_negative
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.reader import FrameHeader, ImageReader, Metadata

# Entropy coding spends at least a bit on each sample, except in the run modes that a blank image uses.
_MAX_PIXELS_PER_BYTE = 32
_SRGB = (1, 13)


class Reader(ImageReader):
    """Reads the active area as one linear uint16 frame, with the black level not subtracted.

    LibRaw determines the levels while it unpacks the samples, so opening a file decodes it.
    """

    is_camera_raw = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        data = path.read_bytes()
        try:
            with open_raw(io.BytesIO(data)) as raw:
                width, height = raw.sizes.raw_width, raw.sizes.raw_height
                FrameHeader.photograph(
                    height, width, 1, 16
                )  # Checks the size limits before LibRaw allocates.
                check_blank_area(width, height, len(data) * _MAX_PIXELS_PER_BYTE)
                self.negative = negative = create_negative(raw, read_camera_metadata(data), self.add_note)
        except rawpy.LibRawFileUnsupportedError as error:
            version = ".".join(map(str, rawpy.libraw_version))
            raise InputError(f"not a camera raw file that LibRaw {version} supports") from error
        except rawpy.LibRawError as error:
            raise InputError(f"the raw file is damaged or truncated ({type(error).__name__})") from error
        height, width, sample_count = negative.samples[negative.active_area].shape
        self.layouts = [
            replace(FrameHeader.photograph(height, width, sample_count, 16), mosaic=negative.mosaic)
        ]
        orientation = get_numbers(negative.tags, Code.Orientation, 1)[0]
        exif = negative.metadata.serialize_exif(int(orientation) if orientation in range(1, 9) else 1)
        xmp = negative.tags[Code.XMP].pack(negative.metadata.byte_order) if Code.XMP in negative.tags else b""
        self.metadata = Metadata(exif=exif, xmp=xmp)

    def decode(self) -> Iterator[np.ndarray]:
        yield self.negative.samples[self.negative.active_area]

    def replace_pixels(self, frames: Iterator[Frame]) -> Negative:
        """Return the image with a new active area. Clipped and defective photosites keep their values."""
        (frame,), negative = frames, self.negative
        original, samples = negative.samples[negative.active_area], negative.samples.copy()
        is_replaced = original < negative.white_levels
        if negative.bad_pixel_value is not None:
            is_replaced &= original != negative.bad_pixel_value
        pixels = np.rint(frame.pixels) if frame.pixels.dtype.kind == "f" else frame.pixels
        pixels = pixels.clip(0, negative.white_levels)
        np.copyto(samples[negative.active_area], pixels, casting="unsafe", where=is_replaced)
        tags = dict(negative.tags)
        if not np.array_equal(samples, negative.samples):
            # 1 tells a developer to apply no noise reduction of its own by default.
            tags[Code.NoiseReductionApplied] = create_rational_tag([1])
        return replace(negative, samples=samples, tags=tags)

    def develop(self, frames: Iterator[Frame], bits: int) -> ImageReader:
        """Demosaic a replacement for the frame, and convert it to sRGB.

        Args:
            frames: One frame.
            bits: The depth of the result, 8 or 16.

        Returns:
            A reader of the developed image, which shares `notes` with this one.
        """
        if self.negative.tags.keys() & {Code.OpcodeList1, Code.OpcodeList2, Code.OpcodeList3}:
            self.add_note("developed without the DNG's opcodes, such as lens corrections")
        return _DevelopedReader(self, develop_negative(self.replace_pixels(frames), bits))


class _DevelopedReader(ImageReader):
    def __init__(self, source: Reader, pixels: np.ndarray) -> None:
        super().__init__(source.path)
        self.pixels, self.notes = pixels, source.notes
        height, width, sample_count = pixels.shape
        self.layouts = [FrameHeader.photograph(height, width, sample_count, 8 * pixels.itemsize)]
        self.metadata = replace(source.metadata, cicp=_SRGB)
        if Code.DNGPrivateData in source.negative.tags or Code.MakerNote in source.negative.metadata.exif:
            self.format_specific_content = ["the maker note"]

    def decode(self) -> Iterator[np.ndarray]:
        yield self.pixels


def write(file: BinaryIO, source: Reader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a DNG.

    Args:
        file: The output, open for reading and writing.
        source: The reader of the input.
        frames: One frame.
        options: Unused.
    """
    negative = source.replace_pixels(frames)
    if negative.mosaic and len({*"".join(negative.mosaic.pattern)}) > 3:
        source.add_note("darktable ignores the as-shot white balance of four filter colors; set it there")
    write_dng(file, negative)
