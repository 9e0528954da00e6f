"""Tags that tifffile cannot write by itself: EXIF directories, and additions to an existing IFD."""

import io
import struct
from typing import Any, BinaryIO

from tifffile import DATATYPE, TIFF

# EXIF tags of the main IFD: description, make, model, orientation, software, date, artist, copyright.
EXIF_TAGS = (270, 271, 272, 274, 305, 306, 315, 33432)
EXIF_DIRECTORY_TAGS = (34665, 34853)
# The values of these Olympus, MetaMorph and Zeiss tags contain file offsets.
OFFSET_TAGS = {33471, 33560, *range(33628, 33632), 34412}
DESCRIPTION_TAG = 270
IMAGE_HISTORY_TAG = 37395
# Leaves space for IFDs and incompressible data below the 4 GB limit of classic TIFF.
MAX_CLASSIC_BYTES = 2**32 - 2**28

_INTEROPERABILITY_TAG = 40965
_FORMATS = {
    b"II*\0": TIFF.CLASSIC_LE,
    b"MM\0*": TIFF.CLASSIC_BE,
    b"II+\0": TIFF.BIG_LE,
    b"MM\0+": TIFF.BIG_BE,
}

type Directories = dict[int, Any]


def read_exif_directories(file: BinaryIO, ifd_offset: int | None = None) -> Directories:
    """Read the EXIF and GPS directories that an IFD links to.

    Args:
        file: A TIFF, or an EXIF block.
        ifd_offset: The offset of the IFD. The default is the first.

    Returns:
        A Pillow `ImageFileDirectory_v2` for each pointer tag. Unlike `Image.Exif`, it keeps the tag types.
    """
    from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

    file.seek(0)
    header = file.read(16)
    if header[:4] not in PREFIXES or header.startswith(b"MM\0+"):  # Pillow misreads big-endian BigTIFF.
        return {}
    header = header if header.startswith(b"II+") else header[:8]

    def read_directory(offset: Any, group: int | None) -> Any:
        directory = ImageFileDirectory_v2(header, group=group)
        if isinstance(offset, int) and offset > 0:
            file.seek(offset)
            directory.load(file)
        return directory

    parent = read_directory(ifd_offset or ImageFileDirectory_v2(header).next, None)
    directories = {
        tag: directory for tag in EXIF_DIRECTORY_TAGS if (directory := read_directory(parent.get(tag), tag))
    }
    for directory in directories.values():
        directory.update(dict(directory))  # Pillow loads long values lazily, which needs the open file.
        if _INTEROPERABILITY_TAG in directory:
            child = read_directory(directory.pop(_INTEROPERABILITY_TAG), _INTEROPERABILITY_TAG)
            directory.tagtype[_INTEROPERABILITY_TAG] = DATATYPE.LONG
            directory[_INTEROPERABILITY_TAG] = dict(child)
    return directories


def read_tag_bytes(tag: Any) -> bytes:
    """Return the value of a `TiffTag` as it is stored."""
    tag.parent.filehandle.seek(tag.valueoffset)
    return tag.parent.filehandle.read(tag.valuebytecount)


def extend_first_ifd(file: BinaryIO, directories: Directories, provenance: str) -> None:
    """Append a copy of the first IFD with more tags, and point the header at it.

    Args:
        file: A complete TIFF or EXIF block, open for reading and writing.
        directories: EXIF and GPS directories to link.
        provenance: A line to add to the ImageHistory tag, or "".
    """
    if not (directories or provenance):
        return
    file.seek(0)
    header = file.read(16)
    form = _FORMATS[header[:4]]
    header = header[: 2 * form.offsetsize]
    (offset,) = struct.unpack_from(form.offsetformat, header, form.offsetsize)
    file.seek(offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    entries = [file.read(form.tagsize) for _ in range(count)]
    next_pointer = file.read(form.offsetsize)

    def get_code(entry: bytes) -> int:
        return struct.unpack_from(form.tagformat1, entry)[0]

    def seek_end() -> int:
        file.write(bytes(file.seek(0, io.SEEK_END) % 2))
        return file.tell()

    def set_entry(code: int, datatype: int, count: int, value_offset: int) -> None:
        value = struct.pack(form.tagformat2, count, struct.pack(form.offsetformat, value_offset))
        entries[:] = [entry for entry in entries if get_code(entry) != code]
        entries.append(struct.pack(form.tagformat1, code, datatype) + value)

    for code, source in directories.items():
        from PIL.TiffImagePlugin import ImageFileDirectory_v2

        directory = ImageFileDirectory_v2(header, group=code)
        directory.tagtype.update(source.tagtype)
        directory.update(source)
        set_entry(code, DATATYPE.LONG if form.offsetsize == 4 else DATATYPE.LONG8, 1, seek_end())
        file.write(directory.tobytes(file.tell()))
    if provenance:
        history = []
        for code, _, size, value in (struct.unpack(form.tagheaderformat, entry) for entry in entries):
            if code == IMAGE_HISTORY_TAG:
                file.seek(struct.unpack(form.offsetformat, value)[0] if size > form.offsetsize else 0)
                history.append((file.read(size) if size > form.offsetsize else value[:size]).rstrip(b"\0"))
        # Padding keeps a short text out of line.
        text = b"\n".join([*history, provenance.encode().ljust(8)]) + b"\0"
        set_entry(IMAGE_HISTORY_TAG, DATATYPE.ASCII, len(text), seek_end())
        file.write(text)
    offset = seek_end()
    file.writelines(
        [struct.pack(form.tagnoformat, len(entries)), *sorted(entries, key=get_code), next_pointer]
    )
    file.seek(form.offsetsize)
    file.write(struct.pack(form.offsetformat, offset))
