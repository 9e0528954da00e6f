"""GIF. Each frame is written in full with its own palette, because Pillow would merge equal frames."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from tfwave.errors import InputError
from tfwave.images.codecs.common import C2PA_NOTE, TRAILER, check_blank_area
from tfwave.images.codecs.pillow import PillowReader
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, Metadata

_TRANSPARENT_INDEX = 255
_DISPOSE_NONE, _DISPOSE_BACKGROUND = 1, 2
_BLOCK_INTRODUCER = re.compile(rb"[!,;]")
_GRAPHIC_CONTROL, _PLAIN_TEXT, _COMMENT = b"!\xf9", b"!\x01", b"!\xfe"
_LOOP_EXTENSIONS = (b"!\xff\x0bNETSCAPE2.0", b"!\xff\x0bANIMEXTS1.0")
_XMP, _ICC, _C2PA = b"!\xff\x0bXMP DataXMP", b"!\xff\x0bICCRGBG1012", b"!\xff\x0bC2PA_GIF"
# XMP is not split into sub-blocks. This trailer leads a reader that takes it for sub-blocks to the end.
_XMP_TRAILER = bytes([1, *range(255, -1, -1), 0])
# An LZW code of 12 bits stands for at most 4,096 pixels.
_MAX_PIXELS_PER_BYTE = 2731


class _GifFile(GifImagePlugin.GifImageFile):
    def _is_palette_needed(self, p: bytes) -> bool:
        """Return True. Pillow drops a first palette that is a gray ramp, and misreads later color frames."""
        return True


class Reader(PillowReader):
    """Reads the composited frames.

    Attributes:
        extensions: The comments and application extensions that precede each frame, by frame index.
    """

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        size, extensions, self.trailer = _parse_blocks(data)
        super().__init__(path, _GifFile, data[:6] + struct.pack("<HH", *size) + data[10:])
        repeat_count = self.image.info.get("loop")
        self.metadata.loop_count = 1 if repeat_count is None else repeat_count and repeat_count + 1
        self.extensions: dict[int, list[bytes]] = defaultdict(list)
        names = [TRAILER] if self.trailer.strip(b"\0") else []
        for frame_index, block in extensions:
            if block.startswith(_C2PA):
                self.add_note(C2PA_NOTE)
            elif block.startswith(_PLAIN_TEXT):
                self.add_note("dropped the plain text extensions")
            elif not block.startswith((_GRAPHIC_CONTROL, *_LOOP_EXTENSIONS)):
                self.extensions[min(frame_index, len(self.layouts))].append(block)
                if block.startswith(_XMP):
                    self.metadata.xmp = block[len(_XMP) :].removesuffix(_XMP_TRAILER)
                elif block.startswith(_ICC):
                    self.metadata.icc = _read_sub_blocks(block, len(_ICC))[0]
                else:
                    names.append("the comments" if block.startswith(_COMMENT) else "the application data")
        self.format_specific_content = list(dict.fromkeys(names))


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a GIF with a new palette for each frame. From a GIF, the extensions are copied.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: Unused.
    """
    metadata = source.metadata
    extensions = source.extensions if isinstance(source, Reader) else {0: _create_extensions(metadata)}
    for index, frame in enumerate(frames):
        image = _quantize_frame(frame)
        settings: dict[str, Any] = {"disposal": _DISPOSE_BACKGROUND if frame.alpha else _DISPOSE_NONE}
        settings |= {"transparency": _TRANSPARENT_INDEX} if frame.alpha else {}
        settings |= {"duration": round(metadata.durations[index], -1)} if metadata.durations else {}
        if index == 0:
            image.info["version"] = b"89a"
            header: dict[str, Any] = {"optimize": False}
            header |= (
                {"loop": max(metadata.loop_count - 1, 0)}
                if metadata.durations and metadata.loop_count != 1
                else {}
            )
            file.writelines(GifImagePlugin.getheader(image, info=header)[0])
        file.writelines(extensions.get(index, ()))
        file.writelines(GifImagePlugin.getdata(image, include_color_table=index > 0, **settings))
    file.writelines(extensions.get(len(source.layouts), ()))
    file.write(b";" + (source.trailer if isinstance(source, Reader) else b""))


