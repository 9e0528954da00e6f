"""Rewriting a TIFF whose new pixels need another dtype or encoding, with its pages, SubIFDs and tags."""

import itertools
import json
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from tifffile import DATATYPE, PHOTOMETRIC, TIFF, TiffWriter, imagej_metadata_tag

from tfwave.images.codecs.tiff import ome, tags
from tfwave.images.codecs.tiff.pages import GDAL_NODATA_TAG, Block, get_compression_name, read_page
from tfwave.images.codecs.tiff.reader import Reader
from tfwave.images.codecs.tiff.writer import get_sample_settings
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import change_depth

_KEPT_COMPRESSIONS = {"LZW", "LZMA", "ZSTD"}
_COLOR_MAP_TAG = 320
# Tags that tifffile writes itself, or that describe the old encoding: ranges, fax options and JPEG settings.
_ENCODING_TAGS = TIFF.TAG_FILTERED | {
    *(254, 280, 281, 282, 283, 288, 289, 292, 293, 296, 340, 341, 347, *range(512, 522), *range(529, 533)),
}
_IMAGEJ_METADATA_TAGS = (50838, 50839)
_LEVEL_TAGS = (50714, 50717)


def write_transcoded(file: BinaryIO, source: Reader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a new TIFF with the structure and tags of `source` and the pixels of `frames`."""
    blocks, tiff = source.blocks, source.tiff
    is_big = sum(layout.bytes for layout in source.layouts) > tags.MAX_CLASSIC_BYTES
    # ImageJ locates every frame from the first IFD, so its frames must be contiguous.
    is_contiguous = (
        tiff.is_imagej
        and not tiff.is_ome
        and all(
            block.data_offset and block.layout == blocks[0].layout and not block.is_subifd for block in blocks
        )
        and len(source.selected_blocks) == len(blocks)
    )
    is_truncated = is_contiguous and is_big and not tiff.is_bigtiff
    is_bigtiff = tiff.is_bigtiff or (is_big and not is_contiguous)
    with TiffWriter(file, bigtiff=is_bigtiff, byteorder=tiff.byteorder, ome=False, shaped=True) as writer:
        if is_contiguous:
            page = read_page(tiff, blocks[0].page_offsets[0])
            settings = _get_page_settings(source, blocks[0], page, options)
            if is_truncated and options.provenance:  # Past 4 GB, the first IFD cannot be extended later.
                history = options.provenance.encode()
                settings["extratags"].append((tags.IMAGE_HISTORY_TAG, "s", 0, history, True))
            planes = (_arrange_samples(frame.pixels, blocks[0], page) for frame in frames)
            first = next(planes)
            shape = (len(source.layouts), *first.shape)
            writer.write(
                itertools.chain([first], planes),
                shape=shape,
                dtype=first.dtype,
                truncate=is_truncated,
                **settings,
            )
        else:
            for index in range(len(blocks)):
                _write_block(writer, source, index, frames, options)
    if not is_truncated:
        tags.extend_first_ifd(file, source.read_exif_directories(), options.provenance)
    if tiff.is_micromanager or (tiff.is_bigtiff and tiff.pages.first.is_scanimage):
        source.add_note("dropped the vendor header that precedes the TIFF tags")


def _write_block(
    writer: TiffWriter, source: Reader, index: int, frames: Iterator[Frame], options: WriteOptions
) -> None:
    block = source.blocks[index]
    following = (source.blocks[other] for other in range(index + 1, len(source.blocks)))
    children = itertools.takewhile(lambda child: child.is_subifd and not block.is_subifd, following)
    subifd_count = sum(child.frame_count * len(child.page_offsets) for child in children)
    for frame_index in range(block.frame_count):
        pixels = next(frames).pixels if block.is_selected else source.decode_block(block)[frame_index]
        for page_index, offset in enumerate(block.page_offsets):
            page = read_page(source.tiff, offset)
            settings = _get_page_settings(source, block, page, options)
            if frame_index:
                settings["extratags"] = []
            if block.is_ancillary or block.layout.depth == 1:
                values = page.asarray(squeeze=False)[:, frame_index]
                values = _arrange_samples(np.moveaxis(values, 0, -1), block, page)
            elif len(block.page_offsets) > 1:
                values = pixels.reshape(len(block.page_offsets), *page.shape)[page_index]
            else:
                values = _arrange_samples(pixels, block, page)
                if bits := block.layout.bits:  # Undo the reader's scaling to the full range of the dtype.
                    container_bits = 8 * block.layout.dtype.itemsize
                    if values.dtype == block.layout.dtype:
                        values, settings["bitspersample"] = change_depth(values, container_bits, bits), bits
                        settings["compression"] = None
                    elif values.dtype.kind == "f":
                        values = values * values.dtype.type((2**bits - 1) / (2**container_bits - 1))
            is_last = (frame_index + 1, page_index + 1) == (block.frame_count, len(block.page_offsets))
            predictor = bool(settings["compression"]) and values.dtype.kind in "iu" and values.itemsize < 8
            writer.write(
                values,
                predictor=predictor,
                subifds=subifd_count if is_last and subifd_count else None,
                **settings,
            )


def _arrange_samples(pixels: np.ndarray, block: Block, page: Any) -> np.ndarray:
    """Return one frame in the shape in which its page stores it."""
    pixels = pixels.reshape(page.imagelength, page.imagewidth, -1)
    return (
        pixels[..., 0] if pixels.shape[-1] == 1 else np.moveaxis(pixels, -1, 0) if block.is_planar else pixels
    )


def _get_page_settings(source: Reader, block: Block, page: Any, options: WriteOptions) -> dict[str, Any]:
    """Return the `TiffWriter.write` arguments that reproduce `page` with new pixels."""
    is_copied = not block.is_selected or block.layout.depth == 1
    keeps_dtype = is_copied or options.keeps_dtype(block.layout.dtype)
    settings = get_sample_settings(block.layout)
    if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.CFA) or block.is_ancillary:
        settings["photometric"] = page.photometric
    elif page.photometric == PHOTOMETRIC.PALETTE and not block.is_palette:
        if keeps_dtype and page.bitspersample in (8, 16):
            settings |= {"photometric": "palette", "colormap": page.colormap}
        elif not source.tiff.is_imagej:
            source.add_note("dropped the lookup table")
    if len(block.page_offsets) > 1:
        settings["extrasamples"] = ["unspecified"] * (page.samplesperpixel - 1) or None
        settings["planarconfig"] = "contig" if page.samplesperpixel > 1 else None
    elif block.is_planar:
        settings["planarconfig"] = "separate"
    compression = get_compression_name(page)
    has_resolution = "XResolution" in page.tags and "YResolution" in page.tags
    return settings | {
        "compression": None
        if compression == "NONE"
        else compression
        if compression in _KEPT_COMPRESSIONS
        else "zlib",
        "tile": page.tile[-2:]
        if page.is_tiled and not (page.tilelength % 16 or page.tilewidth % 16)
        else None,
        "subfiletype": page.subfiletype,
        "resolution": (page.tags.valueof(282), page.tags.valueof(283)) if has_resolution else None,
        "resolutionunit": page.resolutionunit if has_resolution else None,
        "extratags": list(_copy_tags(source, block, page, options, keeps_dtype)),
        "software": False,
        "metadata": None,
    }


def _copy_tags(
    source: Reader, block: Block, page: Any, options: WriteOptions, keeps_dtype: bool
) -> Iterator[Any]:
    """Yield the tags of `page` as tifffile `extratags`, updated for the output."""
    scale = 1 if keeps_dtype else options.get_scale(block.layout.dtype)
    ranges = scale != 1 and (page.tags.valueof(_IMAGEJ_METADATA_TAGS[1]) or {}).get("Ranges")
    if ranges:
        metadata = page.tags.valueof(_IMAGEJ_METADATA_TAGS[1]) | {
            "Ranges": [scale * value for value in ranges]
        }
        yield from imagej_metadata_tag(metadata, source.tiff.byteorder)
    for tag in page.tags:
        if tag.code in _ENCODING_TAGS or (ranges and tag.code in _IMAGEJ_METADATA_TAGS):
            continue
        if tag.code in tags.OFFSET_TAGS or tag.dtype in (DATATYPE.IFD, DATATYPE.IFD8):
            source.add_note(f"dropped the tag {tag.name}")
            continue
        # ImageJ applies a color map to gray pixels of any depth.
        if tag.code == _COLOR_MAP_TAG and (block.is_palette or keeps_dtype or not source.tiff.is_imagej):
            continue
        value: Any = tags.read_tag_bytes(tag)
        if tag.code == tags.DESCRIPTION_TAG:
            value = _update_description(value.rstrip(b"\0"), source, block, options, keeps_dtype)
        elif tag.code == GDAL_NODATA_TAG:
            nodata = block.layout.nodata
            value = b"" if block.is_palette else b"%d" % (scale * nodata) if nodata and scale != 1 else value
        elif tag.code in _LEVEL_TAGS and scale != 1:
            source.add_note(f"dropped the tag {tag.name}")
            continue
        elif tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):
            # tifffile doubles the count of a rational value that is passed as bytes.
            value = struct.unpack(f"{source.tiff.byteorder}{2 * tag.count}{tag.dataformat[1]}", value)
        if value:
            yield tag.code, tag.dtype, tag.count, value, True


def _update_description(
    text: bytes, source: Reader, block: Block, options: WriteOptions, keeps_dtype: bool
) -> bytes:
    if text.rstrip().endswith(b"OME>"):
        text = ome.detach_from_dataset(text, source.path, options.name)
        text = text if keeps_dtype else ome.set_pixel_type(text, np.dtype(options.dtype))
        return ome.add_provenance(text, options.provenance)
    if text.startswith(b"ImageJ=") and not keeps_dtype:
        if b"\ncf=" in text:
            source.add_note("ImageJ's intensity calibration does not apply to the new dtype")
        scale = options.get_scale(block.layout.dtype)
        return re.sub(
            rb"(?m)^(min|max)=([\d.]+)$", lambda line: b"%b=%r" % (line[1], scale * float(line[2])), text
        )
    if text.startswith(b"{") and b'"shape"' in text and (array := block.array):
        array = {key: value for key, value in array.items() if key != "truncated" and value != ""}
        return b"" if block.is_palette else json.dumps(array).encode()
    return text
