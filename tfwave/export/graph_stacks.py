"""Denoising the frames of a stack with their neighbors, inside the graph."""

from collections.abc import Callable

import tensorflow as tf
from keras import ops

from tfwave.safeguards import get_denoised_channels
from tfwave.safeguards.stacks import align_windows, compute_window_indices


def denoise_sequence(frames: tf.Tensor, denoise: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Denoise consecutive frames with their neighbors.

    Args:
        frames: float32 T x H x W x 1.
        denoise: Applies the stack network to 5 channels, and the gray one to 1, with their safeguards.

    Returns:
        The denoised frames. One that disagrees with its neighbors is denoised alone.
    """
    frame_count = tf.shape(frames)[0]

    def denoise_frame(index: tf.Tensor) -> tf.Tensor:
        window = ops.take(frames, compute_window_indices(ops, index, frame_count), 0)
        window, agreement = align_windows(ops, tf.transpose(window, (3, 1, 2, 0)))
        alone = get_denoised_channels(window, 3)
        return tf.cond(agreement[0], lambda: denoise(window), lambda: denoise(alone))[0]

    # keras.ops.map would trace and run the first frame twice.
    output_spec = tf.TensorSpec((None, None, 1))
    return tf.map_fn(
        denoise_frame, tf.range(frame_count), parallel_iterations=1, fn_output_signature=output_spec
    )
