"""Writing a TIFF as a copy of its source with new pixels.

All other bytes keep their offsets, so every tag survives, including vendor tags that contain offsets.
"""

import heapq
import io
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, imwrite

from tfwave.errors import InputError
from tfwave.images.codecs.tiff import ome
from tfwave.images.codecs.tiff.pages import Block, open_tiff, read_page
from tfwave.images.codecs.tiff.reader import Reader
from tfwave.images.codecs.tiff.tags import DESCRIPTION_TAG, extend_first_ifd, read_tag_bytes
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions

type _ByteRange = tuple[int, int]

_DEFAULT_JPEG_QUALITY = 98
_COPY_BUFFER_BYTES = 2**22
_MAX_EXTENSIBLE_BYTES = 2**32 - 2**20
_MAX_HEADER_BYTES = 2**20


def write_patched(file: BinaryIO, source: Reader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Copy `source` to `file`, and replace the pixels of its selected blocks with `frames`."""
    contiguous, encoded = [], []
    for block in source.selected_blocks:
        if block.data_offset:
            contiguous.append((block.data_offset, block.data_offset + block.frame_count * block.layout.bytes))
        elif block.layout.depth > 1:
            for offset in block.page_offsets:
                encoded += _get_segment_ranges(read_page(source.tiff, offset))
    free_ranges, size = _merge_ranges(encoded), source.tiff.filehandle.size
    _copy_excluding(file, source, _merge_ranges(contiguous + free_ranges))
    end = free_ranges.pop()[0] if free_ranges and free_ranges[-1][1] >= size else size
    # Without padding, tifffile would extend a tag value that ends the file in place.
    file.truncate(end + 2 * bool(encoded or source.tiff.is_ome))
    file.seek(0)

    allocator = _SegmentAllocator(file, free_ranges)
    with open_tiff(file) as output:
        for block in source.selected_blocks:
            pixels = (frame.pixels for frame in itertools.islice(frames, block.frame_count))
            if block.data_offset:
                _write_contiguous(file, block.data_offset, block, pixels, output.byteorder)
            elif block.layout.depth > 1:
                _write_pages(output, allocator, block, np.stack(list(pixels)), options.quality)
            else:
                list(pixels)  # A bilevel page has no noise to remove, and is already copied.
        if output.is_ome:
            tag = output.pages.first.tags[DESCRIPTION_TAG]
            xml = read_tag_bytes(tag).rstrip(b"\0")
            updated = ome.add_provenance(
                ome.detach_from_dataset(xml, source.path, options.name), options.provenance
            )
            if updated != xml:
                tag.overwrite(updated)
    if source.tiff.is_bigtiff or file.seek(0, io.SEEK_END) < _MAX_EXTENSIBLE_BYTES:
        extend_first_ifd(file, {}, options.provenance)
    elif options.provenance:
        source.add_note("recorded no provenance, because a classic TIFF has no space after 4 GB")
    if options.name != source.path.name and source.tiff.is_micromanager:
        _detach_from_micromanager(file, source)
    # GDAL defines this flag for a cloud-optimized GeoTIFF whose IFDs or tiles have moved.
    if (encoded or options.provenance) and _replace_in_header(
        file, b"KNOWN_INCOMPATIBLE_EDITION=NO\n ", b"KNOWN_INCOMPATIBLE_EDITION=YES\n"
    ):
        source.add_note("the GeoTIFF is no longer cloud-optimized")


def _detach_from_micromanager(file: BinaryIO, source: Reader) -> None:
    """Keep readers of the output from finding the input's dataset by its prefix or its index file."""
    if (source.tiff.micromanager_metadata or {}).get("MajorVersion", 0) >= 2:
        file.seek(8)
        file.write(bytes(4))  # The NDTiff magic number.
        source.add_note("wrote a plain TIFF, because NDTiff.index lists only the input")
    else:
        # The summary cannot grow in place. Without this key, readers take the prefix from the file name.
        _replace_in_header(file, b'"Prefix"', b'"Source"')


def _replace_in_header(file: BinaryIO, old: bytes, new: bytes) -> bool:
    file.seek(0)
    offset = file.read(_MAX_HEADER_BYTES).find(old)
    if offset >= 0:
        file.seek(offset)
        file.write(new)
    return offset >= 0


def _get_segment_ranges(page: Any) -> list[_ByteRange]:
    segments = zip(page.dataoffsets, page.databytecounts, strict=True)
    return _merge_ranges([(offset, offset + size) for offset, size in segments if offset and size])


def _merge_ranges(ranges: list[_ByteRange]) -> list[_ByteRange]:
    merged: list[_ByteRange] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _copy_excluding(file: BinaryIO, source: Reader, excluded: list[_ByteRange]) -> None:
    original, start = source.tiff.filehandle, 0
    for end, next_start in [*excluded, (original.size, original.size)]:
        original.seek(start)
        file.seek(start)
        for offset in range(start, end, _COPY_BUFFER_BYTES):
            file.write(original.read(min(_COPY_BUFFER_BYTES, end - offset)))
        start = next_start


class _SegmentAllocator:
    """Stores encoded strips and tiles in the ranges of the old ones, or else at the end of the file."""

    def __init__(self, file: BinaryIO, free_ranges: list[_ByteRange]) -> None:
        self.file = file
        self.heap = sorted((start - end, start) for start, end in free_ranges)
        self.offset = self.free_bytes = 0

    def store(self, segment: bytes) -> int:
        if len(segment) > self.free_bytes:
            negative_size, self.offset = heapq.heappushpop(self.heap, (-self.free_bytes, self.offset))
            self.free_bytes = -negative_size
        if len(segment) > self.free_bytes:
            offset = self.file.seek(0, io.SEEK_END)
        else:
            offset = self.file.seek(self.offset)
            self.offset, self.free_bytes = self.offset + len(segment), self.free_bytes - len(segment)
        self.file.write(segment)
        return offset


def _write_contiguous(
    file: BinaryIO, offset: int, block: Block, frames: Iterator[np.ndarray], byte_order: Any
) -> None:
    for index, pixels in enumerate(frames):
        stored = np.moveaxis(pixels, -1, 0) if block.is_planar else pixels
        file.seek(offset + index * block.layout.bytes)
        file.write(np.ascontiguousarray(stored, pixels.dtype.newbyteorder(byte_order)).data)


def _write_pages(
    output: TiffFile, allocator: _SegmentAllocator, block: Block, pixels: np.ndarray, quality: int | None
) -> None:
    for offset, values in zip(block.page_offsets, pixels.reshape(len(block.page_offsets), -1), strict=True):
        page = read_page(output, offset)
        segments = _encode_segments(page, np.moveaxis(values.reshape(*page.shaped[1:], -1), -1, 0), quality)
        offsets = [allocator.store(segment) for segment in segments]
        if not output.is_bigtiff and max(offsets) >= 2**32:
            raise InputError("the output would exceed 4 GB; save the input as BigTIFF first")
        kind = "Tile" if "TileOffsets" in page.tags else "Strip"
        dtype = "Q" if output.is_bigtiff else "I"
        page.tags[f"{kind}Offsets"].overwrite(offsets, dtype=dtype, erase=False)
        page.tags[f"{kind}ByteCounts"].overwrite(
            [len(segment) for segment in segments], dtype=dtype, erase=False
        )


def _encode_segments(page: Any, pixels: np.ndarray, quality: int | None) -> list[bytes]:
    """Encode `pixels` with the settings of `page` through a temporary TIFF, and return its segments."""
    settings: dict[str, Any] = {"photometric": "minisblack"}
    if page.compression == COMPRESSION.JPEG:
        settings["compressionargs"] = {"level": quality or _DEFAULT_JPEG_QUALITY}
        if page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.RGB) and page.shaped[-1] == 3:
            is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
            settings |= {
                "photometric": "rgb",
                "subsampling": page.subsampling or (2, 2) if is_ycbcr else (1, 1),
            }
            settings["compressionargs"]["outcolorspace"] = "YCbCr" if is_ycbcr else "RGB"
    buffer = io.BytesIO()
    imwrite(
        buffer,
        pixels.reshape(page.shape),
        byteorder=page.parent.byteorder,
        planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
        volumetric=page.imagedepth > 1,
        tile=page.tile,
        rowsperstrip=page.rowsperstrip or None,
        compression=page.compression,
        predictor=page.predictor,
        metadata=None,
        **settings,
    )
    data = buffer.getvalue()
    buffer.seek(0)
    with buffer, open_tiff(buffer) as written:
        encoded = written.pages.first
        if encoded.chunks != page.chunks or len(encoded.dataoffsets) != len(page.dataoffsets):
            raise InputError(f"strips or tiles of shape {page.chunks} cannot be written")
        segments = zip(encoded.dataoffsets, encoded.databytecounts, strict=True)
        return [data[offset : offset + size] for offset, size in segments]
