"""TIFF image file directories (IFDs) with the stored type of each tag.

tifffile and Pillow convert tag values for display, which loses what is needed to copy a tag exactly.
"""

import struct
from collections.abc import Iterable
from enum import IntEnum
from fractions import Fraction
from typing import Literal, NamedTuple

from tifffile import DATATYPE

from tfwave.errors import InputError

type ByteOrder = Literal["<", ">"]

_FORMATS = dict(enumerate(["B", "B", "H", "I", "II", "b", "B", "h", "i", "ii", "f", "d", "I"], 1))
_BYTE_TYPES = (DATATYPE.BYTE, DATATYPE.ASCII, DATATYPE.UNDEFINED)
_RATIONAL_TYPES = (DATATYPE.RATIONAL, DATATYPE.SRATIONAL)
_ENTRY_SIZE = 12
_MAX_IFD_COUNT = 64


class Code(IntEnum):
    """The TIFF, EXIF and DNG tags that are read or created. Others are only copied."""

    NewSubfileType = 254
    ImageWidth = 256
    ImageLength = 257
    Compression = 259
    PhotometricInterpretation = 262
    Make = 271
    Model = 272
    Orientation = 274
    SamplesPerPixel = 277
    Artist = 315
    SubIFDs = 330
    SampleFormat = 339
    XMP = 700
    CFARepeatPatternDim = 33421
    CFAPattern = 33422
    ExposureTime = 33434
    FNumber = 33437
    IPTC = 33723
    ExifIFD = 34665
    GPSIFD = 34853
    ISO = 34855
    ExifVersion = 36864
    DateTimeOriginal = 36867
    FocalLength = 37386
    MakerNote = 37500
    LensModel = 42036
    DNGVersion = 50706
    DNGBackwardVersion = 50707
    UniqueCameraModel = 50708
    CFAPlaneColor = 50710
    LinearizationTable = 50712
    BlackLevelRepeatDim = 50713
    BlackLevel = 50714
    BlackLevelDeltaH = 50715
    BlackLevelDeltaV = 50716
    WhiteLevel = 50717
    DefaultScale = 50718
    DefaultCropOrigin = 50719
    DefaultCropSize = 50720
    ColorMatrix1 = 50721
    AsShotNeutral = 50728
    DNGPrivateData = 50740
    MakerNoteSafety = 50741
    CalibrationIlluminant1 = 50778
    ActiveArea = 50829
    MaskedAreas = 50830
    ExtraCameraProfiles = 50933
    NoiseReductionApplied = 50935
    PreviewColorSpace = 50970
    SubTileBlockSize = 50974
    RowInterleaveFactor = 50975
    OpcodeList1 = 51008
    OpcodeList2 = 51009
    OpcodeList3 = 51022
    C2PA = 52545
    ColumnInterleaveFactor = 52547


class Tag(NamedTuple):
    """The value of a tag.

    Attributes:
        values: Bytes for a byte type, otherwise numbers. A rational is a numerator and a denominator.
        offset: The offset of the value in the parsed data.
    """

    datatype: int
    values: bytes | tuple
    offset: int = 0

    @property
    def value_count(self) -> int:
        """The count field of the IFD entry."""
        return len(self.values) // len(_FORMATS[self.datatype])

    @property
    def numbers(self) -> list:
        """The values, with rationals as fractions. An undefined rational is 0."""
        if self.datatype not in _RATIONAL_TYPES:
            return list(self.values)
        pairs = zip(self.values[::2], self.values[1::2], strict=True)
        return [Fraction(numerator, denominator) if denominator else 0 for numerator, denominator in pairs]

    def pack(self, byte_order: str) -> bytes:
        """Return the values as stored in `byte_order`, "<" or ">"."""
        if isinstance(self.values, bytes):
            return self.values
        return struct.pack(f"{byte_order}{len(self.values)}{_FORMATS[self.datatype][0]}", *self.values)


type Ifd = dict[int, Tag]


def create_text_tag(text: str) -> Tag:
    """Return an ASCII tag."""
    return Tag(DATATYPE.ASCII, text.encode() + b"\0")


