"""The metadata that decides how a PNG or JPEG file is displayed, as PNG chunks, inside the graph."""

import struct
import zlib
from collections.abc import Callable

import tensorflow as tf

from tfwave.export.graph_bytes import compute_adler32, compute_crc32, encode_integer, read_integer
from tfwave.export.request_validation import assert_condition

# The limit on a PNG's chunks, and on a JPEG's segments before the first scan.
MAX_SEGMENTS = 100_000

_COLOR_CHUNK_TYPES = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI")
_ORIENTATION_TAG = 0x0112
_APP1, _APP2, _START_OF_SCAN, _FILL_BYTES = 0xFFE1, 0xFFE2, 0xFFDA, 0xFFFF
_EXIF_ID, _ICC_ID = b"Exif\0\0", b"ICC_PROFILE\0"
# The marker, the length, the identifier, the sequence number and the segment count.
_ICC_HEADER_SIZE = 4 + len(_ICC_ID) + 2
_MAX_ICC_SEGMENTS = 255
# A chunk's length and type, or a segment's marker, length and the start of its content.
_MIN_SEGMENT_SIZE = 8


def read_png_metadata(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the color and orientation chunks for the PNG `file`, and whether it has a transparent color."""
    data = tf.io.decode_raw(file, tf.uint8)

    def find_next_chunk(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_last = read_integer(data, start + 4, 4) == int.from_bytes(b"IEND")
        return start + 12 + read_integer(data, start, 4), is_last

    starts, stops = _list_segments(data, 8, find_next_chunk)
    types = _read_strings(file, starts + 4, starts + 8)
    is_color = tf.reduce_any(types[:, None] == tf.constant(_COLOR_CHUNK_TYPES), 1)
    color_chunks = tf.strings.reduce_join(_read_strings(file, starts[is_color], stops[is_color]))
    orientation_chunk = _convert_orientation(data, starts[types == b"eXIf"] + 8)
    return color_chunks + orientation_chunk, tf.reduce_any(types == b"tRNS")


def read_jpeg_metadata(file: tf.Tensor, channels: tf.Tensor) -> tf.Tensor:
    """Return the PNG chunks for the ICC profile and the orientation of the JPEG `file`.

    Args:
        file: A JPEG file.
        channels: The decoded channel count. A profile of another color space, such as CMYK, is left out.
    """
    data = tf.io.decode_raw(file, tf.uint8)

    def find_next_segment(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        marker = read_integer(data, start, 2)
        # Like the decoder, skip padding between segments.
        is_padding = (marker == _FILL_BYTES) | (marker <= 0xFF00)
        return start + 1 + tf.where(
            ~is_padding, 1 + read_integer(data, start + 2, 2), 0
        ), marker == _START_OF_SCAN

    starts, stops = _list_segments(data, 2, find_next_segment)
    markers = read_integer(data, starts, 2)

    def has_identifier(identifier: bytes) -> tf.Tensor:
        return _read_strings(file, starts + 4, starts + 4 + len(identifier)) == identifier

    is_icc = (markers == _APP2) & has_identifier(_ICC_ID) & (stops - starts > _ICC_HEADER_SIZE)
    icc_starts, icc_stops = starts[is_icc] + _ICC_HEADER_SIZE, stops[is_icc]
    order = tf.argsort(read_integer(data, icc_starts - 2, 1))[:_MAX_ICC_SEGMENTS]
    parts = _read_strings(file, tf.gather(icc_starts, order), tf.gather(icc_stops, order))
    color_space = tf.strings.substr(tf.strings.reduce_join(parts) + b" " * 16, 16, 4)
    is_applicable = color_space == tf.where(channels == 1, b"GRAY", b"RGB ")
    icc_chunk = tf.cond(is_applicable, lambda: _create_icc_chunk(parts), lambda: tf.constant(b""))
    exif_starts = starts[(markers == _APP1) & has_identifier(_EXIF_ID)] + 4 + len(_EXIF_ID)
    return icc_chunk + _convert_orientation(data, exif_starts)


def _list_segments(
    data: tf.Tensor, first_start: int, find_next: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the start and stop offsets of a file's segments.

    `find_next` maps the start of a segment to its stop, and to whether it is the last one.
    """
    size = tf.size(data, tf.int64)

    def append_segment(
        count: tf.Tensor, start: tf.Tensor, _: tf.Tensor, starts: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]:
        return count + 1, *find_next(start), starts.write(count, start)

    starts = tf.TensorArray(tf.int64, 0, dynamic_size=True, element_shape=[])
    count, last_stop, _, starts = tf.while_loop(
        lambda count, start, is_last, _: ~is_last & (start + _MIN_SEGMENT_SIZE <= size),
        append_segment,
        (0, tf.constant(first_start, tf.int64), False, starts),
        maximum_iterations=MAX_SEGMENTS + 1,
    )
    offsets = tf.concat([starts.stack(), [tf.minimum(last_stop, size)]], 0)
    offsets = assert_condition(
        count <= MAX_SEGMENTS, f"a file has over {MAX_SEGMENTS} chunks or segments", offsets
    )
    return offsets[:-1], offsets[1:]


def _read_strings(file: tf.Tensor, starts: tf.Tensor, stops: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(file, starts, stops - starts)


def _create_icc_chunk(parts: tf.Tensor) -> tf.Tensor:
    """Return the iCCP chunk of a profile. Each of its `parts` fits one uncompressed deflate block."""
    sizes = tf.cast(tf.strings.length(parts), tf.int64)
    blocks = b"\0" + encode_integer(sizes + (0xFFFF - sizes) * 2**16, 4, True) + parts
    checksum = encode_integer(compute_adler32(tf.strings.reduce_join(parts)), 4)
    # The profile's name and compression method, the zlib header, the blocks and an empty final block.
    chunk = b"iCCPICC Profile\0\0\x78\x01" + tf.strings.reduce_join(blocks) + b"\1\0\0\xff\xff" + checksum
    return encode_integer(tf.strings.length(chunk) - 4, 4) + chunk + encode_integer(compute_crc32(chunk), 4)


def _convert_orientation(data: tf.Tensor, exif_starts: tf.Tensor) -> tf.Tensor:
    """Return the chunk for the orientation in the first of `exif_starts`. TensorFlow's decoders ignore it."""
    start = tf.concat([exif_starts, [tf.size(data, tf.int64)]], 0)[0]
    little_endian = read_integer(data, start, 1) == ord("I")
    directory = start + read_integer(data, start + 4, 4, little_endian)
    entries = directory + 2 + 12 * tf.range(read_integer(data, directory, 2, little_endian))
    values = read_integer(data, entries + 8, 2, little_endian)
    found = (read_integer(data, entries, 2, little_endian) == _ORIENTATION_TAG) & (values <= 8)
    orientation = tf.maximum(tf.reduce_max(tf.where(found, values, 0)), 0)
    return tf.gather([_create_orientation_chunk(value) for value in range(9)], orientation)


def _create_orientation_chunk(orientation: int) -> bytes:
    if orientation < 2:
        return b""
    chunk = b"eXIf" + struct.pack(">2sHIHHHIHHI", b"MM", 42, 8, 1, _ORIENTATION_TAG, 3, 1, orientation, 0, 0)
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
