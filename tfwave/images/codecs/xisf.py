"""PixInsight XISF, through the optional xisf.

That package's writer keeps one image and some of its metadata, so outputs reuse the header that it parsed.
"""

import copy
import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np

from tfwave.errors import InputError, import_extra
from tfwave.images.frame import Frame, Mosaic
from tfwave.images.limits import check_stored_size
from tfwave.images.options import ReadOptions, WriteOptions
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader

xisf = import_extra("xisf", "scientific", "XISF")

_NAMESPACE = "{http://www.pixinsight.com/xisf}"
_PREAMBLE = struct.Struct("<8sI4x")
_BLOCK_ALIGNMENT = 4096
_MAX_COMPRESSION_RATIO = 2**15  # That of Zstandard, the strongest codec of the format.
_MAX_LOCATION_LENGTH = 64
_ENCODING_ATTRIBUTES = ("compression", "subblocks", "checksum", "byteOrder", "pixelStorage")
_SAMPLE_FORMATS = {"float32": "Float32", "uint16": "UInt16"}


class Reader(ImageReader):
    """An XISF file. By default only its first image is denoised; later ones are rejection maps or masks.

    Attributes:
        indices: The indices of the selected images.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file = xisf.XISF(path)
        self.images = self.file.get_images_metadata()
        self.elements = self.file.get_metadata_xml().findall(f"{_NAMESPACE}Image")
        self.format_specific_content = ["the XISF header"]
        if not self.images:
            raise InputError("the XISF file has no image to denoise")
        for _, offset, size in _find_attachments(self.file.get_metadata_xml()):
            if offset + size > path.stat().st_size:
                raise InputError(TRUNCATED)

    def configure(self, options: ReadOptions) -> None:
        names = [image.get("id", str(index)) for index, image in enumerate(self.images)]
        keys = {extension.upper() for extension in options.extensions} or {"0"}
        self.indices = [index for index, name in enumerate(names) if keys & {"ALL", name.upper(), str(index)}]
        if not self.indices:
            raise InputError(f"it has no image {', '.join(sorted(keys))}; its images are {', '.join(names)}")
        self.layouts = [_create_layout(self.images[index], self.elements[index]) for index in self.indices]
        if copied := [name for index, name in enumerate(names) if index not in self.indices]:
            self.add_note(f"copied {', '.join(copied)} unchanged")
            self.native_only_content = "ancillary images"

    def decode(self) -> Iterator[np.ndarray]:
        for index in self.indices:
            # The package assumes little-endian, planar samples.
            pixels, image = self.file.read_image(index, "channels_first"), self.images[index]
            pixels = pixels.byteswap() if image.get("byteOrder") == "big" else pixels
            yield pixels if image.get("pixelStorage") == "Normal" else np.moveaxis(pixels, 0, -1)


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write `frames` uncompressed, with the header and all other data blocks of `source`."""
    assert isinstance(source, Reader)
    root = copy.deepcopy(source.file.get_metadata_xml())
    elements = root.findall(f"{_NAMESPACE}Image")
    selected = [elements[index] for index in source.indices]
    for index, element in zip(source.indices, selected, strict=True):
        _update_image_element(element, source.images[index]["dtype"], options)
    attachments = list(_find_attachments(root))
    header_bytes = _PREAMBLE.size + len(_serialize(root)) + _MAX_LOCATION_LENGTH * len(attachments)
    file.seek(header_bytes)
    with source.path.open("rb") as original:
        for element, offset, size in attachments:
            if element in selected:
                pixels = np.moveaxis(next(frames).pixels, -1, 0)
                block = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
            else:
                original.seek(offset)
                block = original.read(size)
            file.write(bytes(-file.tell() % _BLOCK_ALIGNMENT))
            element.set("location", f"attachment:{file.tell()}:{len(block)}")
            file.write(block)
    header = _serialize(root)
    file.seek(0)
    file.write(_PREAMBLE.pack(b"XISF0100", len(header)) + header)


def _serialize(root: ElementTree.Element) -> bytes:
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="unicode").encode()


def _find_attachments(root: ElementTree.Element) -> Iterator[tuple[ElementTree.Element, int, int]]:
    for element in root.iter():
        if match := re.fullmatch(r"attachment:(\d+):(\d+)", element.get("location", "")):
            yield element, int(match[1]), int(match[2])


def _create_layout(image: dict[str, Any], element: ElementTree.Element) -> FrameHeader:
    if len(image["geometry"]) != 3 or image["location"][0] != "attachment":
        raise InputError("only two-dimensional XISF images in attached data blocks are supported")
    width, height, samples = image["geometry"]
    color_count = 1 if image.get("colorSpace", "Gray") == "Gray" else 3
    is_rgb = image.get("colorSpace") == "RGB" and samples >= 3
    mosaic = _parse_mosaic(image, element) if samples == 1 else None
    alpha = tuple(range(color_count, min(samples, 2**16)))
    layout = FrameHeader(height, width, samples, image["dtype"], is_rgb, alpha, mosaic=mosaic)
    check_stored_size(
        layout.bytes, image["location"][2], _MAX_COMPRESSION_RATIO if "compression" in image else 1
    )
    return layout


def _parse_mosaic(image: dict[str, Any], element: ElementTree.Element) -> Mosaic | None:
    if (array := element.find(f"{_NAMESPACE}ColorFilterArray")) is not None:
        pattern, width = array.attrib["pattern"], int(array.attrib["width"])
    else:
        pattern, width = image["FITSKeywords"].get("BAYERPAT", [{"value": ""}])[0]["value"], 2
    if not re.fullmatch("[RGBCMYW]{4,}", pattern) or len(pattern) % width:
        return None
    return Mosaic(tuple("".join(row) for row in itertools.batched(pattern, width, strict=True)))


def _update_image_element(element: ElementTree.Element, dtype: np.dtype, options: WriteOptions) -> None:
    for attribute in _ENCODING_ATTRIBUTES:
        element.attrib.pop(attribute, None)
    if not options.keeps_dtype(dtype):
        element.set("sampleFormat", _SAMPLE_FORMATS[np.dtype(options.dtype).name])
        if np.dtype(options.dtype).kind != "f":
            element.attrib.pop("bounds", None)
        elif dtype.kind == "u":
            element.set("bounds", f"0:{np.iinfo(dtype).max}")
    if options.provenance:
        comment = options.provenance
        ElementTree.SubElement(element, f"{_NAMESPACE}FITSKeyword", name="HISTORY", value="", comment=comment)
