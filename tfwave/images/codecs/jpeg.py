"""JPEG and MPO. libjpeg-turbo encodes the pixels; this module copies the metadata and the trailing data."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.common import C2PA_NOTE, TRAILER, check_blank_area
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import as_c_contiguous, change_depth
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, Metadata

Segment = tuple[int, bytes]

_DEFAULT_QUALITY = 98
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_START_OF_IMAGE, _END_OF_IMAGE, _COMMENT = b"\xff\xd8", 0xD9, 0xFE
_APP0, _APP1, _APP2, _APP11, _APP14 = 0xE0, 0xE1, 0xE2, 0xEB, 0xEE
_START_OF_SCAN = 0xDA
_FRAME_HEADERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_LOSSLESS, _FIRST_ARITHMETIC = 0xC3, 0xC9
_JFIF, _EXIF, _ICC, _MPF = b"JFIF\0", b"Exif\0\0", b"ICC_PROFILE\0", b"MPF\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_SEGMENT_NAMES = {
    b"Photoshop 3.0\0": "the IPTC data",
    b"http://ns.adobe.com/xmp/extension/\0": "the extended XMP",
}
_EMBEDDED_IMAGES = "the embedded gain map, depth map or other image"
_MAX_SEGMENT_SIZE = 65533
# Each scan costs a pass over the image, however short it is. Encoders write about ten.
_MAX_SCAN_COUNT = 500
# Huffman coding spends at least one bit on each 8 x 8 block.
_MAX_PIXELS_PER_BYTE = 8 * 64
# The classes of MPF image types: large thumbnails, then multi-frame views and primary images.
_PREVIEW_CLASS, _VIEW_CLASSES = 1, (2, 3)
_AUXILIARY_IMAGE_PATTERN = re.compile(rb"hdrgm:|HDRGainMap|apdi:Auxiliary|urn:iso:std:iso:ts:21496")


@dataclass
class _Stream:
    """One JPEG stream within a file."""

    start: int
    end: int
    layout: FrameHeader
    lossless: bool
    segments: list[Segment]

    def find_payloads(self, prefix: bytes) -> list[bytes]:
        """Return what follows `prefix` in each segment that starts with it."""
        return [body[len(prefix) :] for _, body in self.segments if body.startswith(prefix)]


class Reader(ImageReader):
    """Reads the primary image and its other views. Previews, gain maps and depth maps are not frames.

    Attributes:
        streams: The JPEG stream of each frame.
        entries: The type, size and file offset of each image in the Multi-Picture Format (MPF) index.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.data = path.read_bytes()
        primary = _parse_stream(self.data, 0)
        self.streams = [primary]
        self.entries: list[tuple[int, int, int]] = []
        for index in primary.find_payloads(_MPF)[:1]:
            origin = self.data.index(_MPF + index) + len(_MPF)
            self.entries = [
                (image_type, size, offset and origin + offset)
                for _, (image_type, size, offset) in _parse_mpf_entries(index)
            ]
        # Editors often keep the index and drop the images that it lists.
        if not all(self.data.startswith(_START_OF_IMAGE, start) for _, _, start in self.entries):
            self.entries = []
        names, end, parsed_end = [], primary.end, primary.end
        for image_type, size, start in sorted(self.entries, key=lambda entry: entry[2]):
            type_class, end = (image_type >> 16) & 0xFF, max(end, start + size)
            if start < parsed_end or type_class == _PREVIEW_CLASS:
                continue
            if type_class in _VIEW_CLASSES:
                stream = _parse_stream(self.data, start)
                parsed_end = stream.end
                is_auxiliary = any(_AUXILIARY_IMAGE_PATTERN.search(body) for _, body in stream.segments)
                if not is_auxiliary and stream.layout.samples == primary.layout.samples:
                    self.streams.append(stream)
                    continue
            names.append(_EMBEDDED_IMAGES)
        if (trailer := self.data[end:]).strip(b"\0\xff"):
            names.append("the motion-photo video" if b"ftyp" in trailer else TRAILER)
        for stream in self.streams:
            if manifest := _find_manifest(stream.segments):
                stream.segments = [segment for segment in stream.segments if segment not in manifest]
                self.add_note(C2PA_NOTE)
        for marker, body in primary.segments:
            if marker == _COMMENT:
                names.append("the comments")
            elif marker != _APP14 and not body.startswith((_JFIF, _EXIF, _ICC, _MPF, _XMP)):
                known = (name for prefix, name in _SEGMENT_NAMES.items() if body.startswith(prefix))
                names.append(next(known, f"the APP{marker - _APP0} segment"))
        self.format_specific_content = list(dict.fromkeys(names))
        self.layouts = [stream.layout for stream in self.streams]

    def keep_format(self) -> None:
        if _EMBEDDED_IMAGES in self.format_specific_content:
            self.add_note(f"copied {_EMBEDDED_IMAGES} unchanged")

    @cached_property
    def metadata(self) -> Metadata:
        primary = self.streams[0]
        icc = b"".join(part[2:] for part in sorted(primary.find_payloads(_ICC)))
        metadata = Metadata(
            icc, b"".join(primary.find_payloads(_EXIF)), b"".join(primary.find_payloads(_XMP)[:1])
        )
        for header in primary.find_payloads(_JFIF):
            unit, x_density, y_density = struct.unpack_from(">BHH", header.ljust(7, b"\0"), 2)
            if scale := {1: 1, 2: 2.54}.get(unit):
                metadata.dpi = (x_density * scale, y_density * scale)
        return metadata

    def decode(self) -> Iterator[np.ndarray]:
        for stream in self.streams:
            layout, encoded = stream.layout, self.data[stream.start : stream.end]
            pixels = imagecodecs.jpeg8_decode(encoded, outcolorspace="CMYK" if layout.cmyk else None)
            pixels = change_depth(pixels, layout.depth, 8 * layout.dtype.itemsize)
            yield ~pixels if layout.cmyk else pixels  # JPEG stores inks inverted.


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a JPEG. From a JPEG, the segments, embedded images and trailing data are copied.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: `quality` replaces the default, which is lossless for a lossless JPEG.

    Raises:
        InputError: If the EXIF or XMP of another format exceeds one segment.
    """
    quality = options.quality
    if not isinstance(source, Reader):
        segments = list(_create_segments(source.metadata))
        file.writelines(
            _encode_frame(frame, source.layouts[0], segments, quality or _DEFAULT_QUALITY) for frame in frames
        )
        return

    parts, size_changes, copied_end = [], {}, 0
    for stream, frame in zip(source.streams, frames, strict=True):
        # The Adobe segment states the color transform, so the encoder writes its own.
        segments = [
            (marker, body)
            for marker, body in stream.segments
            if not (marker == _APP14 and body.startswith(b"Adobe"))
            and (source.entries or marker != _APP2 or not body.startswith(_MPF))
        ]
        encoded = _encode_frame(
            frame, stream.layout, segments, quality or (None if stream.lossless else _DEFAULT_QUALITY)
        )
        parts += [source.data[copied_end : stream.start], encoded]
        size_changes[stream.start] = len(encoded) - (stream.end - stream.start)
        copied_end = stream.end
    data = bytearray().join([*parts, source.data[copied_end:]])

    if source.entries:
        index = source.streams[0].find_payloads(_MPF)[0]
        origin = data.index(_MPF + index) + len(_MPF)
        for (position, _), (image_type, size, start) in zip(
            _parse_mpf_entries(index), source.entries, strict=True
        ):
            new_start = start + sum(
                change for changed_start, change in size_changes.items() if changed_start < start
            )
            entry = (image_type, size + size_changes.get(start, 0), start and new_start - origin)
            struct.pack_into(_get_byte_order(index) + "III", data, origin + position, *entry)
    file.write(data)


def _parse_stream(data: bytes, start: int) -> _Stream:
    """Parse the stream at `start` up to its EOI marker. libjpeg would silently pad a truncated one."""
    position, segments, coding, layout = start, [], 0, None
    scan_count = header_size = 0
    while match := _MARKER.search(data, position):
        marker, position = match[0][1], match.end()
        if marker == _END_OF_IMAGE:
            if layout is None:
                raise InputError("the JPEG has no frame header")
            max_pixels = (position - start - header_size) * _MAX_PIXELS_PER_BYTE
            if coding < _FIRST_ARITHMETIC and max_pixels < layout.height * layout.width:
                break
            check_blank_area(layout.width, layout.height, max_pixels)
            return _Stream(start, position, layout, coding == _LOSSLESS, segments)
        length = int.from_bytes(data[position : position + 2])
        body, position = data[position + 2 : position + length], position + length
        header_size, scan_count = header_size + length, scan_count + (marker == _START_OF_SCAN)
        if scan_count > _MAX_SCAN_COUNT:
            raise InputError(f"the JPEG has more than {_MAX_SCAN_COUNT} scans")
        # The decoder allocates for the first frame header, so a later one must not replace it.
        if marker in _FRAME_HEADERS and len(body) >= 6 and layout is None:
            coding, (bits, height, width, samples) = marker, struct.unpack_from(">BHHB", body)
            cmyk = FrameHeader(height, width, 4, np.dtype(np.uint8), cmyk=True) if samples == 4 else None
            layout = cmyk or FrameHeader.photograph(height, width, samples, bits)
        elif marker >= _APP0:
            segments.append((marker, body))
    raise InputError(TRUNCATED)


def _find_manifest(segments: list[Segment]) -> set[Segment]:
    """Return the segments of a C2PA manifest: JUMBF boxes in APP11, which share a box instance number."""
    boxes = [(marker, body) for marker, body in segments if marker == _APP11 and body.startswith(b"JP")]
    instances = {body[2:4] for _, body in boxes if b"jumdc2pa" in body[:40]}
    return {(marker, body) for marker, body in boxes if body[2:4] in instances}


def _get_byte_order(index: bytes) -> str:
    return "<" if index.startswith(b"II") else ">"


def _parse_mpf_entries(index: bytes) -> list[tuple[int, tuple[int, ...]]]:
    """Return the offset of each MPF entry in `index`, with its image type, size and offset (CIPA DC-007)."""
    order = _get_byte_order(index)
    try:
        (ifd_offset,) = struct.unpack_from(order + "I", index, 4)
        (count,) = struct.unpack_from(order + "H", index, ifd_offset)
        tags = struct.iter_unpack(order + "HHII", index[ifd_offset + 2 : ifd_offset + 2 + 12 * count])
        offsets = [
            offset
            for tag, _, size, start in tags
            if tag == 0xB002
            for offset in range(start, start + size, 16)[:4096]
        ]
        return [(offset, struct.unpack_from(order + "III", index, offset)) for offset in offsets]
    except struct.error:
        return []


def _encode_frame(frame: Frame, layout: FrameHeader, segments: list[Segment], quality: int | None) -> bytes:
    """Encode a frame with `segments`, losslessly if `quality` is None or the DCT lacks the precision."""
    lossless = quality is None or layout.depth > 12
    bits = layout.depth if lossless else 8 if layout.depth <= 8 else 12
    pixels = change_depth(~frame.pixels if layout.cmyk else frame.pixels, 8 * layout.dtype.itemsize, bits)
    color_space = "CMYK" if layout.cmyk else "RGB" if layout.rgb else "GRAYSCALE"
    encoded = imagecodecs.jpeg8_encode(
        as_c_contiguous(pixels),
        level=None if lossless else quality,
        colorspace=color_space,
        outcolorspace="YCbCr" if layout.rgb and not lossless else color_space,
        subsampling="444",
        lossless=lossless,
        bitspersample=bits,
    )
    header_end = 4 + int.from_bytes(encoded[4:6]) if encoded[3] == _APP0 else 2
    serialized = (bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body for marker, body in segments)
    return b"".join([_START_OF_IMAGE, *serialized, memoryview(encoded)[header_end:]])


def _create_segments(metadata: Metadata) -> Iterator[Segment]:
    density = [min(max(round(dpi), 1), 65535) for dpi in metadata.dpi or (1, 1)]
    yield _APP0, _JFIF + struct.pack(">BBBHHH", 1, 1, bool(metadata.dpi), *density, 0)
    for name, prefix, block in (("EXIF", _EXIF, metadata.exif), ("XMP", _XMP, metadata.xmp)):
        if len(prefix + block) > _MAX_SEGMENT_SIZE:
            raise InputError(f"JPEG cannot hold its {name} block, which is over 64 KB; choose PNG or TIFF")
        if block:
            yield _APP1, prefix + block
    max_part_size = _MAX_SEGMENT_SIZE - len(_ICC) - 2
    starts = range(0, len(metadata.icc), max_part_size)
    for number, start in enumerate(starts, 1):
        yield _APP2, _ICC + bytes([number, len(starts)]) + metadata.icc[start : start + max_part_size]
