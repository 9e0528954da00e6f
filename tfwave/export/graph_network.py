"""A network's layers and noise estimator as graph functions that read one variable."""

import math

import keras
import numpy as np
import tensorflow as tf

from tfwave.export.graph_functions import create_function
from tfwave.models import Network
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE
from tfwave.tiling import PROFILE_SIZE

# TensorFlow splits a tensor without copying it if every part starts at a multiple of 64 bytes.
_ALIGNMENT = 16


class PackedWeights:
    """A copy of a network's float32 weights in one variable.

    Every enclosing function, loop and branch takes each variable as an input, so their count affects loading.

    Attributes:
        variables: The flattened weights in order, each padded with zeros. Then any weights of other dtypes.
    """

    def __init__(self, network: Network) -> None:
        self._weights = [weight for weight in network.weights if weight.dtype == "float32"]
        parts = [np.pad(np.ravel(weight), (0, -np.size(weight) % _ALIGNMENT)) for weight in self._weights]
        self._sizes = [part.size for part in parts]
        self._packed = tf.Variable(np.concatenate([np.zeros(0, "float32"), *parts]), trainable=False)
        self.variables = [self._packed, *(w.value for w in network.weights if w.dtype != "float32")]

    def create_scope(self) -> keras.StatelessScope:
        """Return a scope in which the network reads its weights from `variables`."""
        mapping = []
        parts = tf.split(self._packed, self._sizes) if self._sizes else []
        for weight, part in zip(self._weights, parts, strict=True):
            size = math.prod(weight.shape)
            mapping.append((weight, tf.reshape(part[:size] if size % _ALIGNMENT else part, weight.shape)))
        return keras.StatelessScope(mapping)


class GraphNetwork:
    """The functions of one network, for inputs with one channel count.

    Args:
        network: A float32 network.
        weights: Its weights.
        channels: The channel count of the input.

    Attributes:
        tiling: The network's.
        context_width: The number of values in the context of one image.
        run_layers: The function of `Network.call_aligned`.
        estimate_profile: The function of `Network.compute_profile`. Only a conditioned network has it.
    """

    def __init__(self, network: Network, weights: PackedWeights, channels: int) -> None:
        def run_layers(tiles: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
            with weights.create_scope():
                return network.call_aligned(tiles, context, False)

        def estimate_profile(blocks: tf.Tensor, noise_scale: tf.Tensor) -> tf.Tensor:
            with weights.create_scope():
                return network.compute_profile(blocks, noise_scale)

        self.tiling = network.tiling
        self.context_width = channels
        if network.conditioned:
            blocks_spec = tf.TensorSpec((None, None, NOISE_BLOCK_SIZE, NOISE_BLOCK_SIZE, channels))
            self.estimate_profile = create_function(
                estimate_profile, blocks_spec, tf.TensorSpec([None]), deferred=True
            )
            self.context_width = PROFILE_SIZE * (channels if network.input_channels == 1 else 1)
        batch_size = 1 if network.tiling.prefers_single_images else None
        self.run_layers = create_function(
            run_layers,
            tf.TensorSpec((batch_size, None, None, channels)),
            tf.TensorSpec((batch_size, self.context_width)),
            deferred=True,
        )
