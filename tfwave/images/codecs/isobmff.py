"""Boxes and tracks of the ISO base media file format (ISO/IEC 14496-12), which AVIF and HEIC use."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tfwave.errors import InputError


class Box(NamedTuple):
    """A box: its four-character type and its payload."""

    type: bytes
    body: bytes


class BoxRange(NamedTuple):
    """The offsets of a box's header, its payload and its end."""

    type: bytes
    start: int
    body_start: int
    end: int


class FieldReader:
    """Reads consecutive big-endian fields from the payload of a box."""

    def __init__(self, box: Box) -> None:
        self.box, self.offset = box, 0

    def read_bytes(self, size: int) -> bytes:
        """Return the next `size` bytes.

        Raises:
            InputError: If the payload has fewer.
        """
        if self.offset + size > len(self.box.body):
            raise InputError(f"the file is damaged: its {self.box.type.decode('latin-1')!r} box is too short")
        self.offset += size
        return self.box.body[self.offset - size : self.offset]

    def read_integer(self, size: int) -> int:
        """Return the next `size` bytes as an unsigned integer."""
        return int.from_bytes(self.read_bytes(size))

    def read_remainder(self) -> bytes:
        """Return all remaining bytes."""
        return self.read_bytes(len(self.box.body) - self.offset)


def locate_boxes(data: bytes, start: int = 0, end: int | None = None) -> Iterator[BoxRange]:
    """Yield the consecutive boxes in `data[start:end]`, up to the first one whose size is invalid."""
    end = len(data) if end is None else end
    while start + 8 <= end:
        (size, box_type), header_size = struct.unpack_from(">I4s", data, start), 8
        if size == 1:
            size, header_size = int.from_bytes(data[start + 8 : start + 16]), 16
        size = size or end - start
        if not header_size <= size <= end - start:
            return
        yield BoxRange(box_type, start, start + header_size, start + size)
        start += size


def find_boxes(data: bytes, *path: bytes) -> list[BoxRange]:
    """Return every box that is nested as `path` describes, such as `b"moov", b"trak"`."""
    boxes = [BoxRange(b"", 0, 0, len(data))]
    for box_type in path:
        children = (child for box in boxes for child in locate_boxes(data, box.body_start, box.end))
        boxes = [child for child in children if child.type == box_type]
    return boxes


def split_boxes(data: bytes) -> list[Box]:
    """Return the consecutive boxes in `data`.

    Raises:
        InputError: If a box has an invalid size.
    """
    boxes = list(locate_boxes(data))
    if len(data) - (boxes[-1].end if boxes else 0) >= 8:
        raise InputError("the file is damaged: a box does not fit in its parent")
    return [Box(box.type, data[box.body_start : box.end]) for box in boxes]


def join_boxes(*boxes: tuple[bytes, bytes]) -> bytes:
    """Serialize (type, payload) pairs."""
    return b"".join(struct.pack(">I4s", len(body) + 8, box_type) + body for box_type, body in boxes)


def list_track_handlers(data: bytes) -> list[bytes]:
    """Return the handler type of each track of a file, such as `b"pict"` or `b"soun"`."""
    handlers = find_boxes(data, b"moov", b"trak", b"mdia", b"hdlr")
    return [data[box.body_start + 8 : box.body_start + 12] for box in handlers]


def read_loop_count(data: bytes) -> int:
    """Return how often the first track of a file plays; 0 is indefinitely, or unspecified."""
    edit_lists = find_boxes(data, b"moov", b"trak", b"edts", b"elst")
    if not edit_lists:
        return 0
    edit_list = edit_lists[0]
    if not data[edit_list.body_start + 3] & 1:  # The RepeatEdits flag.
        return 1
    duration = data[_locate_duration(data, find_boxes(data, b"moov", b"trak", b"tkhd")[0])]
    segment_duration = int.from_bytes(data[_locate_duration(data, edit_list)])
    if not duration.strip(b"\xff") or not segment_duration:
        return 0
    loop_count = -(-int.from_bytes(duration) // segment_duration)
    return loop_count if loop_count < 2**31 else 0


def set_loop_count(data: bytes, loop_count: int) -> bytes:
    """Return a file whose tracks repeat indefinitely with their durations limited to `loop_count` plays."""
    if not loop_count:
        return data
    edit_list = find_boxes(data, b"moov", b"trak", b"edts", b"elst")[0]
    duration = loop_count * int.from_bytes(data[_locate_duration(data, edit_list)])
    output = bytearray(data)
    for box in find_boxes(data, b"moov", b"mvhd") + find_boxes(data, b"moov", b"trak", b"tkhd"):
        field = _locate_duration(data, box)
        output[field] = duration.to_bytes(field.stop - field.start)
    return bytes(output)


def _locate_duration(data: bytes, box: BoxRange) -> slice:
    """Return the range of the (first) duration field of an mvhd, tkhd or elst box."""
    size = 8 if data[box.body_start] else 4
    start = box.body_start + {b"mvhd": 8 + 2 * size, b"tkhd": 12 + 2 * size, b"elst": 8}[box.type]
    return slice(start, start + size)
