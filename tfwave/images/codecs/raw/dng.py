"""Writing a `Negative` as a DNG, and developing one with LibRaw."""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, TiffWriter

from tfwave.images.codecs.raw.ifd import Code, Ifd, Tag, get_numbers, serialize_ifd
from tfwave.images.codecs.raw.libraw import open_raw, rawpy
from tfwave.images.codecs.raw.negative import MIN_SIZE, Negative

# The tags that the DNG specification assigns to the raw IFD. The others belong to the first IFD.
_RAW_IFD_CODES = {
    *(33421, 33422, 50710, 50711, *range(50713, 50721), 50733, 50737, 50738, 50780, 50829, 50830, 50935),
    *(51008, 51009, 51022, 51125, 52525),
}
_GEOMETRY_CODES = {
    *(Code.ActiveArea, Code.MaskedAreas, Code.DefaultCropOrigin, Code.DefaultCropSize),
    *(Code.BlackLevelDeltaH, Code.BlackLevelDeltaV),
}
_MAX_TILE_SIZE = 256
_MIN_PREVIEW_SIZE, _PREVIEW_QUALITY = 1024, 85
_SRGB_CURVE = (2.4, 12.92)
_SRGB_PREVIEW = 2


def write_dng(file: BinaryIO, negative: Negative) -> None:
    """Write a JPEG preview in the first IFD, and the samples as lossless JPEG tiles in its SubIFD.

    Args:
        file: An empty file, open for reading and writing.
        negative: The image.
    """
    metadata, samples = negative.metadata, negative.samples
    linked_ifds = {
        code: ifd for code, ifd in ((Code.ExifIFD, metadata.exif), (Code.GPSIFD, metadata.gps)) if ifd
    }
    # tifffile does not write these pointers. It writes the unassigned codes before them, replaced below.
    placeholders = {code - 1: Tag(DATATYPE.LONG, (0,)) for code in linked_ifds}
    main_tags = {code: tag for code, tag in negative.tags.items() if code not in _RAW_IFD_CODES}
    raw_tags = {code: tag for code, tag in negative.tags.items() if code in _RAW_IFD_CODES}
    main_tags[Code.PreviewColorSpace] = Tag(DATATYPE.LONG, (_SRGB_PREVIEW,))
    preview = _render_preview(negative)
    # LibRaw misreads a tile that is wider than the image. TIFF requires a multiple of 16.
    tile_size = min(_MAX_TILE_SIZE, samples.shape[1] // 16 * 16)
    with TiffWriter(file, byteorder=metadata.byte_order, shaped=False) as writer:
        writer.write(
            preview,
            photometric="rgb",
            compression="jpeg",
            compressionargs={"level": _PREVIEW_QUALITY},
            rowsperstrip=len(preview),
            subfiletype=1,
            subifds=1,
            software=False,
            extratags=_convert_tags(main_tags | placeholders),
        )
        writer.write(
            _encode_tiles(samples, tile_size),
            shape=_squeeze_samples(samples).shape,
            dtype=samples.dtype,
            tile=(tile_size, tile_size),
            compression=COMPRESSION.JPEG,
            bitspersample=16,
            **_get_raw_settings(negative, raw_tags),
        )

    order = metadata.byte_order
    file.seek(4)
    file.seek(*struct.unpack(order + "I", file.read(4)))
    (entry_count,), entries_offset = struct.unpack(order + "H", file.read(2)), file.tell()
    codes = [code for (code,) in struct.iter_unpack(order + "H10x", file.read(12 * entry_count))]
    # tifffile gives SubIFDs the type IFD, where DNG readers expect LONG.
    file.seek(entries_offset + 12 * codes.index(Code.SubIFDs))
    file.write(struct.pack(order + "HH", Code.SubIFDs, DATATYPE.LONG))
    for code, ifd in linked_ifds.items():
        file.write(bytes(file.seek(0, io.SEEK_END) % 2))
        offset = file.tell()
        file.write(serialize_ifd(ifd, offset, order))
        file.seek(entries_offset + 12 * codes.index(code - 1))
        file.write(struct.pack(order + "HHII", code, DATATYPE.LONG, 1, offset))


def develop_negative(negative: Negative, bits: int) -> np.ndarray:
    """Return the default crop as sRGB, unrotated, with the as-shot white balance and no brightening.

    Args:
        negative: The image.
        bits: 8 or 16.
    """
    pixels = _run_libraw(negative, output_bps=bits)
    # LibRaw resamples non-square pixels, and may trim the active area by a row or a column.
    sizes = zip(
        negative.default_crop, pixels.shape, negative.samples[negative.active_area].shape, strict=False
    )
    region = []
    for span, size, active_size in sizes:
        scale = size / active_size if size > active_size else 1
        region.append(slice(round(span.start * scale), round(span.stop * scale)))
    return pixels[tuple(region)]


def _run_libraw(negative: Negative, **settings: Any) -> np.ndarray:
    buffer = io.BytesIO()
    with TiffWriter(buffer, byteorder=negative.metadata.byte_order, shaped=False) as writer:
        writer.write(_squeeze_samples(negative.samples), **_get_raw_settings(negative, negative.tags))
    with open_raw(buffer) as raw:
        return raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            gamma=_SRGB_CURVE,
            user_flip=0,
            **settings,
        )


