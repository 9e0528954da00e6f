"""WebP. This module assembles animations, because libwebp merges frames and alters transparent pixels."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import WebPImagePlugin

from tfwave.errors import InputError
from tfwave.images.codecs.common import C2PA_NOTE, TRAILER, check_blank_area
from tfwave.images.codecs.pillow import PillowReader, to_image
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader

_DEFAULT_QUALITY = 100
_LOSSLESS_EFFORT = 20
_NO_BLENDING = b"\2"
_STANDARD_CHUNK_TYPES = {b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP", b"EXIF", b"XMP "}
_C2PA = b"C2PA"
_MAX_CANVAS_TO_FRAME_RATIO = 16


class Reader(PillowReader):
    """Reads a still image or the composited frames of an animation."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        end = 8 + int.from_bytes(data[4:8], "little")
        if len(data) < end:
            raise InputError(TRUNCATED)
        chunks = list(_split_chunks(data[12:end]))
        _check_canvas(chunks)
        super().__init__(path, WebPImagePlugin.WebPImageFile, data)
        self.custom_chunks = [chunk for chunk in chunks if chunk[0] not in {*_STANDARD_CHUNK_TYPES, _C2PA}]
        self.trailer = data[end:]
        self.format_specific_content = ["the custom chunks"] if self.custom_chunks else []
        self.format_specific_content += [TRAILER] if self.trailer.strip(b"\0") else []
        if _C2PA in dict(chunks):
            self.add_note(C2PA_NOTE)
        chunks += [
            chunk
            for chunk_type, body in chunks
            if chunk_type == b"ANMF"
            for chunk in _split_chunks(body[16:])
        ]
        self.lossy = any(chunk_type == b"VP8 " for chunk_type, _ in chunks)
        self.background = dict(chunks).get(b"ANIM", bytes(4))[:4]


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a WebP. From a WebP, the custom chunks and trailing data are copied.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: `quality` selects lossy encoding. The default is lossless, except from a lossy WebP.
    """
    layout, metadata, animated = source.layouts[0], source.metadata, len(source.layouts) > 1
    lossy, background = (source.lossy, source.background) if isinstance(source, Reader) else (False, bytes(4))
    lossy = lossy or options.quality is not None
    size = _pack_uint24(layout.width - 1) + _pack_uint24(layout.height - 1)
    features = {32: metadata.icc, 16: layout.alpha, 8: metadata.exif, 4: metadata.xmp, 2: animated}
    flags = sum(flag for flag, present in features.items() if present)

    file.write(
        b"RIFF\0\0\0\0WEBP"
        + _serialize_chunk(b"VP8X", bytes([flags, 0, 0, 0]) + size)
        + _serialize_chunk(b"ICCP", metadata.icc)
    )
    if animated:
        file.write(_serialize_chunk(b"ANIM", background + struct.pack("<H", min(metadata.loop_count, 65535))))
    for index, frame in enumerate(frames):
        buffer = io.BytesIO()
        quality = (options.quality or _DEFAULT_QUALITY) if lossy else _LOSSLESS_EFFORT
        to_image(frame).save(buffer, "WEBP", lossless=not lossy, quality=quality, method=2, exact=True)
        encoded = b"".join(
            _serialize_chunk(chunk_type, body)
            for chunk_type, body in _split_chunks(buffer.getvalue()[12:])
            if chunk_type != b"VP8X"
        )
        if animated:
            duration = _pack_uint24(round(metadata.durations[index]))
            encoded = _serialize_chunk(b"ANMF", bytes(6) + size + duration + _NO_BLENDING + encoded)
        file.write(encoded)
    file.write(_serialize_chunk(b"EXIF", metadata.exif) + _serialize_chunk(b"XMP ", metadata.xmp))
    file.writelines(
        _serialize_chunk(*chunk) for chunk in (source.custom_chunks if isinstance(source, Reader) else ())
    )
    length = file.tell() - 8
    file.write(source.trailer if isinstance(source, Reader) else b"")
    file.seek(4)
    file.write(struct.pack("<I", length))


def _check_canvas(chunks: list[tuple[bytes, bytes]]) -> None:
    """Check the size of an animation before libwebp allocates its canvas."""
    if frame_sizes := [_read_size(body[6:12]) for chunk_type, body in chunks if chunk_type == b"ANMF"]:
        width, height = _read_size(dict(chunks).get(b"VP8X", b"")[4:10])
        FrameHeader.photograph(height, width, 4)
        area = sum(frame_width * frame_height for frame_width, frame_height in frame_sizes)
        check_blank_area(width, height, _MAX_CANVAS_TO_FRAME_RATIO * area)


def _read_size(fields: bytes) -> tuple[int, int]:
    return 1 + int.from_bytes(fields[:3], "little"), 1 + int.from_bytes(fields[3:], "little")


def _split_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start + 8 <= len(data):
        chunk_type, size = struct.unpack_from("<4sI", data, start)
        yield chunk_type, data[start + 8 : start + 8 + size]
        start += 8 + size + size % 2


def _serialize_chunk(chunk_type: bytes, body: bytes) -> bytes:
    """Return a chunk, or b"" if `body` is empty."""
    return body and chunk_type + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def _pack_uint24(value: int) -> bytes:
    return value.to_bytes(3, "little")
