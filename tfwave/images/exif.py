"""Parsing EXIF blocks, for conversions and previews. Otherwise a block is copied unchanged."""

import struct

from PIL import ExifTags, Image


def parse_exif(block: bytes) -> Image.Exif:
    """Return the tags of `block`, a TIFF structure. A damaged block has none."""
    tags = Image.Exif()
    try:
        tags.load(block)
    except SyntaxError, struct.error:
        return Image.Exif()
    return tags


def read_orientation(block: bytes) -> int:
    """Return the orientation in `block`, from 1 to 8, or 1 if it is absent or invalid."""
    orientation = parse_exif(block).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def set_orientation(block: bytes, orientation: int) -> bytes:
    """Return an EXIF block, which may be empty, with `orientation`. It is rewritten only if that differs."""
    if read_orientation(block) == orientation:
        return block
    tags = parse_exif(block)
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes().removeprefix(b"Exif\0\0")
