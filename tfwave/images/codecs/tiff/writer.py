"""Writing a TIFF or OME-TIFF from a file of another format."""

import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from tifffile import OmeXml, TiffWriter

from tfwave.errors import InputError
from tfwave.images.codecs.tiff import ome
from tfwave.images.codecs.tiff.tags import (
    EXIF_TAGS,
    MAX_CLASSIC_BYTES,
    extend_first_ifd,
    read_exif_directories,
)
from tfwave.images.frame import Frame, FramePosition
from tfwave.images.options import WriteOptions
from tfwave.images.reader import FrameHeader, ImageReader, Metadata

_XMP_TAG, _ORIENTATION_TAG = 700, 274
_OME_NAME = re.compile(r".*\.ome\.\w+", re.IGNORECASE | re.DOTALL)


def write_converted(
    file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions
) -> None:
    """Write `frames` as one page each. Microscope files, and names such as a.ome.tif, get OME-XML."""
    from tfwave.images.exif import parse_exif

    exif = parse_exif(source.metadata.exif)
    is_ome = bool(source.metadata.ome_images or _OME_NAME.fullmatch(options.name))
    description = _build_ome_xml(source, options.provenance) if is_ome else _build_array_description(source)
    tags = _convert_metadata(source.metadata, exif, has_description=description is not None)
    is_big = sum(layout.bytes for layout in source.layouts) > MAX_CLASSIC_BYTES
    with TiffWriter(file, bigtiff=is_big, ome=False, shaped=False) as writer:
        for layout, frame in zip(source.layouts, frames, strict=True):
            pixels = frame.pixels[..., 0] if layout.samples == 1 else frame.pixels
            pixels = pixels > 127 if layout.depth == 1 and layout.samples == 1 and not is_ome else pixels
            writer.write(
                pixels,
                description=description,
                software=False,
                compression="zlib",
                compressionargs={"level": 2},
                predictor=pixels.dtype.kind in "iu" and pixels.dtype.itemsize < 8,
                **get_sample_settings(layout),
                **tags,
            )
            description = None
    extend_first_ifd(file, read_exif_directories(io.BytesIO(source.metadata.exif)), options.provenance)


def get_sample_settings(layout: FrameHeader) -> dict[str, Any]:
    """Return the `TiffWriter.write` arguments that describe the samples of `layout`."""
    photometric, count = ("separated", 4) if layout.cmyk else ("rgb", 3) if layout.rgb else ("minisblack", 1)
    alpha = "assocalpha" if layout.premultiplied else "unassalpha"
    extras = [alpha if index in layout.alpha else "unspecified" for index in range(count, layout.samples)]
    planar = "contig" if layout.samples > 1 else None
    return {"photometric": photometric, "planarconfig": planar, "extrasamples": extras or None}


def _split_series(source: ImageReader) -> Iterator[tuple[FrameHeader, str, tuple[int, ...]]]:
    """Yield the layout, outer axes and outer shape of each run of frames."""

    def get_key(item: tuple[FrameHeader, FramePosition | None]) -> tuple[FrameHeader, int | None]:
        return item[0], item[1].series if item[1] else None

    for _, group in itertools.groupby(zip(source.layouts, source.positions, strict=True), get_key):
        (layout, position), *others = group
        if position and math.prod(position.shape) == len(others) + 1:
            yield layout, position.axes, position.shape
        else:
            yield layout, "Q", (len(others) + 1,)


def _get_frame_axes(layout: FrameHeader) -> tuple[str, tuple[int, ...]]:
    shape = (layout.height, layout.width, layout.samples)
    return ("YXS", shape) if layout.samples > 1 else ("YX", shape[:2])


def _build_array_description(source: ImageReader) -> bytes | None:
    """Return a tifffile description, if the frames are one stack that would otherwise lose its axes."""
    (layout, axes, shape), *others = _split_series(source)
    if others or axes in ("", "Q"):
        return None
    frame_axes, frame_shape = _get_frame_axes(layout)
    return json.dumps({"shape": shape + frame_shape, "axes": axes + frame_axes}).encode()


def _build_ome_xml(source: ImageReader, provenance: str) -> bytes:
    xml = OmeXml(Creator="tfwave", UUID="unused")
    attributes = iter(source.metadata.ome_images)
    for layout, axes, shape in _split_series(source):
        frame_axes, frame_shape = _get_frame_axes(layout)
        stored_shape = (math.prod(shape), 1, 1, layout.height, layout.width, layout.samples)
        axes = "T" if axes in ("Q", "I") else axes
        if len(set(axes)) < len(axes):
            raise InputError(f"OME-TIFF cannot describe the axes {axes}; name them with --axes")
        xml.addimage(
            layout.dtype, shape + frame_shape, stored_shape, axes=axes + frame_axes, **next(attributes, {})
        )
    # A single file needs no UUID, and the default one would disclose this machine's network address.
    text = xml.tostring(declaration=True).replace(' UUID="urn:uuid:unused"', "", 1)
    return ome.add_provenance(text.encode(), provenance)


def _convert_metadata(metadata: Metadata, exif: Any, has_description: bool) -> dict[str, Any]:
    texts = {tag: exif[tag] for tag in EXIF_TAGS[has_description:] if isinstance(exif.get(tag), str)}
    # Pillow decodes text as Latin-1, so this restores the stored bytes.
    tags: list[Any] = [(tag, "s", 0, text.encode("latin-1"), True) for tag, text in texts.items()]
    tags += [(_ORIENTATION_TAG, "H", 1, metadata.orientation, True)] if _ORIENTATION_TAG in exif else []
    tags += [(_XMP_TAG, "B", len(metadata.xmp), metadata.xmp, True)] if metadata.xmp else []
    dpi = metadata.dpi
    if not dpi and all(exif.get(tag, 0) > 0 for tag in (282, 283)):
        scale = 2.54 if exif.get(296) == 3 else 1
        dpi = float(exif[282]) * scale, float(exif[283]) * scale
    return {
        "extratags": tags,
        "iccprofile": metadata.icc or None,
        "resolution": dpi if dpi and all(dpi) else None,
    }