def create_rational_tag(values: Iterable[float], signed: bool = False) -> Tag:
    """Return a RATIONAL or SRATIONAL tag with the nearest fractions that fit in it."""
    fractions = (
        Fraction(float(value)).limit_denominator(min(10**6, int((2**31 - 1) / (abs(value) + 1))))
        for value in values
    )
    integers = tuple(part for fraction in fractions for part in fraction.as_integer_ratio())
    return Tag(DATATYPE.SRATIONAL if signed else DATATYPE.RATIONAL, integers)


def get_numbers(ifd: Ifd, code: int, *defaults: float) -> list:
    """Return the numbers of a tag, or `defaults` if it is absent or empty."""
    return (ifd[code].numbers if code in ifd else []) or list(defaults)


def get_text(ifd: Ifd, code: int) -> str:
    """Return the text of a tag, or "" if it is absent."""
    values = ifd[code].values if code in ifd else b""
    return values.partition(b"\0")[0].decode(errors="replace").strip() if isinstance(values, bytes) else ""


class TiffStructure:
    """A classic TIFF file. The magic number is not checked, because camera makers change it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.byte_order: ByteOrder = ">" if data.startswith(b"MM") else "<"
        # Values may overlap, so without a limit a small file could expand quadratically.
        self._remaining_bytes = 4 * len(data)

    def read_ifd(self, offset: int) -> Ifd:
        """Return the IFD at `offset`, without entries that have an unknown type or lie outside the data.

        Raises:
            InputError: If the values that were read add up to more than the data can hold.
        """
        ifd = {}
        for start in self._locate_entries(offset):
            code, datatype, count, value_offset = struct.unpack_from(
                self.byte_order + "HHII", self.data, start
            )
            if datatype not in _FORMATS or not count:
                continue
            size = count * struct.calcsize("=" + _FORMATS[datatype])
            value_offset = value_offset if size > 4 else start + 8
            if value_offset + size > len(self.data):
                continue
            self._remaining_bytes -= size
            if self._remaining_bytes < 0:
                raise InputError("the file is damaged: its tags are larger than the file")
            stored, field_format = self.data[value_offset : value_offset + size], _FORMATS[datatype]
            array_format = f"{self.byte_order}{count * len(field_format)}{field_format[0]}"
            values = stored if datatype in _BYTE_TYPES else struct.unpack(array_format, stored)
            ifd[code] = Tag(datatype, values, value_offset)
        return ifd

    def read_linked_ifd(self, parent: Ifd, code: int) -> Ifd:
        """Return the IFD that a tag of `parent` points to, or an empty one."""
        return self.read_ifd(int(get_numbers(parent, code, 0)[0]))

    def read_image_ifds(self) -> list[Ifd]:
        """Return the first IFD, followed by the other IFDs of the main chain and all SubIFDs."""
        offsets, ifds = [self._read_integer(4, 4)], []
        for offset in offsets:
            ifds.append(ifd := self.read_ifd(offset))
            next_offset = self._read_integer(self._locate_entries(offset).stop, 4) if ifd else 0
            for child in [*get_numbers(ifd, Code.SubIFDs)[:_MAX_IFD_COUNT], next_offset]:
                if child and child not in offsets and len(offsets) < _MAX_IFD_COUNT:
                    offsets.append(int(child))
        return ifds

    def _locate_entries(self, offset: int) -> range:
        end = offset + 2 + _ENTRY_SIZE * self._read_integer(offset, 2)
        return range(offset + 2, end, _ENTRY_SIZE) if offset >= 8 and end <= len(self.data) else range(0)

    def _read_integer(self, offset: int, size: int) -> int:
        return int.from_bytes(
            self.data[offset : offset + size], "big" if self.byte_order == ">" else "little"
        )


def serialize_ifd(ifd: Ifd, offset: int, byte_order: str) -> bytes:
    """Return an IFD, followed by its long values, for storage at the even `offset`."""
    entries, values = [], bytearray()
    values_offset = offset + 2 + _ENTRY_SIZE * len(ifd) + 4
    for code, tag in sorted(ifd.items()):
        field = tag.pack(byte_order)
        if len(field) > 4:
            stored, field = field, struct.pack(byte_order + "I", values_offset + len(values))
            values += stored + bytes(len(stored) % 2)
        entries.append(struct.pack(byte_order + "HHI4s", code, tag.datatype, tag.value_count, field))
    return b"".join([struct.pack(byte_order + "H", len(ifd)), *entries, bytes(4), values])
