"""Reading and writing binary data inside the graph. `data` is a uint8 vector, and integers are int64."""

import zlib

import numpy as np
import tensorflow as tf

_ADLER_MODULUS = 65521
_CRC_MASK = 2**32 - 1
# Entry [i, b] is the CRC register after one zero byte, if it held b in its byte i and zeros in the others.
_CRC_TABLES = np.array(
    [[zlib.crc32(b"\0", byte << 8 * i ^ _CRC_MASK) ^ _CRC_MASK for byte in range(256)] for i in range(4)]
)


def read_integer(
    data: tf.Tensor, offset: tf.Tensor | int, size: int, little_endian: tf.Tensor | bool = False
) -> tf.Tensor:
    """Return the unsigned integers of `size` bytes at `offset` in `data`. Bytes past the end read as zero."""
    steps = np.arange(size)
    positions = tf.cast(offset, tf.int64)[..., None] + tf.where(little_endian, steps, steps[::-1])
    last = tf.size(data, tf.int64) - 1
    digits = tf.where(positions <= last, tf.cast(tf.gather(data, tf.minimum(positions, last)), tf.int64), 0)
    return tf.reduce_sum(digits * 256**steps, axis=-1)


def encode_integer(value: tf.Tensor, size: int, little_endian: bool = False) -> tf.Tensor:
    """Return each of `value` as a string of `size` bytes."""
    steps = np.arange(size) if little_endian else np.arange(size)[::-1]
    digits = tf.cast(value, tf.int64)[..., None] // 256**steps % 256
    return tf.strings.reduce_join(tf.gather([bytes([byte]) for byte in range(256)], digits), axis=-1)


def compute_adler32(content: tf.Tensor) -> tf.Tensor:
    """Return `zlib.adler32` of the string `content`, which is not empty."""
    sums = (1 + tf.cumsum(_decode_bytes(content))) % _ADLER_MODULUS
    return tf.reduce_sum(sums) % _ADLER_MODULUS * 2**16 + sums[-1]


def compute_crc32(content: tf.Tensor) -> tf.Tensor:
    """Return `zlib.crc32` of the string `content`, which has at least 4 bytes.

    A CRC is linear, so each step joins the registers of adjacent blocks, and doubles the block size.
    """

    def advance_registers(tables: tf.Tensor, registers: tf.Tensor) -> tf.Tensor:
        parts = [tf.gather(tables[i], registers // 256**i % 256) for i in range(4)]
        return parts[0] ^ parts[1] ^ parts[2] ^ parts[3]

    def join_pairs(tables: tf.Tensor, registers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        registers = tf.pad(registers, [[tf.size(registers) % 2, 0]])
        return advance_registers(tables, tables), advance_registers(tables, registers[::2]) ^ registers[1::2]

    data = _decode_bytes(content)
    # The initial register of all ones is equivalent to inverting the first 4 bytes.
    registers = tf.gather(_CRC_TABLES[0], tf.concat([255 - data[:4], data[4:]], 0))
    _, registers = tf.while_loop(
        lambda _, registers: tf.size(registers) > 1,
        join_pairs,
        (tf.constant(_CRC_TABLES), registers),
        (tf.TensorShape([4, 256]), tf.TensorShape([None])),
    )
    return _CRC_MASK - registers[0]


def _decode_bytes(content: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(content, tf.uint8), tf.int64)
