"""Routing the Bayer mosaics in a batch of gray images to their network, inside the graph."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfwave.export.request_validation import assert_condition
from tfwave.safeguards.mosaics import BAYER_PATTERNS


class BayerPhases(NamedTuple):
    """For each image of a batch, whether it is a mosaic, and the position of its red photosite."""

    is_mosaic: tf.Tensor
    red_row: tf.Tensor
    red_column: tf.Tensor


def parse_patterns(pattern: tf.Tensor, batch_size: tf.Tensor) -> BayerPhases:
    """Convert the `pattern` input of a request.

    Args:
        pattern: For each image, a key of `BAYER_PATTERNS` or "none", in any letter case.
        batch_size: The number of images.

    Returns:
        The phases. The graph fails with INVALID_ARGUMENT if `pattern` has another value or length.
    """
    matches = tf.reshape(tf.strings.upper(pattern), (-1, 1)) == tf.constant([*BAYER_PATTERNS, "NONE"])
    is_valid = tf.reduce_all(tf.reduce_any(matches, 1)) & (tf.size(pattern) == batch_size)
    message = f"pattern must have one of {', '.join(BAYER_PATTERNS)} or none for each image"
    indices = tf.argmax(assert_condition(is_valid, message, matches), 1)
    offsets = tf.gather([*BAYER_PATTERNS.values(), (0, 0)], indices)
    return BayerPhases(indices < len(BAYER_PATTERNS), offsets[:, 0], offsets[:, 1])


def route_mosaics(
    image: tf.Tensor,
    phases: BayerPhases,
    denoise_mosaic: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
    denoise_gray: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """Denoise a batch in which any image may be a mosaic.

    Args:
        image: N x H x W x 1.
        phases: Which images are mosaics.
        denoise_mosaic: Denoises one mosaic, given the row and the column of its red photosite.
        denoise_gray: Denoises the whole batch. It is not called if every image is a mosaic.

    Returns:
        The denoised batch.
    """
    indices = tf.where(phases.is_mosaic)[:, 0]

    def replace_image(step: tf.Tensor, result: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        index = indices[step]
        denoised = denoise_mosaic(image[index : index + 1], phases.red_row[index], phases.red_column[index])
        return step + 1, tf.tensor_scatter_nd_update(result, [[index]], denoised)

    result = tf.cond(tf.reduce_all(phases.is_mosaic), lambda: image, lambda: denoise_gray(image))
    return tf.while_loop(
        lambda step, _: step < tf.size(indices), replace_image, (0, result), parallel_iterations=1
    )[1]
