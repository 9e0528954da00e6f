"""FITS, through the optional astropy. Science images are replaced plane by plane; other HDUs are copied."""

import gzip
import math
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.fits.encoding import Encoding
from tfwave.images.codecs.fits.hdus import CARD_BYTES, RECORD_BYTES, Hdu, fits, read_hdus, select_hdus
from tfwave.images.formats import GZIP_SIGNATURE
from tfwave.images.frame import Frame, FramePosition
from tfwave.images.limits import check_frame_count
from tfwave.images.options import ReadOptions, WriteOptions
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, RandomAccessReader

_COPY_BUFFER_BYTES = 2**22
_HISTORY_TEXT_LENGTH = 72
_CHECKSUM_KEYWORDS = (b"CHECKSUM", b"DATASUM")
_ENCODING_KEYWORDS = (b"BSCALE", b"BZERO", b"BLANK", b"DATAMIN", b"DATAMAX")
_AXIS_TYPES = {"T": "TIME", "Z": "DEPTH", "C": "CHANNEL"}


class Reader(RandomAccessReader):
    """A FITS file, which may be gzipped.

    Attributes:
        images: The HDUs that are denoised.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with ExitStack() as stack:
            self.file: BinaryIO = stack.enter_context(path.open("rb"))
            if self.file.read(2) == GZIP_SIGNATURE:  # Seeking backward in a gzip stream takes linear time.
                self.file = stack.enter_context(tempfile.TemporaryFile())
                try:
                    with gzip.open(path) as compressed:
                        shutil.copyfileobj(compressed, self.file)
                except EOFError:
                    raise InputError(TRUNCATED) from None
            self.hdus = read_hdus(self.file)
            self._resources = stack.pop_all()
        self.format_specific_content = ["the FITS header"]

    def configure(self, options: ReadOptions) -> None:
        self.images = select_hdus(self.hdus, options.extensions)
        check_frame_count(sum(hdu.plane_count for hdu in self.images))
        self._planes = [(hdu, index) for hdu in self.images for index in range(hdu.plane_count)]
        self.layouts = []
        for hdu in self.images:
            dtype = Encoding.from_header(hdu.image_header).physical_dtype
            self.layouts += [
                FrameHeader(hdu.shape[-2], hdu.shape[-1], 1, dtype, mosaic=hdu.mosaic)
            ] * hdu.plane_count
        selected = set(self.images)
        if copied := [hdu.label for hdu in self.hdus if hdu.data_bytes and hdu not in selected]:
            self.add_note(f"copied {', '.join(dict.fromkeys(copied))} unchanged")
            self.native_only_content = "tables or ancillary extensions"
        super().configure(options)

    @cached_property
    def positions(self) -> list[FramePosition | None]:
        return [
            FramePosition.from_index(hdu.index, hdu.axes, hdu.shape[:-2], index)
            for hdu, index in self._planes
        ]

    def decode_frame(self, index: int) -> np.ndarray:
        hdu, plane_index = self._planes[index]
        encoding = Encoding.from_header(hdu.image_header)
        if hdu.is_compressed:
            stored = hdu.compressed_hdu.section[
                (*map(int, np.unravel_index(plane_index, hdu.shape[:-2])), ...)
            ]
        else:
            size = math.prod(hdu.shape[-2:]) * encoding.stored_dtype.itemsize
            stored = np.frombuffer(
                self.read_bytes(hdu.data_offset + plane_index * size, size), encoding.stored_dtype
            )
        return encoding.decode(stored)

    def read_bytes(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes of the uncompressed file."""
        self.file.seek(offset)
        return self.file.read(size)

    def close(self) -> None:
        self._resources.close()


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write `frames` as FITS, gzipped if `options.name` ends with .gz."""
    is_gzipped = options.name.lower().endswith(".gz")
    with gzip.GzipFile("", "wb", 2, file, mtime=0) if is_gzipped else nullcontext(file) as output:
        if isinstance(source, Reader):
            _write_patched(output, source, frames, options)
        else:
            _write_converted(output, source, frames, options)


def _write_patched(file: Any, source: Reader, frames: Iterator[Frame], options: WriteOptions) -> None:
    offset = 0
    for hdu in source.images:
        _copy_range(file, source, offset, hdu.header_offset)
        if hdu.is_compressed:
            source.add_note("removed the tile compression")
            header = _build_uncompressed_header(hdu)
        else:
            header = source.read_bytes(hdu.header_offset, hdu.data_offset - hdu.header_offset)
        cards = _split_cards(header, _CHECKSUM_KEYWORDS)
        encoding = Encoding.from_header(hdu.image_header)
        if not options.keeps_dtype(encoding.physical_dtype):
            encoding = Encoding.from_dtype(np.dtype(options.dtype))
            cards = _split_cards(header, _CHECKSUM_KEYWORDS + _ENCODING_KEYWORDS)
            cards = [
                _format_card("BITPIX", encoding.bitpix) if card.startswith(b"BITPIX ") else card
                for card in cards
            ]
            cards += (
                [_format_card("BSCALE", 1), _format_card("BZERO", encoding.zero)] if encoding.zero else []
            )
        _write_header(file, cards, options.provenance)
        for _ in range(hdu.plane_count):
            file.write(encoding.encode(next(frames).pixels))
        file.write(bytes(-file.tell() % RECORD_BYTES))
        offset = hdu.end_offset
    _copy_range(file, source, offset, source.file.seek(0, 2))


def _write_converted(file: Any, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    layout, position = source.layouts[0], source.positions[0]
    if len(set(source.layouts)) > 1:
        raise InputError("its frames differ in size or dtype, so they cannot form a FITS cube; choose TIFF")
    axes = [("Q", len(source.layouts))]
    if position and math.prod(position.shape) == len(source.layouts):
        ordered = (
            FramePosition.from_index(position.series, position.axes, position.shape, index)
            for index in range(len(source.layouts))
        )
        if all(actual == expected for actual, expected in zip(source.positions, ordered, strict=True)):
            axes = list(zip(position.axes, position.shape, strict=True))
    axes = [(axis, size) for axis, size in [*axes, ("C", layout.samples)] if size > 1]
    encoding = Encoding.from_dtype(layout.dtype)
    shape = (*(size for _, size in axes), layout.height, layout.width)
    values = [
        ("SIMPLE", True),
        *_get_structure(encoding.bitpix, shape),
        ("BSCALE", 1),
        ("BZERO", encoding.zero),
    ]
    values += [
        (f"CTYPE{number}", _AXIS_TYPES[axis])
        for number, (axis, _) in enumerate(axes[::-1], 3)
        if axis in _AXIS_TYPES
    ]
    _write_header(
        file, [_format_card(*value) for value in [*values, ("ROWORDER", "TOP-DOWN")]], options.provenance
    )
    for frame in frames:
        file.write(encoding.encode(np.moveaxis(frame.pixels, -1, 0)))
    file.write(bytes(-file.tell() % RECORD_BYTES))
    for name, content in (("ICC profile", source.metadata.icc), ("XMP", source.metadata.xmp)):
        if content:
            source.add_note(f"dropped the {name}")


def _copy_range(file: BinaryIO, source: Reader, start: int, end: int) -> None:
    for offset in range(start, end, _COPY_BUFFER_BYTES):
        file.write(source.read_bytes(offset, min(_COPY_BUFFER_BYTES, end - offset)))


def _split_cards(header: bytes, excluded_keywords: tuple[bytes, ...]) -> list[bytes]:
    """Return the cards before END. They stay bytes, because astropy would reject or alter invalid ones."""
    cards = [header[offset : offset + CARD_BYTES] for offset in range(0, len(header), CARD_BYTES)]
    end = next(index for index, card in enumerate(cards) if re.match(rb"END(?![\w-])", card))
    return [card for card in cards[:end] if card[:8].rstrip() not in excluded_keywords]


def _format_card(keyword: str, value: Any) -> bytes:
    return fits.Card(keyword, value).image.encode()


def _write_header(file: BinaryIO, cards: list[bytes], provenance: str) -> None:
    history = [
        _format_card("HISTORY", line)
        for line in textwrap.wrap(provenance, _HISTORY_TEXT_LENGTH, break_on_hyphens=False)
    ]
    header = b"".join([*cards, *history, b"END"])
    file.write(header + b" " * (-len(header) % RECORD_BYTES))


def _build_uncompressed_header(hdu: Hdu) -> bytes:
    """Return the header of a plain image extension. Tile compression would quantize floats again."""
    original = hdu.image_header.copy()
    header = fits.Header(
        [("XTENSION", "IMAGE"), *_get_structure(original["BITPIX"], hdu.shape), ("PCOUNT", 0), ("GCOUNT", 1)]
    )
    excluded = {*header, "SIMPLE", "EXTEND"}
    header.extend([card for card in original.cards if card.keyword not in excluded], strip=False)
    return header.tostring().encode()


def _get_structure(bitpix: int, shape: tuple[int, ...]) -> list[tuple[str, Any]]:
    sizes = [(f"NAXIS{number}", size) for number, size in enumerate(shape[::-1], 1)]
    return [("BITPIX", bitpix), ("NAXIS", len(shape)), *sizes]
