"""Locating, validating and classifying the header-data units (HDUs) of a FITS file."""

import io
import math
import re
import warnings
from functools import cached_property
from typing import Any, BinaryIO

from tfwave.errors import InputError, import_extra
from tfwave.images.frame import Mosaic
from tfwave.images.limits import MAX_DEFLATE_RATIO, check_memory, check_stored_size
from tfwave.images.reader import TRUNCATED

fits = import_extra("astropy.io.fits", "fits", "FITS")

RECORD_BYTES, CARD_BYTES = 2880, 80

_MAX_AXIS_COUNT = 999
_SCIENCE_NAME = re.compile(
    r"(.*[_. -])?(SCI(ENCE)?|IMAGE|IMG|DATA|FLUX|SIGNAL|INTENSITY|COUNTS|RED|GREEN|BLUE|PRIMARY)([_. -]?\d+)?"
    r"|(CCD|CHIP|DET(ECTOR)?|AMP|IM|EXT(ENSION)?|SEGMENT|SENSOR|QUAD(RANT)?|[NS])[_. -]?\d+(\.INT\d)?"
)
_ANCILLARY_NAME = re.compile(
    r"(.*[_. -])?(\w*DQ|\w*MASK\w*|MSK|BPM|BAD\w*|FLAGS?|FLG|QUAL(ITY)?|ERR(ORS?)?|(I|INV)?VAR(IANCE)?|"
    r"UNC(ERT(AINTY)?)?|SIG(MA)?|RMS|STAT|STD(DEV)?|NOISE|WHT\w*|WTMAP|WGT|WEIGHT\w*|CTX|CON|SAMP|TIME|AREA|"
    r"SEG(MAP|MENTATION)?|PSF|PRF|KERNEL|EXP(MAP|OSURE|TIME)?|COV(ERAGE)?|DEPTH|WAVE(LENGTH)?|WCSDVARR|D2IMARR)"
    r"\d*([_. -].*)?"
)
# Keywords in which ESO, LSST and NOIRLab pipelines declare what an image holds.
_ROLE_KEYWORDS = ("HDUCLAS2", "EXTTYPE", "PRODTYPE")
_TIME_AXIS = re.compile(r"TIME|UTC|TAI|TT|TDB|TCB|GPS|M?JD|FRAME")


