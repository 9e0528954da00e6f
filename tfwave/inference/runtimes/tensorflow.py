"""Running a network on TensorFlow: the reference, and the way to a GPU."""

import threading

import numpy as np
import tensorflow as tf

from tfwave.hardware import configure_tensorflow
from tfwave.inference.runtimes import Stage
from tfwave.inference.runtimes.frozen_graph import freeze_network
from tfwave.models import Network, clone_with_dtype

configure_tensorflow()


def has_gpu() -> bool:
    """Return whether TensorFlow can use a GPU."""
    return bool(tf.config.list_physical_devices("GPU"))


class TensorFlowRunner:
    """One network's graph, for images of one channel count.

    Args:
        network: Its weights are copied into the graph.
        channels: The input channel count.
        bfloat16: Whether hidden layers compute in bfloat16.
        exact_float32: Whether to disable a GPU's TensorFloat-32 during each call.
        stage: The part of the network to run.
    """

    # TensorFlow's oneDNN kernel for convolution + bias + add keeps buffers in members, so two calls at once
    # can crash it, and the TensorFloat-32 switch is global. One call uses every core anyway.
    _lock = threading.Lock()

    def __init__(
        self,
        network: Network,
        channels: int,
        bfloat16: bool,
        exact_float32: bool = False,
        stage: Stage = "network",
    ) -> None:
        self.graph = freeze_network(
            clone_with_dtype(network, "mixed_bfloat16" if bfloat16 else "float32"), channels, stage
        )
        self.exact_float32 = exact_float32

    def __call__(self, pixels: np.ndarray, context: np.ndarray) -> np.ndarray:
        inputs = tf.constant(pixels), tf.constant(context)
        with self._lock:
            enabled = tf.config.experimental.tensor_float_32_execution_enabled()
            tf.config.experimental.enable_tensor_float_32_execution(enabled and not self.exact_float32)
            try:
                return np.asarray(self.graph(*inputs)[0])
            finally:
                tf.config.experimental.enable_tensor_float_32_execution(enabled)
