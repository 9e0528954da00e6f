"""Reading plane positions from OME-XML, and updating that XML for an output.

Updates are textual, so that comments, namespace prefixes and vendor annotations stay byte for byte.
"""

import html
import math
import re
import uuid
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tifffile import tiffcomment

from tfwave.images.discovery import get_output_name, is_image
from tfwave.images.frame import FramePosition

PROVENANCE_NAMESPACE = "tfwave/provenance"

_PREFIX = rb"(?:[\w.-]+:)?"
_METADATA_FILE = re.compile(rb"""<%bBinaryOnly\b[^<>]*\bMetadataFile=(["'])([^<>]*?)\1""" % _PREFIX)
_FILE_REFERENCE = re.compile(
    rb"""(\b(?:FileName|MetadataFile)=)(["'])([^<>]*?\.(?i:tiff?|btf|tf[28]|ome))\2"""
)
_ROOT_TAG = re.compile(rb"<(%b)OME\b[^<>]*>" % _PREFIX)
_UUID_ATTRIBUTE = re.compile(rb"""\sUUID=(["'])[^<>]*?\1""")
_UUID = re.compile(rb"(?<=urn:uuid:)[0-9a-fA-F-]{36}")


def read_positions(description: str, path: Path, ifd_count: int) -> dict[int, FramePosition]:
    """Return the position of each IFD of the file `path`, by IFD index.

    Args:
        description: The OME-XML in the file.
        path: The file, which may be one member of a dataset.
        ifd_count: The number of top-level IFDs in it.

    Returns:
        The positions, without the IFDs that the XML omits. Empty if the XML is invalid.
    """
    try:
        file_uuid = ElementTree.fromstring(description).get("UUID")
        root = ElementTree.fromstring(_read_metadata_file(description.encode(), path) or description)
        positions: dict[int, FramePosition] = {}
        annotations = {node.get("ID"): node for node in root.iterfind("{*}StructuredAnnotations/*")}
        for series, image in enumerate(root.iterfind("{*}Image")):
            references = (node.get("ID") for node in image.iterfind(".//{*}AnnotationRef"))
            modulos = [annotations[key] for key in references if key in annotations]
            for pixels in image.iterfind("{*}Pixels"):
                axes = pixels.attrib["DimensionOrder"][:1:-1]
                channel = pixels.find("{*}Channel")
                samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
                shape = [
                    int(pixels.attrib[f"Size{axis}"]) // (samples if axis == "C" else 1) for axis in axes
                ]
                split_axes, split_shape = _split_modulo_axes(axes, shape, modulos)
                for data in pixels.iterfind("{*}TiffData"):
                    file = data.find("{*}UUID")
                    if file is not None and file.text != file_uuid and file.get("FileName") != path.name:
                        continue
                    start = int(
                        np.ravel_multi_index([int(data.get(f"First{axis}", 0)) for axis in axes], shape)
                    )
                    ifd = int(data.get("IFD", 0))
                    count = int(
                        data.get("PlaneCount", data.get("NumPlanes", 1 if data.get("IFD") else ifd_count))
                    )
                    for step in range(min(count, ifd_count, ifd_count - ifd, math.prod(shape) - start)):
                        if ifd + step in positions:
                            break
                        positions[ifd + step] = FramePosition.from_index(
                            series, split_axes, split_shape, start + step
                        )
    except ElementTree.ParseError, KeyError, ValueError, TypeError, ArithmeticError:
        return {}
    return positions


