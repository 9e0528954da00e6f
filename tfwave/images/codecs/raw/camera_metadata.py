"""The EXIF, GPS, XMP and maker notes of a camera raw file, which rawpy does not expose."""

import re
import struct
from dataclasses import dataclass, field
from typing import Any

from tifffile import DATATYPE

from tfwave.images.codecs import isobmff
from tfwave.images.codecs.raw.ifd import (
    ByteOrder,
    Code,
    Ifd,
    Tag,
    TiffStructure,
    create_rational_tag,
    create_text_tag,
    get_numbers,
    get_text,
    serialize_ifd,
)

# Description, make, model, orientation, software, date, artist, rating and copyright.
_EXIF_MAIN_CODES = (270, 271, 272, 274, 305, 306, 315, 18246, 33432)
DESCRIPTIVE_CODES = (*_EXIF_MAIN_CODES, Code.XMP, Code.IPTC)
# The components, compression and size of the camera's JPEG, and the offset of its interoperability IFD.
_JPEG_EXIF_CODES = (37121, 37122, 40962, 40963, 40965)
_CR3_METADATA_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF_SEGMENT = re.compile(rb"\xff\xe1(..)Exif\0\0", re.DOTALL)
_CRW_CAMERA_NAME = re.compile(rb"Canon\0(Canon [ -~]+)\0")
_PANASONIC_PREVIEW = 46


@dataclass
class CameraMetadata:
    """The tags of a raw file.

    Attributes:
        images: The first IFD, followed by every other image IFD.
        exif: The EXIF IFD, including the maker note.
    """

    byte_order: ByteOrder = "<"
    images: list[Ifd] = field(default_factory=lambda: [{}])
    exif: Ifd = field(default_factory=dict)
    gps: Ifd = field(default_factory=dict)

    def serialize_exif(self, orientation: int) -> bytes:
        """Return an EXIF block for a developed image, without the maker note."""
        main = {code: tag for code, tag in self.images[0].items() if code in _EXIF_MAIN_CODES}
        main[Code.Orientation] = Tag(DATATYPE.SHORT, (orientation,))
        exif = {code: tag for code, tag in self.exif.items() if code != Code.MakerNote}
        linked = b""
        for code, ifd in ((Code.ExifIFD, exif), (Code.GPSIFD, self.gps)):
            if ifd:
                main[code] = Tag(DATATYPE.LONG, (8 + len(linked),))
                linked += serialize_ifd(ifd, 8 + len(linked), self.byte_order)
        header = struct.pack(self.byte_order + "2sHI", self.byte_order_mark, 42, 8 + len(linked))
        return header + linked + serialize_ifd(main, 8 + len(linked), self.byte_order)

    @property
    def byte_order_mark(self) -> bytes:
        """The first two bytes of a TIFF header."""
        return b"MM" if self.byte_order == ">" else b"II"


def read_camera_metadata(data: bytes) -> CameraMetadata:
    """Return the tags of a raw file. A container of an unknown kind has none.

    Raises:
        InputError: If the tags are damaged.
    """
    if data[4:8] == b"ftyp":
        metadata = _read_cr3(data)
    elif data[6:14] == b"HEAPCCDR":
        metadata = CameraMetadata()
        if name := _CRW_CAMERA_NAME.search(data):
            metadata.images[0] = {
                Code.Make: create_text_tag("Canon"),
                Code.Model: create_text_tag(name[1].decode()),
            }
    elif data.startswith(b"FUJIFILM"):
        metadata = _read_jpeg(data, int.from_bytes(data[84:88]))
    elif data.startswith(b"\0MRM"):
        metadata = _read_tiff(data[data.find(b"\0TTW") + 8 :])
    else:
        metadata = _read_tiff(data)
        # Panasonic's own IFD has only part of what its preview has.
        if data.startswith(b"IIU") and (preview := metadata.images[0].get(_PANASONIC_PREVIEW)):
            raw_ifd, metadata = metadata.images[0], _read_jpeg(data, preview.offset)
            metadata.images.append(raw_ifd)
    metadata.exif = {code: tag for code, tag in metadata.exif.items() if code not in _JPEG_EXIF_CODES}
    metadata.exif.setdefault(Code.ExifVersion, Tag(DATATYPE.UNDEFINED, b"0230"))
    return metadata


def add_libraw_metadata(metadata: CameraMetadata, raw: Any) -> None:
    """Add the settings that LibRaw finds in maker notes and CRW files, where `metadata` lacks them."""
    shot, tags = raw.other, {}
    settings = {
        Code.ExposureTime: shot.shutter_speed,
        Code.FNumber: shot.aperture,
        Code.FocalLength: shot.focal_length,
    }
    for code, value in settings.items():
        if 0 < value < 10**6:
            tags[code] = create_rational_tag([value])
    if 1 <= shot.iso_speed < 10**9:
        tags[Code.ISO] = Tag(DATATYPE.SHORT, (min(round(shot.iso_speed), 65535),))
    if shot.timestamp.year > 1970:
        tags[Code.DateTimeOriginal] = create_text_tag(f"{shot.timestamp:%Y:%m:%d %H:%M:%S}")
    if raw.lens.model:
        tags[Code.LensModel] = create_text_tag(raw.lens.model)
    for code, tag in tags.items():
        is_text = tag.datatype == DATATYPE.ASCII
        if not (get_text if is_text else get_numbers)(metadata.exif, code):
            metadata.exif[code] = tag
    if shot.artist and Code.Artist not in metadata.images[0]:
        metadata.images[0][Code.Artist] = create_text_tag(shot.artist)


def _read_tiff(data: bytes) -> CameraMetadata:
    if not data.startswith((b"II", b"MM")):
        return CameraMetadata()
    tiff = TiffStructure(data)
    images = tiff.read_image_ifds()
    exif, gps = (tiff.read_linked_ifd(images[0], code) for code in (Code.ExifIFD, Code.GPSIFD))
    return CameraMetadata(tiff.byte_order, images, exif, gps)


def _read_jpeg(data: bytes, start: int) -> CameraMetadata:
    segment = _EXIF_SEGMENT.search(data, start, start + 2**16)
    return _read_tiff(data[segment.end() : segment.start(1) + int.from_bytes(segment[1])] if segment else b"")


def _read_cr3(data: bytes) -> CameraMetadata:
    """Read the boxes CMT1 to CMT4, each a TIFF structure: the main, EXIF, maker note and GPS IFDs."""
    boxes = {}
    for box in isobmff.find_boxes(data, b"moov", b"uuid"):
        if data.startswith(_CR3_METADATA_UUID, box.body_start):
            boxes = dict(isobmff.split_boxes(data[box.body_start + 16 : box.end]))
    metadata, exif, gps = (_read_tiff(boxes.get(name, b"")) for name in (b"CMT1", b"CMT2", b"CMT4"))
    metadata.exif, metadata.gps = exif.images[0], gps.images[0]
    if maker_note := boxes.get(b"CMT3", b"")[8:]:
        metadata.exif[Code.MakerNote] = Tag(DATATYPE.UNDEFINED, maker_note, 8)
    for box in isobmff.find_boxes(data, b"uuid"):
        if data.startswith(_XMP_UUID, box.body_start):
            metadata.images[0][Code.XMP] = Tag(
                DATATYPE.BYTE, data[box.body_start + 16 : box.end].rstrip(b"\0")
            )
    return metadata
