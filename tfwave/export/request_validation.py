"""Request validation inside the graph, so that it applies on any server. A failure is INVALID_ARGUMENT."""

import tensorflow as tf

from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE

# A smaller height or width does not reduce the network's work.
MIN_COUNTED_SIZE = 32


def assert_condition(condition: tf.Tensor, message: str | tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Make `value` depend on an assertion.

    Args:
        condition: A boolean scalar.
        message: The error message if `condition` is false.
        value: Any tensor.

    Returns:
        `value`, available only after the assertion has passed.
    """
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)


def count_pixels(height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Return `height` x `width`, each at least `MIN_COUNTED_SIZE`, in float64 to avoid overflow."""
    sizes = tf.maximum(tf.cast(tf.stack([height, width]), tf.float64), MIN_COUNTED_SIZE)
    return tf.reduce_prod(sizes, axis=0)


def assert_pixel_limit(pixels: tf.Tensor, max_pixels: int, value: tf.Tensor) -> tf.Tensor:
    """Return `value` after asserting that `pixels` is at most `max_pixels`."""
    message = f"the request is above this export's limit of {max_pixels / 1e6:g} megapixels"
    return assert_condition(pixels <= max_pixels, message, value)


def assert_image_batch(image: tf.Tensor, channels: tuple[int, ...], max_pixels: int) -> tf.Tensor:
    """Validate the shape of a request's images.

    Args:
        image: The input, which should be N x H x W x C.
        channels: The allowed values of C.
        max_pixels: The limit on N x H x W.

    Returns:
        `image`, available only after the assertions have passed.
    """
    shape = _get_padded_shape(image)
    has_valid_channels = tf.reduce_any(shape[3] == tf.constant(channels))
    counts = ", ".join(map(str, channels))
    message = f"image must be batch x height x width x channels, not empty, with channels one of {counts}"
    image = assert_condition(
        has_valid_channels & tf.reduce_all(shape[:3] > 0) & (shape[4] == 0), message, image
    )
    return assert_pixel_limit(
        tf.cast(shape[0], tf.float64) * count_pixels(shape[1], shape[2]), max_pixels, image
    )


def assert_stack_batch(image: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Validate the shape of a request's stacks.

    Args:
        image: The input, which should be N x T x H x W x 1.
        max_pixels: The limit on the pixels of all frames.

    Returns:
        `image`, available only after the assertions have passed.
    """
    shape = _get_padded_shape(image)
    is_valid = tf.reduce_all(shape[:4] > 0) & (shape[4] == 1) & (shape[5] == 0)
    image = assert_condition(is_valid, "image must be batch x frames x height x width x 1, not empty", image)
    frame_count = tf.reduce_prod(tf.cast(shape[:2], tf.float64))
    return assert_pixel_limit(frame_count * count_pixels(shape[2], shape[3]), max_pixels, image)


def assert_block_batch(blocks: tf.Tensor, channels: tuple[int, ...], max_pixels: int) -> tf.Tensor:
    """Validate the shape of the noise estimator's input.

    Args:
        blocks: The input, which should be N x B x 32 x 32 x C.
        channels: The allowed values of C.
        max_pixels: The limit on the pixels of all blocks.

    Returns:
        `blocks`, available only after the assertions have passed.
    """
    shape, size = _get_padded_shape(blocks), NOISE_BLOCK_SIZE
    has_valid_sizes = tf.reduce_all(shape[:2] > 0) & tf.reduce_all(shape[2:4] == size) & (shape[5] == 0)
    message = f"blocks must be batch x count x {size} x {size} x channels, with channels one of {channels}"
    blocks = assert_condition(
        has_valid_sizes & tf.reduce_any(shape[4] == tf.constant(channels)), message, blocks
    )
    return assert_pixel_limit(tf.reduce_prod(tf.cast(shape[:4], tf.float64)), max_pixels, blocks)


def _get_padded_shape(value: tf.Tensor) -> tf.Tensor:
    """TensorFlow Serving does not check the rank of an input, so its shape is padded before it is indexed."""
    return tf.concat([tf.raw_ops.Shape(input=value), [0] * 6], 0)