class Hdu:
    """One HDU, whose sizes are checked against the file before astropy allocates anything for them.

    Attributes:
        shape: The image shape in NumPy order, or () if this is not an image.
    """

    def __init__(self, file: BinaryIO, index: int) -> None:
        self.file, self.index, self.header_offset = file, index, file.tell()
        try:
            with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
                self.header = header = fits.Header.fromfile(file)
        except EOFError, OSError, ValueError:
            raise InputError(TRUNCATED) from None
        self.data_offset = file.tell()
        shape = self._read_shape("NAXIS")
        is_random_groups = index == 0 and header.get("GROUPS") is True and shape[-1:] == (0,)
        value_count = math.prod(shape[:-1] if is_random_groups else shape) if shape else 0
        value_count = self._read_count("GCOUNT", 1) * (self._read_count("PCOUNT", 0) + value_count)
        self.data_bytes = self._read_item_size("BITPIX") * value_count
        self.end_offset = self.data_offset + self.data_bytes + -self.data_bytes % RECORD_BYTES
        if self.data_offset + self.data_bytes > file.seek(0, io.SEEK_END):
            raise InputError(TRUNCATED)
        self.is_compressed = header.get("XTENSION") == "BINTABLE" and header.get("ZIMAGE") is True
        is_image = (index == 0 or header.get("XTENSION") == "IMAGE") and value_count == math.prod(shape)
        shape = self._read_shape("ZNAXIS") if self.is_compressed else shape if is_image else ()
        self.shape = shape if len(shape) >= 2 and all(shape) else ()
        self.name = str(header.get("EXTNAME", "" if index else "PRIMARY")).strip().upper()
        self.label = self.name or f"HDU {index}"

    def _read_count(self, keyword: str, default: int | None = None, maximum: float = math.inf) -> int:
        value = self.header.get(keyword, default)
        if type(value) is not int or not 0 <= value <= maximum:
            raise InputError(f"HDU {self.index} has the invalid {keyword} = {value!r}")
        return value

    def _read_shape(self, keyword: str) -> tuple[int, ...]:
        axis_count = self._read_count(keyword, maximum=_MAX_AXIS_COUNT)
        return tuple(self._read_count(f"{keyword}{number}") for number in range(axis_count, 0, -1))

    def _read_item_size(self, keyword: str) -> int:
        if (bits := self.header.get(keyword)) not in (8, 16, 32, 64, -32, -64):
            raise InputError(f"HDU {self.index} has the invalid {keyword} = {bits!r}")
        return abs(int(bits)) // 8

    @property
    def plane_count(self) -> int:
        return math.prod(self.shape[:-2])

    def check_tiles(self) -> None:
        """Check that the table of a tile-compressed image can hold the image that its header claims.

        Raises:
            InputError: If it cannot, or if one tile does not fit in memory.
        """
        self._read_count("TFIELDS", maximum=_MAX_AXIS_COUNT)
        tile_shape = [
            min(max(self._read_count(f"ZTILE{number}", size if number == 1 else 1), 1), size)
            for number, size in enumerate(self.shape[::-1], 1)
        ][::-1]
        tile_count = math.prod(-(-size // tile) for size, tile in zip(self.shape, tile_shape, strict=True))
        if tile_count != (row_count := self._read_count("NAXIS2")):
            raise InputError(
                f"the header claims an image of shape {self.shape} in {tile_count:,} tiles, "
                f"but the file holds {row_count:,}"
            )
        if self.header.get("ZCMPTYPE") in ("RICE_1", "RICE_ONE", "GZIP_1", "GZIP_2", "NOCOMPRESS"):
            check_stored_size(math.prod(self.shape), self.data_bytes, MAX_DEFLATE_RATIO)
        check_memory(
            math.prod(tile_shape) * self._read_item_size("ZBITPIX"), f"a tile of shape {tuple(tile_shape)}"
        )

    @cached_property
    def compressed_hdu(self) -> Any:
        """The astropy `CompImageHDU` of a tile-compressed image."""
        self.file.seek(self.header_offset)
        content = self.file.read(self.end_offset - self.header_offset).ljust(
            self.end_offset - self.header_offset, b"\0"
        )
        primary = fits.PrimaryHDU().header.tostring().encode()
        return fits.open(io.BytesIO(primary + content), do_not_scale_image_data=True)[1]

    @cached_property
    def image_header(self) -> Any:
        return self.compressed_hdu.header if self.is_compressed else self.header

    @cached_property
    def axes(self) -> str:
        """The letters of the outer axes. Spectral, Stokes and color axes are channels."""
        letters = ""
        for number, size in zip(range(len(self.shape), 2, -1), self.shape, strict=False):
            kind = str(self.header.get(f"CTYPE{number}", "")).strip().upper().partition("-")[0]
            if kind in ("", "LINEAR", "PIXEL"):
                letters += "C" if (number, size) == (3, 3) else "Q"
            else:
                letters += "T" if _TIME_AXIS.fullmatch(kind) else "Z" if kind in ("Z", "DEPTH") else "C"
        return letters

    @cached_property
    def mosaic(self) -> Mosaic | None:
        """The color filter array that BAYERPAT declares, shifted to the first stored pixel."""
        letters = re.sub(
            r"[\s,]", "", str(self.header.get("BAYERPAT", self.header.get("COLORTYP", "")))
        ).upper()
        size = math.isqrt(len(letters))
        # A three-plane image has been demosaiced, whatever its header still says.
        if not re.fullmatch("[RGBCMY]{4,}", letters) or size**2 != len(letters) or self.shape[-3:-2] == (3,):
            return None
        x_offset, y_offset = (
            int(value) if isinstance(value := self.header.get(keyword), int | float) else 0
            for keyword in ("XBAYROFF", "YBAYROFF")
        )
        # The pattern starts at the top left of the displayed image.
        is_flipped = str(self.header.get("ROWORDER", "")).strip().upper() == "BOTTOM-UP"
        rows = [((self.shape[-2] - 1 - row if is_flipped else row) + y_offset) % size for row in range(size)]
        columns = [(column + x_offset) % size for column in range(size)]
        return Mosaic(tuple("".join(letters[row * size + column] for column in columns) for row in rows))

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the name or a declared role of this HDU matches `pattern`."""
        roles = (str(self.header.get(keyword, "")).strip().upper() for keyword in _ROLE_KEYWORDS)
        return any(pattern.fullmatch(text) for text in (self.name, *roles))


def read_hdus(file: BinaryIO) -> list[Hdu]:
    """Return the HDUs of an uncompressed FITS file.

    Raises:
        InputError: If a header is invalid, or describes more data than the file holds.
    """
    hdus: list[Hdu] = []
    offset = 0
    while file.seek(offset) == 0 or file.read(8) == b"XTENSION":
        file.seek(offset)
        hdus.append(Hdu(file, len(hdus)))
        offset = hdus[-1].end_offset
    return hdus


def select_hdus(hdus: list[Hdu], extensions: tuple[str, ...]) -> list[Hdu]:
    """Return the HDUs to denoise.

    Args:
        hdus: Every HDU of a file.
        extensions: Names and indices, or "all". If empty, the images that are named or declared as science
            data are selected; if there are none, the first image that is not known to be ancillary.

    Raises:
        InputError: If nothing is selected, or an entry of `extensions` is not an image of the file.
    """
    images = [hdu for hdu in hdus if hdu.shape]
    listing = ", ".join(f"{hdu.index} {hdu.name}".strip() for hdu in images)
    if not images:
        raise InputError("the FITS file has no image to denoise")
    if keys := {str(extension).strip().upper() for extension in extensions}:
        for key in sorted(keys - {"ALL"} - {hdu.name for hdu in images} - {str(hdu.index) for hdu in images}):
            raise InputError(f"it has no image extension {key}; its images are {listing}")
        selected = [hdu for hdu in images if keys & {"ALL", hdu.name, str(hdu.index)}]
    else:
        candidates = [hdu for hdu in images if not hdu.matches(_ANCILLARY_NAME)]
        selected = [hdu for hdu in candidates if hdu.matches(_SCIENCE_NAME)] or candidates[:1]
        if not selected:
            raise InputError(f"it has no science image; select extensions from {listing}")
    for hdu in selected:
        if hdu.is_compressed:
            hdu.check_tiles()
    return selected