def _parse_blocks(data: bytes) -> tuple[tuple[int, int], list[tuple[int, bytes]], bytes]:
    """Parse the block structure of a GIF.

    Returns:
        The width and height that hold every frame, each extension with the index of the next frame, and
        the data after the GIF trailer.

    Raises:
        InputError: If the file is truncated, or its sizes exceed what its data can hold.
    """
    if len(data) < 13:
        raise InputError(TRUNCATED)
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    extensions, frame_count, coded_size, offset = [], 0, 0, 13 + _get_palette_size(flags)
    while (introducer := _BLOCK_INTRODUCER.search(data, offset)) and introducer[0] != b";":
        start = introducer.start()
        if introducer[0] == b"!":
            offset = _read_sub_blocks(data, start + 2)[1]
            # Decoders disagree on where an empty extension ends.
            extensions += [(frame_count, data[start:offset])] if data[start + 2] else []
            continue
        if start + 10 > len(data):
            raise InputError(TRUNCATED)
        left, top, frame_width, frame_height, flags = struct.unpack_from("<HHHHB", data, start + 1)
        codes, offset = _read_sub_blocks(data, start + 11 + _get_palette_size(flags))
        width, height = max(width, left + frame_width), max(height, top + frame_height)
        frame_count, coded_size = frame_count + 1, coded_size + len(codes)
    if not frame_count:
        raise InputError("the GIF has no frames")
    FrameHeader.photograph(height, width, 1)  # Checks the size limits before Pillow allocates the canvas.
    if max(width, height) > 65535:
        raise InputError(f"the file is damaged: its frames need a canvas of {width} x {height} pixels")
    check_blank_area(width, height, coded_size * _MAX_PIXELS_PER_BYTE)
    return (width, height), extensions, data[introducer.end() :] if introducer else b""


def _get_palette_size(flags: int) -> int:
    return 3 * 2 ** (1 + (flags & 7)) if flags & 0x80 else 0


def _read_sub_blocks(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return the joined content of the sub-blocks at `offset`, and the offset after their terminator."""
    parts: list[bytes] = []
    while offset < len(data):
        size, offset = data[offset], offset + 1
        if not size:
            return b"".join(parts), offset
        parts.append(data[offset : offset + size])
        offset += size
    raise InputError(TRUNCATED)


def _create_extensions(metadata: Metadata) -> list[bytes]:
    parts = [metadata.icc[start : start + 255] for start in range(0, len(metadata.icc), 255)]
    icc = [_ICC + b"".join(bytes([len(part)]) + part for part in parts) + b"\0"] if parts else []
    xmp = metadata.xmp.replace(b"\0", b"")  # A zero byte would end the extension.
    return icc + ([_XMP + xmp + _XMP_TRAILER] if xmp else [])


def _quantize_frame(frame: Frame) -> Image.Image:
    """Choose a palette for the visible pixels. There is no dithering, which would add noise."""
    color = frame.pixels[..., [0, 1, 2] if frame.rgb else [0, 0, 0]]
    visible = frame.pixels[..., -1] > 0 if frame.alpha else np.ones(color.shape[:2], bool)
    indices, palette = np.full(visible.shape, _TRANSPARENT_INDEX, np.uint8), []
    if visible.any():
        quantized = Image.fromarray(color[visible][None]).quantize(
            256 - len(frame.alpha), Image.Quantize.MEDIANCUT
        )
        indices[visible], palette = np.asarray(quantized)[0], quantized.getpalette() or []
    image = Image.fromarray(indices)
    image.putpalette(bytes(palette).ljust(768, b"\0"))
    return image
