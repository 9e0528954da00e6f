"""A Keras network as TensorFlow graphs without variables, which both local runtimes start from."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfwave.array_types import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from tfwave.inference.runtimes import Stage
from tfwave.models import Network
from tfwave.models.weights import get_named_weights
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE
from tfwave.tiling import PROFILE_SIZE


def freeze_network(
    network: Network, channels: int, stage: Stage = "network", channels_first: bool = False
) -> Any:
    """Trace one stage of a network for inputs of any size, with its weights as constants.

    Args:
        network: The network.
        channels: The input channel count.
        stage: "network" maps (tiles, context) to tiles, and "estimator" (blocks, noise_scale) to a profile.
        channels_first: Whether tiles are N x C x H x W.

    Returns:
        A concrete function whose inputs are named `pixels` and `context`.
    """
    function, specs = _get_function(network, channels, stage, channels_first)
    return convert_variables_to_constants_v2(
        tf.function(function, autograph=False).get_concrete_function(*specs)
    )


def trace_without_weights(network: Network, channels: int, stage: Stage) -> Any:
    """Return `freeze` for channels-first tiles, with the weights as further inputs under their own names."""
    function, specs = _get_function(network, channels, stage, True)
    weights = get_named_weights(network)

    def call(pixels: tf.Tensor, context: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope(list(zip(weights.values(), values, strict=True))):
            return function(pixels, context)

    specs += [tf.TensorSpec(weight.shape, name=name) for name, weight in weights.items()]
    return convert_variables_to_constants_v2(tf.function(call, autograph=False).get_concrete_function(*specs))


def _get_function(
    network: Network, channels: int, stage: Stage, channels_first: bool
) -> tuple[Callable[[tf.Tensor, tf.Tensor], tf.Tensor], list[tf.TensorSpec]]:
    def run(pixels: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        if stage == "estimator":
            return network.compute_profile(pixels, context)
        if not channels_first:
            return network.call_aligned(pixels, context, False)
        denoised = network.call_aligned(tf.transpose(pixels, TO_CHANNELS_LAST), context, False)
        return tf.transpose(denoised, TO_CHANNELS_FIRST)

    batch = 1 if network.prefers_single_images else None
    shapes: tuple[list[int | None], list[int | None]]
    if stage == "estimator":
        shapes = [None, None, NOISE_BLOCK_SIZE, NOISE_BLOCK_SIZE, channels], [None]
    else:
        profile_size = PROFILE_SIZE * max(channels // network.input_channels, 1)
        tile_shape = [channels, None, None] if channels_first else [None, None, channels]
        shapes = [batch, *tile_shape], [batch, profile_size if network.conditioned else channels]
    return run, [tf.TensorSpec(shapes[0], name="pixels"), tf.TensorSpec(shapes[1], name="context")]
