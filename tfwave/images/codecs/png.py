"""PNG and APNG. libpng encodes the pixels, at 16 bits too; this module copies the other chunks."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.common import C2PA_NOTE, TRAILER
from tfwave.images.frame import Frame
from tfwave.images.limits import MAX_DEFLATE_RATIO, check_stored_size
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import as_c_contiguous, change_depth
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, Metadata

Chunk = tuple[bytes, bytes]

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_FRAME_CONTROL = struct.Struct(">IIIIIHHBB")
_PALETTE = 3
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_XMP = b"XML:com.adobe.xmp\0"
_METERS_PER_INCH = 0.0254
_MAX_METADATA_BYTES = 2**28
# Chunks that the standard marks unsafe to copy, but that stay valid after denoising.
_PRESERVED_CHUNKS = {*b"cHRM cICP cLLI gAMA iCCP mDCV pCAL sCAL sPLT sRGB sTER tIME".split()}
_COLOR_TYPE_DEPENDENT_CHUNKS = {b"bKGD", b"sBIT"}
# Chunks that describe the encoding, which the writer replaces.
_ENCODING_CHUNKS = {b"PLTE", b"tRNS", b"acTL", b"hIST", b"iDOT"}
_TEXT_CHUNKS = {b"tEXt", b"zTXt", b"iTXt"}
_CONVERTED_CHUNKS = {b"iCCP", b"cICP", b"sRGB", b"eXIf", b"pHYs"}
_C2PA = b"caBX"


@dataclass
class _EncodedFrame:
    """The compressed pixels of one frame, and its fcTL fields if it belongs to an animation."""

    control: tuple[int, ...] | None = None
    parts: list[bytes] = field(default_factory=list)


class Reader(ImageReader):
    """Reads the composited frames, with a palette expanded and a color key converted to alpha.

    Attributes:
        header: The fields of the IHDR chunk.
        chunks: The chunks other than the header, the frame controls and the pixel data.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        chunks, self.trailer = _split_chunks(path.read_bytes(), self.add_note)
        if not chunks or chunks[0][0] != b"IHDR" or len(chunks[0][1]) != _HEADER.size:
            raise InputError("the file is damaged: it does not start with an IHDR chunk")
        self.header = _HEADER.unpack(chunks.pop(0)[1])
        width, height, bits, self.color_type = self.header[:4]
        FrameHeader.photograph(height, width, 1)
        self.chunks: list[Chunk] = []
        self.encoded_frames: list[_EncodedFrame] = []
        is_animated = b"acTL" in dict(chunks)
        for chunk_type, body in chunks:
            if chunk_type in (b"fcTL", b"fdAT") and not is_animated:
                continue
            if chunk_type == b"fcTL":
                if len(body) != _FRAME_CONTROL.size:
                    raise InputError(f"the file is damaged: an fcTL chunk has {len(body)} bytes")
                self.encoded_frames.append(_EncodedFrame(_FRAME_CONTROL.unpack(body)))
            elif chunk_type in (b"IDAT", b"fdAT"):
                self.encoded_frames = self.encoded_frames or [_EncodedFrame()]
                self.encoded_frames[-1].parts.append(body if chunk_type == b"IDAT" else body[4:])
            else:
                self.chunks.append((chunk_type, body))
        if not self.encoded_frames:
            raise InputError("the PNG has no IDAT chunk")

        bodies = dict(self.chunks)
        samples = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}.get(self.color_type, 0)
        if not samples or bits not in (1, 2, 4, 8, 16):
            raise InputError(f"the file is damaged: color type {self.color_type} with {bits} bits is invalid")
        stored_size = sum(len(part) for encoded_frame in self.encoded_frames for part in encoded_frame.parts)
        check_stored_size(width * height * samples * bits // 8, stored_size, MAX_DEFLATE_RATIO)
        self.palette_chunks = [
            (chunk_type, bodies[chunk_type]) for chunk_type in (b"PLTE", b"tRNS") if chunk_type in bodies
        ]
        if self.color_type == _PALETTE:
            samples, palette = 3, bodies.get(b"PLTE", b"")
            if palette[0::3] == palette[1::3] == palette[2::3] and b"iCCP" not in bodies:
                samples = 1
        # A color key becomes alpha, or denoising could move pixels onto it or off it.
        if b"tRNS" in bodies and samples % 2:
            samples += 1
        if self.color_type == _PALETTE or samples > 1:
            bits = max(bits, 8)
        self.layouts = [FrameHeader.photograph(height, width, samples, bits)] * len(self.encoded_frames)
        self._describe_chunks()

    def _describe_chunks(self) -> None:
        """Name the chunks that only a PNG can keep, and those that no output keeps."""
        names = [TRAILER] if self.trailer.strip(b"\0") else []
        for chunk_type, body in self.chunks:
            name = f"the {chunk_type.decode('latin-1')} chunk"
            if chunk_type == _C2PA:
                self.add_note(C2PA_NOTE)
            elif chunk_type in _TEXT_CHUNKS:
                names += [] if body.startswith(_XMP) else ["the text"]
            elif chunk_type in _PRESERVED_CHUNKS | _COLOR_TYPE_DEPENDENT_CHUNKS or chunk_type[3:].islower():
                names += [] if chunk_type in _CONVERTED_CHUNKS else [name]
            elif chunk_type not in _ENCODING_CHUNKS:
                self.add_note(f"dropped {name}, which depends on the original pixels")
        self.format_specific_content = list(dict.fromkeys(names))

    @cached_property
    def metadata(self) -> Metadata:
        bodies = dict(self.chunks)
        metadata = Metadata(exif=bodies.get(b"eXIf", b"").removeprefix(b"Exif\0\0"))
        if b"iCCP" in bodies:
            metadata.icc = _decompress_metadata(bodies[b"iCCP"].partition(b"\0")[2][1:])
        if len(bodies.get(b"cICP", b"")) == 4:
            metadata.cicp = (bodies[b"cICP"][0], bodies[b"cICP"][1])
        if bodies.get(b"pHYs", b"")[8:] == b"\1":
            x_density, y_density = struct.unpack_from(">II", bodies[b"pHYs"])
            metadata.dpi = (x_density * _METERS_PER_INCH, y_density * _METERS_PER_INCH)
        for chunk_type, body in self.chunks:
            if chunk_type == b"iTXt" and body.startswith(_XMP):
                text = body[len(_XMP) + 2 :].split(b"\0", 2)[-1]
                metadata.xmp = _decompress_metadata(text) if body.startswith(b"\1", len(_XMP)) else text
        if b"acTL" in bodies:
            metadata.loop_count = int.from_bytes(bodies[b"acTL"][4:])
            delays = [
                encoded_frame.control[5:7] if encoded_frame.control else (0, 1)
                for encoded_frame in self.encoded_frames
            ]
            metadata.durations = [
                1000 * numerator / (denominator or 100) for numerator, denominator in delays
            ]
        return metadata

    def decode(self) -> Iterator[np.ndarray]:
        layout = self.layouts[0]
        canvas = np.zeros((layout.height, layout.width, layout.samples), layout.dtype)
        for encoded_frame in self.encoded_frames:
            if encoded_frame.control is None:
                yield self._decode_frame(encoded_frame, layout.width, layout.height)
                continue
            _, width, height, left, top, _, _, disposal, blend = encoded_frame.control
            if left + width > layout.width or top + height > layout.height:
                raise InputError(f"a frame of {width} x {height} at ({left}, {top}) exceeds the canvas")
            region = np.s_[top : top + height, left : left + width]
            patch, composited = self._decode_frame(encoded_frame, width, height), canvas.copy()
            composited[region] = _composite_alpha(patch, canvas[region]) if blend and layout.alpha else patch
            yield composited
            if disposal != 2:
                canvas[region] = 0 if disposal == 1 else composited[region]

    def _decode_frame(self, encoded_frame: _EncodedFrame, width: int, height: int) -> np.ndarray:
        chunks = [(b"IHDR", _HEADER.pack(width, height, *self.header[2:]))]
        chunks += self.palette_chunks
        chunks += [*((b"IDAT", part) for part in encoded_frame.parts), (b"IEND", b"")]
        pixels = np.atleast_3d(imagecodecs.png_decode(b"".join([_SIGNATURE, *map(_serialize_chunk, chunks)])))
        samples = self.layouts[0].samples
        return pixels[..., [0, -1][:samples]] if pixels.shape[-1] > samples else pixels


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a PNG or APNG. From a PNG, the chunks that do not depend on the pixels are copied.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: Unused.
    """
    layout = source.layouts[0]
    bits = layout.depth if layout.depth in (1, 2, 4) and layout.samples == 1 else 8 * layout.dtype.itemsize
    color_type = _COLOR_TYPES[layout.samples]
    chunks = [(b"IHDR", _HEADER.pack(layout.width, layout.height, bits, color_type, 0, 0, 0))]
    if isinstance(source, Reader):
        preserved_types = (
            _PRESERVED_CHUNKS | _COLOR_TYPE_DEPENDENT_CHUNKS
            if (bits, color_type) == source.header[2:4]
            else _PRESERVED_CHUNKS
        )
        for chunk_type in sorted(dict(source.chunks).keys() & _COLOR_TYPE_DEPENDENT_CHUNKS - preserved_types):
            source.add_note(
                f"dropped the {chunk_type.decode()} chunk, which depends on the original color type"
            )
        chunks += [
            (chunk_type, body)
            for chunk_type, body in source.chunks
            if chunk_type in preserved_types or chunk_type[3:].islower()
        ]
        animated = [encoded_frame.control is not None for encoded_frame in source.encoded_frames]
    else:
        chunks += _create_chunks(source.metadata)
        animated = [len(source.layouts) > 1] * len(source.layouts)
    if any(animated):
        chunks.append((b"acTL", struct.pack(">II", sum(animated), source.metadata.loop_count)))
    file.writelines([_SIGNATURE, *map(_serialize_chunk, chunks)])

    sequence_number = 0
    for index, frame in enumerate(frames):
        if animated[index]:
            seconds = source.metadata.durations[index] / 1000
            delay = Fraction(seconds).limit_denominator(int(65535 / max(seconds, 1))).as_integer_ratio()
            control = _FRAME_CONTROL.pack(sequence_number, layout.width, layout.height, 0, 0, *delay, 0, 0)
            file.write(_serialize_chunk((b"fcTL", control)))
            sequence_number += 1
        for part in _compress_pixels(frame.pixels, bits):
            file.write(
                _serialize_chunk((b"fdAT", sequence_number.to_bytes(4) + part) if index else (b"IDAT", part))
            )
            sequence_number += index > 0
    file.write(_serialize_chunk((b"IEND", b"")) + (source.trailer if isinstance(source, Reader) else b""))


def _compress_pixels(pixels: np.ndarray, bits: int) -> list[bytes]:
    if bits < 8:
        sample_bits = np.unpackbits(change_depth(pixels, 8, bits), axis=-1)[..., -bits:]
        rows = np.packbits(sample_bits.reshape(len(pixels), -1), axis=-1)
        return [zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())]
    # On photographs this is as small as zlib's default level, and ten times as fast.
    encoded = imagecodecs.png_encode(
        as_c_contiguous(pixels),
        level=1,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.PAETH,
    )
    return [body for chunk_type, body in _split_chunks(bytes(encoded))[0] if chunk_type == b"IDAT"]


def _create_chunks(metadata: Metadata) -> Iterator[Chunk]:
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)
    elif metadata.cicp:
        yield b"cICP", bytes([*metadata.cicp, 0, 1])
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:
        yield b"iTXt", _XMP + bytes(4) + metadata.xmp
    if metadata.dpi:
        yield b"pHYs", struct.pack(">IIB", *(round(dpi / _METERS_PER_INCH) for dpi in metadata.dpi), 1)


def _split_chunks(
    data: bytes, add_note: Callable[[str], None] = lambda note: None
) -> tuple[list[Chunk], bytes]:
    """Return the chunks before IEND and the data after it. Damaged pixels raise InputError."""
    chunks, start = [], len(_SIGNATURE)
    while (chunk_type := data[start + 4 : start + 8]) != b"IEND":
        end = start + 8 + int.from_bytes(data[start : start + 4])
        if end + 4 > len(data):
            raise InputError(TRUNCATED)
        body = data[start + 8 : end]
        if _compute_checksum(chunk_type, body) == data[end : end + 4]:
            chunks.append((chunk_type, body))
        elif chunk_type[:1].isupper() or chunk_type in (b"fcTL", b"fdAT", b"tRNS"):
            raise InputError("the file is damaged: a PNG checksum is wrong")
        else:
            add_note("dropped a chunk whose checksum is wrong")
        start = end + 4
    return chunks, data[start + 12 :]


def _serialize_chunk(chunk: Chunk) -> bytes:
    chunk_type, body = chunk
    return b"".join([len(body).to_bytes(4), chunk_type, body, _compute_checksum(chunk_type, body)])


def _compute_checksum(chunk_type: bytes, body: bytes) -> bytes:
    return imagecodecs.deflate_crc32(body or chunk_type, zlib.crc32(chunk_type) if body else 0).to_bytes(4)


def _decompress_metadata(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    with suppress(zlib.error):
        inflated = stream.decompress(data, _MAX_METADATA_BYTES)
    if not stream.eof:
        raise InputError(f"its metadata is damaged, or larger than {_MAX_METADATA_BYTES >> 20} MiB")
    return inflated


def _composite_alpha(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Composite `top` over `bottom`. The last sample of each is straight alpha."""
    opaque = np.float32(np.iinfo(top.dtype).max)
    top_weight = top[..., -1:] / opaque
    bottom_weight = bottom[..., -1:] / opaque * (1 - top_weight)
    color = (top[..., :-1] * top_weight + bottom[..., :-1] * bottom_weight) / np.maximum(
        top_weight + bottom_weight, 1e-9
    )
    return np.where(
        top_weight == 0, bottom, np.rint(np.dstack([color, (top_weight + bottom_weight) * opaque]))
    )
