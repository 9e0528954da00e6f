"""Tiling inside the graph, so that a large image needs little more memory than its own pixels."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfwave.export.request_validation import MIN_COUNTED_SIZE


def map_tiles(
    process_tile: Callable[[tf.Tensor, Any, tuple[tf.Tensor, tf.Tensor]], tf.Tensor],
    image: tf.Tensor,
    context: Any,
    tile_size: tf.Tensor | int,
    halo: tf.Tensor | int,
    single_images: bool,
) -> tf.Tensor:
    """Apply a function to overlapping tiles and join their cores.

    Args:
        process_tile: Takes tiles, their rows of `context` and their origin (row, column).
        image: N x H x W x C.
        context: A tensor, or a nested structure of tensors, with one row per image.
        tile_size: The height and width of a tile's core.
        halo: The overlap on each side of the core.
        single_images: Process one image at a time. Otherwise small images are batched.

    Returns:
        The joined result, with the batch size, height and width of `image`.
    """
    area = tf.reduce_prod(tf.clip_by_value(tf.shape(image)[1:3], MIN_COUNTED_SIZE, tile_size))
    batch_size = 1 if single_images else tile_size**2 // area

    def process_batch(images: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        batch_context = tf.nest.map_structure(lambda rows: rows[start : start + batch_size], context)

        def process_strip(strip: tf.Tensor, top: tf.Tensor) -> tf.Tensor:
            return _map_slices(
                lambda tile, left: process_tile(tile, batch_context, (top, left)), strip, 2, tile_size, halo
            )

        return _map_slices(process_strip, images, 1, tile_size, halo)

    return _map_slices(process_batch, image, 0, batch_size, 0)


def _map_slices(
    process_slice: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    image: tf.Tensor,
    axis: int,
    step: tf.Tensor | int,
    halo: tf.Tensor | int,
) -> tf.Tensor:
    """Concatenate the cores of `process_slice(slice, start)` for overlapping slices along `axis`."""
    size = tf.shape(image)[axis]
    # The first and last slices have a halo on one side only, and so a longer core.
    count = tf.maximum((size - 2 * halo + step - 1) // step, 1)
    # A TensorArray concatenates along its first axis. This permutation is its own inverse.
    permutation = [{0: axis, axis: 0}.get(i, i) for i in range(4)]
    leading_axes = (slice(None),) * axis

    def append_core(index: tf.Tensor, cores: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        core_start = tf.where(index == 0, 0, halo + index * step)
        core_stop = tf.where(index == count - 1, size, halo + (index + 1) * step)
        start = index * step
        result = process_slice(image[(*leading_axes, slice(start, core_stop + halo))], start)
        core = result[(*leading_axes, slice(core_start - start, core_stop - start))]
        return index + 1, cores.write(index, tf.transpose(core, permutation))

    cores = tf.TensorArray(image.dtype, count, infer_shape=False, element_shape=[None] * 4)
    _, cores = tf.while_loop(lambda index, _: index < count, append_core, (0, cores), parallel_iterations=1)
    return tf.transpose(cores.concat(), permutation)
