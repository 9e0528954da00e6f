"""BMP. Pillow reads only common bit fields, and writes a header without alpha or a color profile."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.common import check_blank_area
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import change_depth
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, Metadata

_FILE_HEADER = struct.Struct("<2sI4xI")
_CORE_HEADER = struct.Struct("<IHHHH")
_V5_HEADER = struct.Struct("<IiiHHIIiiI4x16s4s48sIII4x")
_INFO_HEADER_SIZE, _OS2_HEADER_SIZE = 40, 64
_UNCOMPRESSED, _RLE8, _RLE4, _BIT_FIELDS, _ALPHA_BIT_FIELDS = 0, 1, 2, 3, 6
_EMBEDDED_PROFILE, _LINKED_PROFILE, _SRGB = b"DEBM", b"KNIL", b"BGRs"
_MASKS_16, _MASKS_32 = (0x7C00, 0x3E0, 0x1F), (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_MAX_RLE_PIXELS_PER_BYTE = 128
_PERCEPTUAL_INTENT = 4
_METERS_PER_INCH = 0.0254


class _Header(NamedTuple):
    """A BITMAPV5HEADER. The fields that an earlier version lacks are zero."""

    size: int
    width: int
    height: int
    plane_count: int
    bits_per_pixel: int
    compression: int = _UNCOMPRESSED
    data_size: int = 0
    x_pixels_per_meter: int = 0
    y_pixels_per_meter: int = 0
    color_count: int = 0
    masks: bytes = b""
    color_space: bytes = _SRGB
    calibration: bytes = b""
    intent: int = _PERCEPTUAL_INTENT
    profile_offset: int = 0
    profile_size: int = 0


class Reader(ImageReader):
    """Reads palettes of 1 to 8 bits, run-length encoding, and bit fields of up to 16 bits per sample.

    Attributes:
        masks: The bit mask of each sample, or nothing for a palette.
        profile: The embedded ICC profile, or the file name of a linked one.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.data = data = path.read_bytes()
        self.header = header = _parse_header(data)
        self.data_offset = _FILE_HEADER.unpack_from(data)[2]
        self.masks: tuple[int, ...] = ()
        if header.bits_per_pixel <= 8:
            samples, bits = self._read_palette()
        else:
            self.masks = _read_masks(header, data)
            samples, bits = len(self.masks), max(8, *(mask.bit_count() for mask in self.masks))
        width, height = header.width, abs(header.height)
        self.layouts = [FrameHeader.photograph(height, width, samples, bits)]
        self.stride = (width * header.bits_per_pixel + 31) // 32 * 4
        stored_size = len(data) - self.data_offset
        if header.compression in (_RLE8, _RLE4):
            check_blank_area(width, height, stored_size * _MAX_RLE_PIXELS_PER_BYTE)
            required_size = header.data_size
        else:  # Some writers omit the padding of the last row.
            required_size = (height - 1) * self.stride + (width * header.bits_per_pixel + 7) // 8
        if stored_size < required_size:
            raise InputError(TRUNCATED)

        self.profile = b""
        if header.color_space in (_EMBEDDED_PROFILE, _LINKED_PROFILE):
            self.profile = data[_FILE_HEADER.size + header.profile_offset :][: header.profile_size]
        self.metadata = Metadata(icc=self.profile if header.color_space == _EMBEDDED_PROFILE else b"")
        if header.x_pixels_per_meter > 0 and header.y_pixels_per_meter > 0:
            resolution = header.x_pixels_per_meter, header.y_pixels_per_meter
            self.metadata.dpi = (resolution[0] * _METERS_PER_INCH, resolution[1] * _METERS_PER_INCH)
        if header.color_space == _LINKED_PROFILE or (not any(header.color_space) and any(header.calibration)):
            self.format_specific_content = ["the color space"]

    def _read_palette(self) -> tuple[int, int]:
        """Set `palette`, and return the sample count and the bit depth of its colors."""
        header, start = self.header, _FILE_HEADER.size + self.header.size
        entry_size = 3 if header.size == _CORE_HEADER.size else 4
        count = min(header.color_count or 256, 2**header.bits_per_pixel)
        if self.data_offset <= start:  # Some writers omit the palette from the offset.
            self.data_offset = start + count * entry_size
        table = self.data[start : self.data_offset]
        count = min(count, len(table) // entry_size)
        palette = np.zeros((256, 3), np.uint8)
        palette[:count] = np.frombuffer(table, np.uint8, count * entry_size).reshape(-1, entry_size)[:, 2::-1]
        self.palette = palette[:, :1] if (palette == palette[:, :1]).all() else palette
        is_bilevel = (
            header.bits_per_pixel == 1 and {*self.palette.flat} <= {0, 255} and self.palette.shape[1] == 1
        )
        return self.palette.shape[1], 1 if is_bilevel else 8

    def decode(self) -> Iterator[np.ndarray]:
        header, layout = self.header, self.layouts[0]
        if header.compression in (_RLE8, _RLE4):
            yield np.atleast_3d(imagecodecs.bmp_decode(self.data, asrgb=True))[..., : layout.samples]
            return
        size, bits = layout.height * self.stride, header.bits_per_pixel
        rows = np.frombuffer(self.data[self.data_offset : self.data_offset + size].ljust(size), np.uint8)
        rows = rows.reshape(layout.height, self.stride)[:: -1 if header.height > 0 else 1]
        if not self.masks:
            indices = rows[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)[::-1] & 2**bits - 1
            yield self.palette[indices.reshape(layout.height, -1)[:, : layout.width]]
        elif bits == 24:
            yield rows[:, : 3 * layout.width].reshape(layout.height, -1, 3)[..., ::-1]
        else:
            words, depth = rows.view(f"<u{bits // 8}")[:, : layout.width], 8 * layout.dtype.itemsize
            fields = ((words & mask) >> _get_shift(mask) for mask in self.masks)
            planes = zip(fields, self.masks, strict=True)
            yield np.dstack(
                [change_depth(plane.astype(layout.dtype), mask.bit_count(), depth) for plane, mask in planes]
            )


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write an uncompressed BMP. Samples get 8 bits, unless they come from wider bit fields.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame.
        options: Unused.
    """
    (frame,), layout, metadata = frames, source.layouts[0], source.metadata
    masks: tuple[int, ...] = ()
    palette, pixels = b"", frame.pixels[::-1]
    if layout.samples == 1:
        bits = 1 if layout.depth == 1 else 8
        rows = np.packbits(pixels[..., 0] > 127, axis=-1) if bits == 1 else pixels[..., 0]
        palette = b"".join(bytes([level] * 3 + [0]) for level in range(0, 256, 255 // (2**bits - 1)))
    elif isinstance(source, Reader) and layout.depth > 8:
        bits, masks = 32, source.masks
        words = np.zeros(pixels.shape[:2], "<u4")
        for index, mask in enumerate(masks):
            words |= change_depth(pixels[..., index], 16, mask.bit_count()).astype("<u4") << _get_shift(mask)
        rows = words.view(np.uint8)
    else:
        order = [2, 1, 0, 3][: layout.samples] if layout.rgb else [0, 0, 0, 1]
        bits, masks = 8 * len(order), _MASKS_32 if layout.alpha else ()
        rows = pixels[..., order].reshape(layout.height, -1)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))

    x_resolution, y_resolution = (round(dots / _METERS_PER_INCH) for dots in metadata.dpi or (0, 0))
    compression = _BIT_FIELDS if masks else _UNCOMPRESSED
    header = _Header(
        _V5_HEADER.size,
        layout.width,
        layout.height,
        1,
        bits,
        compression,
        rows.size,
        x_resolution,
        y_resolution,
    )
    header = header._replace(color_count=len(palette) // 4, masks=struct.pack(f"<{len(masks)}I", *masks))
    profile = metadata.icc
    if isinstance(source, Reader) and (source.profile or any(source.header.calibration)):
        profile, original = source.profile, source.header
        header = header._replace(
            color_space=original.color_space,
            calibration=original.calibration,
            intent=original.intent or header.intent,
        )
    elif profile:
        header = header._replace(color_space=_EMBEDDED_PROFILE)
    elif not masks:
        header = header._replace(size=_INFO_HEADER_SIZE)
    if profile:
        header = header._replace(
            profile_offset=header.size + len(palette) + rows.size, profile_size=len(profile)
        )
    if metadata.xmp:
        source.add_note("dropped the XMP")
    data_offset = _FILE_HEADER.size + header.size + len(palette)
    file.write(_FILE_HEADER.pack(b"BM", data_offset + rows.size + len(profile), data_offset))
    file.writelines([_V5_HEADER.pack(*header)[: header.size], palette, rows.tobytes(), profile])


def _parse_header(data: bytes) -> _Header:
    size = int.from_bytes(data[_FILE_HEADER.size :][:4], "little")
    fields = data[_FILE_HEADER.size : _FILE_HEADER.size + size]
    if len(fields) < size:
        raise InputError(TRUNCATED)
    if size == _CORE_HEADER.size:
        header = _Header(*_CORE_HEADER.unpack(fields))
    else:  # OS/2 gives the fields after the first 40 bytes other meanings.
        fields = fields[:_INFO_HEADER_SIZE] if size == _OS2_HEADER_SIZE else fields
        header = _Header(*_V5_HEADER.unpack(fields.ljust(_V5_HEADER.size, b"\0")))
    depths = {_UNCOMPRESSED: (1, 2, 4, 8, 16, 24, 32), _RLE8: (8,), _RLE4: (4,)}
    depths |= {_BIT_FIELDS: (16, 24, 32), _ALPHA_BIT_FIELDS: (16, 32)}
    if header.bits_per_pixel not in depths.get(header.compression, ()):
        raise InputError(
            f"BMP compression {header.compression} at {header.bits_per_pixel} bits is not supported"
        )
    return header


def _read_masks(header: _Header, data: bytes) -> tuple[int, ...]:
    """Return the red, green and blue masks, and the alpha mask if there is one."""
    if header.compression == _UNCOMPRESSED or header.bits_per_pixel == 24:
        return _MASKS_16 if header.bits_per_pixel == 16 else _MASKS_32[:3]
    # The masks follow a 40-byte header, and lie at the same offset within a longer one.
    count = 4 if header.compression == _ALPHA_BIT_FIELDS or header.size >= _INFO_HEADER_SIZE + 16 else 3
    masks = struct.unpack_from(f"<{count}I", data, _FILE_HEADER.size + _INFO_HEADER_SIZE)
    masks = (masks if any(masks[3:]) else masks[:3]) if any(masks) else _MASKS_32
    for mask in masks:
        is_contiguous = mask >> _get_shift(mask) == 2 ** mask.bit_count() - 1
        if not is_contiguous or mask.bit_count() > 16 or mask >> header.bits_per_pixel:
            raise InputError(f"the BMP bit mask {mask:#x} is not a run of up to 16 bits within the pixel")
    return masks


def _get_shift(mask: int) -> int:
    """Return the index of the lowest set bit of `mask`, or 0."""
    return max((mask & -mask).bit_length() - 1, 0)
