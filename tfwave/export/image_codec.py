"""Decoding PNG and JPEG files and encoding PNG files, inside the graph."""

from collections.abc import Callable

import tensorflow as tf

from tfwave.export.graph_bytes import read_integer
from tfwave.export.image_metadata import read_jpeg_metadata, read_png_metadata
from tfwave.export.request_validation import assert_condition, assert_pixel_limit, count_pixels

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n\x00\x00\x00\x0dIHDR"
_JPEG_SIGNATURE = b"\xff\xd8\xff"
# Offsets in a PNG's header, which is of fixed size.
_WIDTH, _HEIGHT, _DEPTH, _COLOR_TYPE, _HEADER_END = 16, 20, 24, 25, 33


def denoise_files(files: tf.Tensor, denoise: Callable[..., tf.Tensor], max_pixels: int) -> tf.Tensor:
    """Denoise encoded images.

    Args:
        files: A vector of PNG or JPEG files.
        denoise: Maps a float32 batch in integer units, and its white level, to the denoised batch.
        max_pixels: The limit on the pixels of all files together.

    Returns:
        A PNG for each file, with its channels, bit depth, color space and orientation.
    """
    files = assert_condition(tf.size(files) > 0, "image_bytes is empty", files)
    # Check the headers before decoding: a small file can decompress to a very large image.
    pixels = _map_files(_count_pixels, files, tf.float64)
    files = assert_pixel_limit(tf.reduce_sum(pixels), max_pixels, files)

    def denoise_file(file: tf.Tensor) -> tf.Tensor:
        is_png = _starts_with(file, _PNG_SIGNATURE)
        is_16_bit = is_png & (_read_header(file)[_DEPTH] == 16)
        with tf.device("/CPU:0"):
            image, chunks = tf.cond(is_png, lambda: _decode_png(file, is_16_bit), lambda: _decode_jpeg(file))
        denoised = denoise(image[None], tf.where(is_16_bit, 65535.0, 255.0))[0]
        png = tf.cond(
            is_16_bit,
            lambda: tf.io.encode_png(round_to_integers(denoised, tf.uint16), compression=1),
            lambda: tf.io.encode_png(round_to_integers(denoised, tf.uint8), compression=1),
        )
        return tf.strings.join(
            [tf.strings.substr(png, 0, _HEADER_END), chunks, tf.strings.substr(png, _HEADER_END, -1)]
        )

    return _map_files(denoise_file, files, tf.string)


def _map_files(function: Callable[[tf.Tensor], tf.Tensor], files: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Apply `function`, which returns a scalar of `dtype`, to each file in turn.

    `tf.map_fn` would hold the strings in TensorLists, which cannot be copied to a GPU.
    """

    def process_file(index: tf.Tensor, results: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.device("/CPU:0"):
            file = files[index]
        result = function(file)
        with tf.device("/CPU:0"):
            return index + 1, tf.tensor_scatter_nd_update(results, [[index]], [result])

    initial = tf.constant(0), tf.zeros(tf.shape(files), dtype)
    return tf.while_loop(
        lambda index, _: index < tf.size(files), process_file, initial, parallel_iterations=1
    )[1]


def round_to_integers(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Return `image` rounded and clipped to the integer type `dtype`."""
    return tf.saturate_cast(tf.round(image), dtype)


def _count_pixels(file: tf.Tensor) -> tf.Tensor:
    is_png = _starts_with(file, _PNG_SIGNATURE)
    file = assert_condition(
        is_png | _starts_with(file, _JPEG_SIGNATURE), "image_bytes must hold a PNG or JPEG file", file
    )

    def count_png_pixels() -> tf.Tensor:
        header = _read_header(file)
        return count_pixels(read_integer(header, _HEIGHT, 4), read_integer(header, _WIDTH, 4))

    def count_jpeg_pixels() -> tf.Tensor:
        shape = tf.io.extract_jpeg_shape(file)
        return count_pixels(shape[0], shape[1])

    return tf.cond(is_png, count_png_pixels, count_jpeg_pixels)


def _decode_jpeg(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the pixels, and the PNG chunks for the result."""
    # Pillow's method; TensorFlow's default is faster and less accurate.
    image = tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE")
    return tf.cast(image, tf.float32), read_jpeg_metadata(file, tf.shape(image)[2])


def _decode_png(file: tf.Tensor, is_16_bit: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the pixels, and the PNG chunks for the result."""

    def decode(channels: int) -> tf.Tensor:
        # An 8-bit sample arrives in both bytes.
        return tf.cast(
            tf.io.decode_png(file, channels, tf.uint16) // tf.cast(tf.where(is_16_bit, 1, 257), tf.uint16),
            tf.float32,
        )

    def decode_with_alpha() -> tf.Tensor:
        gray = _read_header(file)[_COLOR_TYPE] == 0
        return tf.gather(decode(4), tf.cond(gray, lambda: tf.constant([0, 3]), lambda: tf.range(4)), axis=-1)

    chunks, has_transparent_color = read_png_metadata(file)
    # The decoder drops a transparent color unless it is asked for four channels.
    return tf.cond(has_transparent_color, decode_with_alpha, lambda: decode(0)), chunks


def _starts_with(file: tf.Tensor, prefix: bytes) -> tf.Tensor:
    return tf.strings.substr(file, 0, len(prefix)) == prefix


def _read_header(file: tf.Tensor) -> tf.Tensor:
    """Return the bytes at which a PNG has its header, padded with zeros."""
    return tf.io.decode_raw(file, tf.uint8, fixed_length=_HEADER_END)