def _render_preview(negative: Negative) -> np.ndarray:
    """Develop the default crop at a reduced size, after binning each site of the repeating cell."""
    periods = [
        get_numbers(negative.tags, code, 1, 1)
        for code in (Code.CFARepeatPatternDim, Code.BlackLevelRepeatDim)
    ]
    cell = np.lcm.reduce(np.array(periods, int))
    region = tuple(
        slice(span.start // size * size, span.stop)
        for span, size in zip(negative.default_crop, cell, strict=True)
    )
    samples = negative.samples[negative.active_area][region]
    half_size = negative.mosaic is not None and max(samples.shape) >= 2 * _MIN_PREVIEW_SIZE
    factor = max(samples.shape) // (_MIN_PREVIEW_SIZE * (1 + half_size))
    factor = max(min(factor, min(samples.shape[:2]) // MIN_SIZE), 1)
    rows, columns = (
        size // (factor * cell_size) for size, cell_size in zip(samples.shape, cell, strict=False)
    )
    blocks = samples[: rows * factor * cell[0], : columns * factor * cell[1]]
    blocks = blocks.reshape(rows, factor, cell[0], columns, factor, cell[1], -1)
    total = sum(blocks[:, y, :, :, x].astype(np.uint32) for y, x in np.ndindex(factor, factor))
    binned = (np.asarray(total) // factor**2).astype(np.uint16).reshape(rows * cell[0], columns * cell[1], -1)
    tags = {code: tag for code, tag in negative.tags.items() if code not in _GEOMETRY_CODES}
    pixels = _run_libraw(
        replace(negative, samples=binned, tags=tags),
        half_size=half_size,
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,
    )
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _get_raw_settings(negative: Negative, tags: Ifd) -> dict[str, Any]:
    """Return the `TiffWriter.write` arguments of a raw IFD."""
    is_color = negative.samples.shape[2] > 1
    subfile_type = {Code.NewSubfileType: Tag(DATATYPE.LONG, (0,))}
    return {
        "photometric": PHOTOMETRIC.CFA if negative.mosaic else PHOTOMETRIC.LINEAR_RAW,
        "planarconfig": "contig" if is_color else None,
        "extrasamples": False,
        "software": False,
        "extratags": _convert_tags(subfile_type | tags),
    }


def _squeeze_samples(samples: np.ndarray) -> np.ndarray:
    return samples[..., 0] if samples.shape[2] == 1 else samples


def _convert_tags(tags: Ifd) -> list[tuple]:
    return [(int(code), tag.datatype, tag.value_count, tag.values, False) for code, tag in tags.items()]


def _encode_tiles(samples: np.ndarray, tile_size: int) -> Iterator[bytes]:
    height, width, sample_count = samples.shape
    # With two components, each mosaic sample is predicted from the previous one of its color.
    component_count, color_space = (3, "RGB") if sample_count == 3 else (2, "UNKNOWN")
    for row, column in np.ndindex(math.ceil(height / tile_size), math.ceil(width / tile_size)):
        tile = samples[row * tile_size :, column * tile_size :][:tile_size, :tile_size]
        tile = np.pad(tile, ((0, tile_size - tile.shape[0]), (0, tile_size - tile.shape[1]), (0, 0)))
        yield bytes(
            imagecodecs.jpeg8_encode(
                tile.reshape(tile_size, -1, component_count),
                lossless=True,
                predictor=1,
                bitspersample=16,
                colorspace=color_space,
                outcolorspace=color_space,
            )
        )
