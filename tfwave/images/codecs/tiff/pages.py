"""Walking the image file directories (IFDs) of a TIFF, and interpreting their pixels."""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from tfwave.errors import InputError
from tfwave.images.frame import Mosaic
from tfwave.images.limits import MAX_DEFLATE_RATIO, check_frame_count, check_memory, check_stored_size
from tfwave.images.reader import TRUNCATED, FrameHeader

GDAL_NODATA_TAG = 42113

_PATCHABLE_COMPRESSIONS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD", "JPEG"}
_IMAGE_PHOTOMETRICS = {"MINISWHITE", "MINISBLACK", "RGB", "PALETTE", "SEPARATED", "CFA"}
_ANCILLARY_PHOTOMETRICS = {"MASK", "DEPTH_MAP", "SEMANTIC_MASK"}
# The longest output of one code or block, divided by its encoded size.
_MAX_COMPRESSION_RATIOS = {
    "ADOBE_DEFLATE": MAX_DEFLATE_RATIO,
    "DEFLATE": MAX_DEFLATE_RATIO,
    "LZW": 4096,
    "PACKBITS": 64,
    "LZMA": 2**14,
    "ZSTD": 2**15,
}
_MAX_LOOKUP_TABLE_STEPS = 32  # Some ImageJ lookup tables are piecewise constant.
_CFA_COLORS = "RGBCMYW"


@dataclass(slots=True)
class Block:
    """The pages that are decoded together: usually one page, which is one frame.

    Attributes:
        page_offsets: The file offsets of their IFDs.
        data_offset: The file offset of the frames if they are contiguous and uncompressed, else None.
        is_preview: Whether this is a thumbnail or a reduced level of a pyramid.
        is_ancillary: Whether this is a mask or a depth map, which is never denoised.
        is_palette: Whether the pixels are indices into a color table instead of intensities.
        is_patchable: Whether new pixels can be stored with the same encoding.
        array: The shape and axes from a tifffile description, if one starts at this block.
        is_selected: Whether the reader yields its frames. Writers copy the other blocks.
    """

    page_offsets: list[int]
    layout: FrameHeader
    frame_count: int
    data_offset: int | None
    is_planar: bool
    is_preview: bool
    is_ancillary: bool
    is_palette: bool
    is_patchable: bool
    is_inverted: bool
    is_subifd: bool
    array: dict[str, Any] | None
    is_selected: bool = False


def open_tiff(file: Path | BinaryIO) -> TiffFile:
    """Open a TIFF without the vendor modes in which tifffile loads every page at once."""
    return TiffFile(file, name="image.tif", is_lsm=False, is_ndpi=False, is_scanimage=False)


def read_page(tiff: TiffFile, offset: int) -> Any:
    """Return the `TiffPage` whose IFD is at `offset`."""
    tiff.filehandle.seek(offset)
    return TiffPage(tiff, index=0)


def get_compression_name(page: Any) -> str:
    """Return the name of the compression of `page`, whose attribute is a plain 1 if the tag is absent."""
    return COMPRESSION(page.compression).name if page.compression in COMPRESSION else str(page.compression)


def find_blocks(tiff: TiffFile) -> list[Block]:
    """Return the blocks of a TIFF, each page followed by its SubIFDs.

    Raises:
        InputError: If the file is truncated, or has pixels that are unsupported or that it cannot hold.
    """
    blocks: list[Block] = []
    pages, axes, nodata = _walk_pages(tiff), "", None
    for page, is_subifd in pages:
        # GDAL may store the tag only on the full-resolution page.
        nodata = _parse_nodata(page) if GDAL_NODATA_TAG in page.tags or not page.is_reduced else nodata
        block = _create_block(page, is_subifd, nodata)
        array = block.array or {}
        axes = array["axes"] if array else axes
        # By default, tifffile stores any three or four planes as RGB or RGBA.
        if axes and "S" not in axes and block.layout.rgb and not block.is_palette:
            block.layout = replace(block.layout, rgb=False, alpha=(), premultiplied=False)
        page_count = math.prod(array["shape"]) // page.size if array else 1
        if array.get("truncated") and block.data_offset:
            blocks.append(replace(block, frame_count=page_count * block.frame_count))
        elif not block.is_palette and (layout := _get_channels_last_layout(array, block.layout)):
            offsets = [page.offset]
            for row, _ in itertools.islice(pages, page_count - 1):
                if row.hash != page.hash:
                    raise InputError(
                        f"the pages of its array of shape {array['shape']} differ in size or encoding"
                    )
                offsets.append(row.offset)
            if len(offsets) < page_count:
                raise InputError(TRUNCATED)
            step = layout.bytes // page.nbytes
            block = replace(block, layout=layout, frame_count=1, data_offset=None)
            for start in range(0, page_count, step):
                blocks.append(replace(block, page_offsets=offsets[start : start + step]))
                block.array = None
        else:
            blocks.append(block)

    if len(blocks) == 1 and tiff.pages.first.compression == COMPRESSION.NONE and not tiff.is_ome:
        frame_count = _count_implicit_frames(tiff, blocks[0].layout)
        if frame_count > 1 and not blocks[0].data_offset:
            raise InputError(f"its metadata lists {frame_count} frames, but only the first can be located")
        blocks[0].frame_count = max(blocks[0].frame_count, frame_count)
    for block in blocks:
        if (
            block.data_offset
            and block.data_offset + block.frame_count * block.layout.bytes > tiff.filehandle.size
        ):
            raise InputError(TRUNCATED)
    check_frame_count(sum(block.frame_count for block in blocks))
    return blocks


