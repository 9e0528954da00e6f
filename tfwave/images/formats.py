"""The file formats: their signatures, their capabilities and their codec modules."""

import importlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

from tfwave.errors import InputError
from tfwave.images.frame import Frame
from tfwave.images.options import ReadOptions
from tfwave.images.reader import FileError, ImageReader, wrap_file_errors


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
        signature: A pattern for the first bytes of its files, or None if only the suffix identifies them.
        depth: The maximum bits of an unsigned gray or RGB sample, or None if any pixels can be stored.
        max_size: The maximum width and height.
        cicp: Whether it can store H.273 color codes.
        converts: Whether files of other formats can be converted to it.
        output_suffix: For a format that is only read, the suffix of its outputs.
        module: The codec module, if it is not the lowercase `name`.
    """

    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None
    depth: int | None = 8
    alpha: bool = True
    frames: Literal["one", "animation", "pages"] = "animation"
    exif: bool = True
    max_size: int = 2**31 - 1
    output_suffix: str = ""
    cicp: bool = False
    converts: bool = True
    module: str = ""

    @property
    def codec(self) -> ModuleType:
        """The module with `Reader(path)` and `write(file, source, frames, options)`, imported lazily."""
        return importlib.import_module(f"tfwave.images.codecs.{self.module or self.name.lower()}")


GZIP_SIGNATURE = b"\x1f\x8b"
_SIGNATURE_BYTES = 212
# Most raw files begin like a TIFF whose first page is a preview, so only their suffix identifies them.
_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".erf", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"),
)
FORMATS = (
    Format("PNG", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", depth=16, cicp=True),
    Format(
        "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", 8, False, "one", max_size=65500
    ),
    Format("TIFF", (".tif", ".tiff", ".btf", ".tf8"), rb"II[*+]\0|MM\0[*+]", depth=None, frames="pages"),
    Format("WebP", (".webp",), rb"RIFF....WEBP", max_size=16383),
    Format("AVIF", (".avif",), rb"....ftyp(....)*?avi[fs]", depth=12, max_size=32768, cicp=True),
    Format(
        "HEIC",
        (".heic", ".heif", ".hif"),
        rb"....ftyp(....)*?(hei[cxms]|mif1)",
        12,
        frames="pages",
        cicp=True,
    ),
    Format("BMP", (".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0", frames="one", exif=False),
    Format("GIF", (".gif",), rb"GIF8[79]a", exif=False, max_size=65535),
    Format("FITS", (".fits", ".fit", ".fts", ".fz"), rb"SIMPLE  =", None, False, "pages", exif=False),
    Format("DNG", (".dng",), None, 16, False, "one", converts=False, module="raw"),
    Format("camera raw", _RAW_SUFFIXES, None, 16, False, "one", output_suffix=".dng", module="raw"),
    Format("CZI", (".czi",), rb"ZISRAWFILE", output_suffix=".ome.tif"),
    Format("ND2", (".nd2",), rb"\xda\xce\xbe\x0a", output_suffix=".ome.tif"),
    Format("LIF", (".lif",), rb"\x70\0\0\0....\x2a", output_suffix=".ome.tif"),
    Format("XISF", (".xisf",), rb"XISF0100", depth=None, frames="pages", converts=False),
    Format("MRC", (".mrc", ".mrcs"), rb".{208}MAP[ \0]", depth=None, frames="pages", converts=False),
)
NAMES = ", ".join(format.name for format in FORMATS)

_UNSUPPORTED_SUFFIXES = {
    *(".jxl", ".jp2", ".j2k", ".jpf", ".jpx", ".jxr", ".exr", ".hdr", ".psd", ".psb", ".xcf", ".tga", ".qoi"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".pcx", ".dds", ".dpx", ".dcm", ".nii", ".nrrd", ".ser"),
    *(".lsm", ".stk", ".oib", ".oif", ".oir", ".vsi", ".ims"),
    *(".svs", ".ndpi", ".scn", ".dm3", ".dm4", ".dv", ".zvi", ".iiq", ".x3f"),
}


def find_format_by_suffix(path: Path) -> Format | None:
    """Return the format that the suffix of `path` denotes, in any case, or None."""
    if path.suffix.lower() == ".gz":
        format = find_format_by_suffix(Path(path.stem))
        return format if format and format.name == "FITS" else None
    return next((format for format in FORMATS if path.suffix.lower() in format.suffixes), None)


def get_unsupported_reason(path: Path) -> str:
    """Return why `path` cannot be read if its suffix is that of an unsupported image format, else ""."""
    suffix = path.suffix.lower()
    if find_format_by_suffix(path):
        return ""
    return f"{suffix} files are not supported; convert it to TIFF" if suffix in _UNSUPPORTED_SUFFIXES else ""


def select_output_format(input_path: Path, output_path: Path) -> Format:
    """Return the format to write.

    The suffix of `output_path` selects a format only if it differs from that of `input_path`, which may
    itself be wrong. Otherwise the content of `input_path` decides.

    Raises:
        FileError: If the input is not a supported image, or the selected format cannot be written.
    """
    format, requested = detect_format(input_path), find_format_by_suffix(output_path)
    if requested and requested != find_format_by_suffix(input_path):
        format = requested
    if format.output_suffix:
        raise FileError(input_path, f"{format.name} files cannot be written; use {format.output_suffix}")
    return format


def detect_format(path: Path) -> Format:
    """Return the format of a file, from its signature if the format has one.

    Raises:
        FileError: If the file is unreadable, empty or in no supported format.
    """
    with wrap_file_errors(path):
        with path.open("rb") as file:
            head = file.read(_SIGNATURE_BYTES)
            if head.startswith(GZIP_SIGNATURE):
                content = zlib.decompressobj(wbits=31).decompress(head + file.read(4096), 64)
                head = content if content.startswith(b"SIMPLE") else head
        if head and (format := find_format_by_suffix(path)) and format.signature is None:
            return format
        if path.suffix.lower() == ".iiq":  # A raw format that would otherwise be read as its TIFF preview.
            raise InputError(get_unsupported_reason(path))
        for format in FORMATS:
            if format.signature and re.match(format.signature, head, re.DOTALL):
                return format
        if reason := get_unsupported_reason(path):
            raise InputError(reason)
        raise InputError(f"not an image in a supported format ({NAMES})" if head else "the file is empty")


def open_image(path: str | Path, options: ReadOptions | None = None) -> ImageReader:
    """Open an image file, and read and validate its header.

    Args:
        path: The file. Its format is detected from its content.
        options: How to interpret it.

    Returns:
        A reader, which is a context manager.

    Raises:
        FileError: If the file cannot be read. The message names the file and the cause.
    """
    path = Path(path)
    with wrap_file_errors(path):
        reader = detect_format(path).codec.Reader(path)
        try:
            reader.configure(options or ReadOptions())
        except BaseException:
            reader.close()
            raise
        return reader


def read_frames(path: str | Path, options: ReadOptions | None = None) -> Iterator[Frame]:
    """Read an image file frame by frame.

    Args:
        path: The file. Its format is detected from its content.
        options: How to interpret it.

    Yields:
        The frames, with palettes expanded and without applying the EXIF orientation.

    Raises:
        FileError: If the file cannot be read.
    """
    with open_image(path, options) as source:
        yield from source.frames()
