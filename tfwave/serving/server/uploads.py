"""Choosing the name under which an uploaded file is stored."""

import re
from pathlib import Path

import tifffile
from tifffile import PHOTOMETRIC

from tfwave.images.formats import GZIP_SIGNATURE, detect_format
from tfwave.images.reader import FileError, wrap_file_errors

MAX_NAME_BYTES = 200

_NAME_HINT = "a camera raw file needs its name in the query, as in ?name=IMG_0001.CR3"


def sanitize_name(name: str) -> str:
    """Reduce a client's file name to one path component that is valid on every system.

    Args:
        name: A name or a path, with either kind of separator.

    Returns:
        Its last component, with control and reserved characters replaced by underscores.

    Raises:
        ValueError: That component is empty, only dots, or longer than `MAX_NAME_BYTES`.
    """
    name = re.sub(r'[\x00-\x1f:*?"<>|]', "_", re.split(r"[/\\]", name)[-1])
    if not name.strip(". ") or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"it must be a file name of 1 to {MAX_NAME_BYTES} bytes")
    return name


def detect_suffix(path: Path) -> str:
    """Choose the extension of an upload that has no name.

    Args:
        path: The upload, without an extension.

    Returns:
        The extension that its content implies.

    Raises:
        FileError: The content is not an image, or may be a camera raw file, which only a name identifies.
    """
    try:
        format = detect_format(path)
    except FileError as error:
        raise FileError(
            path, f"{error.cause}; {_NAME_HINT}" if path.stat().st_size else error.cause
        ) from error
    with wrap_file_errors(path), path.open("rb") as file:
        prefix = file.read(10)
        if format.name != "TIFF":
            return format.suffixes[0] + (".gz" if prefix.startswith(GZIP_SIGNATURE) else "")
        # Many raw formats are TIFF containers, in which the TIFF codec would denoise only the preview.
        file.seek(0)
        with tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
            first_page = tiff.pages.first
            if "DNGVersion" in first_page.tags:
                return ".dng"
            pages = [first_page, *(first_page.pages or ())]
            raw_types = PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW
            is_canon_raw = prefix[8:] == b"CR"
            if is_canon_raw or any(page.keyframe.photometric in raw_types for page in pages if page.keyframe):
                raise FileError(path, f"this TIFF container holds sensor data; {_NAME_HINT}")
            return ".ome.tif" if tiff.is_ome else ".tif"