def _count_implicit_frames(tiff: TiffFile, layout: FrameHeader) -> int:
    """Count the frames of a MetaMorph stack, or an ImageJ stack over 4 GB, which have only one IFD."""
    if tiff.is_stk:
        return tiff.pages.first.tags["UIC2tag"].count
    image_count = int((tiff.imagej_metadata or {}).get("images", 1))
    return image_count if layout.rgb and layout.depth == 8 else image_count // layout.samples


def _walk_pages(tiff: TiffFile) -> Iterator[tuple[Any, bool]]:
    """Yield each page and whether it is a SubIFD. tifffile would stop silently at a broken link."""
    file, form = tiff.filehandle, tiff.tiff
    file.seek(form.offsetsize)
    pending, visited = [(struct.unpack(form.offsetformat, file.read(form.offsetsize))[0], False)], set()
    while pending:
        offset, is_subifd = pending.pop()
        if not offset or offset in visited:
            continue
        visited.add(offset)
        try:
            file.seek(min(offset, file.size))
            (tag_count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
            file.seek(min(tag_count * form.tagsize, file.size), 1)
            pending.append((struct.unpack(form.offsetformat, file.read(form.offsetsize))[0], is_subifd))
        except struct.error:
            raise InputError(TRUNCATED) from None
        page = read_page(tiff, offset)
        pending += [(child, True) for child in reversed(page.subifds or ())]
        yield page, is_subifd


def _create_block(page: Any, is_subifd: bool, nodata: float | None) -> Block:
    separate_samples, depth, height, width, contiguous_samples = page.shaped
    samples, bits = separate_samples * contiguous_samples, page.bitspersample
    compression = get_compression_name(page)
    code = page.photometric if "PhotometricInterpretation" in page.tags else PHOTOMETRIC.MINISBLACK
    photometric = getattr(code, "name", code)
    if photometric == "YCBCR" and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        photometric = "RGB"  # The decoder converts it.
    if page.dtype is None or photometric not in _IMAGE_PHOTOMETRICS | _ANCILLARY_PHOTOMETRICS:
        raise InputError(f"TIFF pixels with photometric={photometric} and {bits} bits are not supported")

    is_palette = photometric == "PALETTE" and not _is_lookup_table(page)
    dtype = np.dtype(np.uint8 if page.dtype.kind == "b" else page.dtype)
    is_packed = isinstance(bits, int) and bits < min(8 * dtype.itemsize, 16) and dtype.kind == "u"
    extras = enumerate(page.extrasamples, samples - len(page.extrasamples))
    alpha = tuple(index for index, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED and 0 < index < samples)
    if is_palette:
        alpha = tuple(index + 2 for index in alpha)
        layout = FrameHeader(height, width, samples + 2, np.dtype(np.uint8), True, alpha)
    else:
        scale = (2 ** (8 * dtype.itemsize) - 1) / (2**bits - 1) if is_packed else 1
        layout = FrameHeader(
            *(height, width, samples, dtype),
            rgb=samples >= 3 and photometric == "RGB",
            alpha=alpha,
            cmyk=photometric == "SEPARATED",
            bits=bits if is_packed else None,
            premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            nodata=float(np.rint(nodata * scale)) if nodata and is_packed else nodata,
            mosaic=_parse_mosaic(page, scale) if samples == 1 else None,
        )

    _check_segments(page, compression)

    is_plain = not is_palette and bits == 8 * dtype.itemsize
    is_contiguous = (
        is_plain
        and page.is_final
        and sum(page.databytecounts) >= page.nbytes
        and not (separate_samples > 1 and depth > 1)
    )
    if not is_contiguous:
        check_memory(page.nbytes, f"a page of shape {page.shape}")
    is_encodable = is_plain and compression in _PATCHABLE_COMPRESSIONS and page.fillorder == 1
    return Block(
        page_offsets=[page.offset],
        layout=layout,
        frame_count=depth,
        data_offset=page.dataoffsets[0] if is_contiguous else None,
        is_planar=separate_samples > 1,
        is_preview=bool(page.is_reduced),
        is_ancillary=bool(page.is_mask) or photometric in _ANCILLARY_PHOTOMETRICS,
        is_palette=is_palette,
        is_patchable=layout.depth == 1 or is_encodable,
        is_inverted=photometric == "MINISWHITE" and dtype.kind == "u",
        is_subifd=is_subifd,
        array=_parse_array_description(page),
    )


def _check_segments(page: Any, compression: str) -> None:
    """Check that the strips or tiles of `page` are in the file and can hold its pixels."""
    file_size = page.parent.filehandle.size
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if not segments or max(offset + size for offset, size in segments) > file_size:
        raise InputError(TRUNCATED)
    if not page.size:
        return
    sizes = [size for offset, size in segments if offset and size]  # GDAL omits tiles without data.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else min(page.bitspersample)
    decoded_bytes = page.size * bits // 8 * len(sizes) // len(segments)
    if compression == "NONE":
        check_stored_size(decoded_bytes, file_size, 1)
    elif len(segments) < (segment_count := math.prod(page.chunked)):
        raise InputError(
            f"a page of shape {page.shape} has {len(segments)} of {segment_count} strips or tiles"
        )
    elif compression in _MAX_COMPRESSION_RATIOS:
        check_stored_size(decoded_bytes, sum(sizes), _MAX_COMPRESSION_RATIOS[compression])
    if page.is_tiled:
        check_memory(math.prod(page.chunks) * page.dtype.itemsize, f"a tile of shape {page.chunks}")


def _parse_nodata(page: Any) -> float | None:
    """Return the GDAL_NODATA value. NaN needs no marker, and `page.nodata` is 0 if the tag is absent."""
    try:
        value = float(str(page.tags.valueof(GDAL_NODATA_TAG)).replace(",", "."))
    except ValueError:
        return None
    return None if math.isnan(value) else value


def _parse_mosaic(page: Any, scale: float) -> Mosaic | None:
    """Return the TIFF/EP color filter array, with its DNG levels multiplied by `scale`."""
    codes = list(page.tags.valueof("CFAPattern", ()))
    row_count, column_count = page.tags.valueof("CFARepeatPatternDim", (2, 2))
    if not codes or len(codes) != row_count * column_count or max(codes) >= len(_CFA_COLORS):
        return None
    letters = "".join(_CFA_COLORS[code] for code in codes)
    black_levels, white_levels = (_read_numbers(page, name) * scale for name in ("BlackLevel", "WhiteLevel"))
    return Mosaic(
        tuple(letters[start : start + column_count] for start in range(0, len(letters), column_count)),
        tuple(black_levels.tolist()) if len(black_levels) in (1, len(codes)) else (),
        float(white_levels[0]) if len(white_levels) else None,
    )


def _read_numbers(page: Any, name: str) -> np.ndarray:
    values = np.array(page.tags.valueof(name, ()), float, ndmin=1)
    is_rational = values.size and page.tags[name].dataformat.startswith("2")
    return values[::2] / np.maximum(values[1::2], 1) if is_rational else values


def _is_lookup_table(page: Any) -> bool:
    """Return whether the color table is a smooth function of intensity, unlike a palette."""
    if page.bitspersample == 1 or page.bitspersample > 8:
        return True
    table = page.colormap.astype(np.int32)
    steps = np.abs(np.diff(table)).max(axis=0)
    large_step_count = np.count_nonzero(steps > table.max() / 8)
    if page.parent.is_imagej or page.parent.is_ome:
        return bool(large_step_count <= _MAX_LOOKUP_TABLE_STEPS)
    return bool(page.bitspersample == 8 and 8 * large_step_count < np.count_nonzero(steps))


def _parse_array_description(page: Any) -> dict[str, Any] | None:
    """Return the tifffile description of the array that starts at `page`, if it matches the page shape."""
    try:
        description = json.loads(page.description if page.description.startswith("{") else "{}")
        shape, axes = description["shape"], str(description.get("axes", "")).upper()
        if not all(type(size) is int and size > 0 for size in shape):
            return None
    except ValueError, KeyError, TypeError:
        return None
    array_shape, page_shape = ([size for size in sizes if size > 1] for sizes in (shape, page.shape))
    if array_shape[len(array_shape) - len(page_shape) :] != page_shape:
        return None
    return description | {"axes": axes if len(axes) == len(shape) else ""}


def _get_channels_last_layout(array: dict[str, Any], page: FrameHeader) -> FrameHeader | None:
    """Return the frame layout of an array with axes such as ZYXC, whose pages are image rows."""
    axes, shape = array.get("axes", ""), array.get("shape", ())
    if not {"X", "Y"} <= set(axes):
        return None
    first, last = sorted([axes.index("Y"), axes.index("X")])
    size = (shape[first], shape[last], math.prod(shape[last + 1 :]))
    if math.prod(shape[first + 1 : last]) > 1:
        raise InputError(f"its axes are {axes}; save it with Y and X adjacent")
    if math.prod(size) <= page.height * page.width * page.samples and size[:2] == (page.height, page.width):
        return None
    return FrameHeader(*size, page.dtype, nodata=page.nodata)