def _split_modulo_axes(
    axes: str, shape: list[int], annotations: list[ElementTree.Element]
) -> tuple[str, tuple[int, ...]]:
    """Split off the angle, phase, tile or lifetime axes that Modulo annotations fold into Z, T or C."""
    split_axes = ""
    split_shape: list[int] = []
    for axis, size in zip(axes, shape, strict=True):
        split_axes, split_shape = split_axes + axis, [*split_shape, size]
        for node in [
            node for parent in annotations for node in parent.iterfind(f".//{{*}}ModuloAlong{axis}")
        ][:1]:
            count = len(node.findall("{*}Label")) or 1 + round(
                (float(node.attrib["End"]) - float(node.attrib["Start"])) / float(node.get("Step", 1))
            )
            split_axes, split_shape = split_axes + "A", [*split_shape[:-1], -(-size // count), count]
    return split_axes, tuple(split_shape)


def _read_metadata_file(xml: bytes, path: Path) -> bytes:
    """Return the OME-XML of the sibling file that a BinaryOnly element names, or b"" if there is none."""
    match = _METADATA_FILE.search(xml)
    name = _unescape(match[2]) if match else ""
    sibling = path.parent / name
    if Path(name).name != name or not sibling.is_file():
        return b""
    content = str(tiffcomment(sibling)).encode() if is_image(sibling) else sibling.read_bytes()
    return content if _ROOT_TAG.search(content) else b""


def detach_from_dataset(xml: bytes, path: Path, output_name: str) -> bytes:
    """Return OME-XML that refers to the outputs of a dataset's files instead of the inputs.

    A companion file is embedded. UUIDs are mapped deterministically, so that outputs agree with each other.

    Args:
        xml: The OME-XML of the input.
        path: The input file.
        output_name: The file name of the output.
    """
    match = _METADATA_FILE.search(xml)
    if match and not is_image(_unescape(match[2])) and (companion := _read_metadata_file(xml, path)):
        root = _ROOT_TAG.search(xml)
        attribute = root and _UUID_ATTRIBUTE.search(root[0])
        xml = _ROOT_TAG.sub(
            lambda tag: _UUID_ATTRIBUTE.sub(b"", tag[0])[:-1] + (attribute[0] if attribute else b"") + b">",
            companion.strip(),
            count=1,
        )
    if not _FILE_REFERENCE.search(xml):
        return xml

    def rename_file(reference: re.Match[bytes]) -> bytes:
        name = _unescape(reference[3])
        name = output_name if name == path.name else get_output_name(name)
        return reference[1] + reference[2] + html.escape(name).encode(errors="replace") + reference[2]

    if output_name != path.name:
        xml = _FILE_REFERENCE.sub(rename_file, xml)
    elif not match:
        return xml
    return _UUID.sub(lambda old: str(uuid.uuid5(uuid.NAMESPACE_OID, old[0].lower())).encode(), xml)


def set_pixel_type(xml: bytes, dtype: np.dtype) -> bytes:
    """Return `xml` with the type of every Pixels element set to `dtype`, and no SignificantBits."""
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name).encode()

    def update_tag(tag: re.Match[bytes]) -> bytes:
        updated = re.sub(rb"""(\s(?:Pixel)?Type=)(["'])(?!bit)[\w-]*\2""", rb"\1\2%b\2" % name, tag[0])
        return re.sub(rb"""\sSignificantBits=(["'])\d*\1""", b"", updated)

    return re.sub(rb"<%bPixels\b[^<>]*>" % _PREFIX, update_tag, xml)


def add_provenance(xml: bytes, text: str) -> bytes:
    """Return `xml` with `text` as a CommentAnnotation of every image."""
    root = _ROOT_TAG.search(xml)
    if not (text and root and b"</%bImage>" % root[1] in xml):
        return xml
    identifier = b"Annotation:tfwave:%d" % xml.count(PROVENANCE_NAMESPACE.encode())
    value = html.escape(text).encode()
    # Schemas before 2016 have another namespace for annotations.
    namespace = re.search(rb"http://www\.openmicroscopy\.org/Schemas/OME/([\d-]+)", root[0])
    version = namespace[1] if namespace else b"2016-06"
    xmlns = b' xmlns="http://www.openmicroscopy.org/Schemas/%b/%b"' % (
        b"OME" if version >= b"2016" else b"SA",
        version,
    )
    annotation = b'<CommentAnnotation%b ID="%b" Namespace="%b"><Value>%b</Value></CommentAnnotation>' % (
        *(xmlns, identifier, PROVENANCE_NAMESPACE.encode(), value),
    )
    # Annotations may embed vendor XML with the same element names, so only the text before them is edited.
    section = re.search(rb"<(%b)StructuredAnnotations\b([^<>]*?)(/?)>" % _PREFIX, xml)
    if section:
        start, end = section.span()
        inserted = b"<%bStructuredAnnotations%b>%b" % (section[1], section[2], annotation)
        inserted += b"</%bStructuredAnnotations>" % section[1] if section[3] else b""
    else:
        start = end = xml.rindex(b"</%bImage>" % root[1]) + len(b"</%bImage>" % root[1])
        inserted = b"<StructuredAnnotations%b>%b</StructuredAnnotations>" % (xmlns, annotation)
    closing_tag = b"</%bImage>" % root[1]
    images = xml[:start].replace(
        closing_tag, b'<AnnotationRef%b ID="%b"/>%b' % (xmlns, identifier, closing_tag)
    )
    return images + inserted + xml[end:]


def _unescape(name: bytes) -> str:
    return html.unescape(name.decode(errors="surrogateescape"))
