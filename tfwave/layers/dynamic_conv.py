"""A convolution whose kernel depends on the image."""

import math
from typing import Any

import keras
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import require_positive, serializable


@serializable
class DynamicConv2D(keras.layers.Layer):
    """Convolves each image with its own weighted sum of several kernels.

    The weights are computed from the image's channel means, by two dense layers and a softmax.
    From Chen et al., "Dynamic Convolution: Attention over Convolution Kernels" (2020), as MWDCNN uses it.

    For a tile of a larger image, call the layer with `mean=`, the batch x channels means of the full input.

    Args:
        filters: The number of output channels.
        kernel_size: The size of the kernels. The output has the input's height and width.
        experts: The number of kernels.
        activation: Applied after the convolution.

    Raises:
        ValueError: If `filters`, `kernel_size` or `experts` is not a positive integer.
    """

    def __init__(
        self, filters: int = 64, kernel_size: int = 5, experts: int = 4, activation: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(filters=filters, kernel_size=kernel_size, experts=experts)
        self.filters = filters
        self.kernel_size = kernel_size
        self.experts = experts
        self.activation = keras.activations.get(activation)
        self.squeeze = keras.layers.Dense(experts, "relu", name="squeeze", dtype=self.variable_dtype)
        self.share = keras.layers.Dense(experts, "softmax", name="shares", dtype=self.variable_dtype)

    def build(self, x_shape: Shape) -> None:
        size, channels = self.kernel_size, x_shape[-1]
        # Glorot's bounds as PyTorch computes them for a bank of kernels, as MWDCNN's authors initialize it.
        limit = math.sqrt(6 / ((self.filters + self.experts) * channels * size * size))
        bias_limit = math.sqrt(6 / (self.filters + self.experts))
        self.kernel = self.add_weight(
            name="kernel",
            shape=(size, size, channels, self.experts * self.filters),
            initializer=keras.initializers.RandomUniform(-limit, limit),
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(self.experts * self.filters,),
            initializer=keras.initializers.RandomUniform(-bias_limit, bias_limit),
        )
        self.squeeze.build((None, channels))
        self.share.build((None, self.experts))

    def compute_kernel_weights(self, x: Tensor, mean: Tensor | None = None) -> Tensor:
        """Return batch x experts weights that sum to one, from `mean` or else the channel means of `x`."""
        if mean is None:
            mean = ops.mean(ops.cast(x, self.variable_dtype), (1, 2))
        return ops.cast(self.share(self.squeeze(mean)), self.compute_dtype)

    def call(self, x: Tensor, mean: Tensor | None = None) -> Tensor:
        weights = self.compute_kernel_weights(x, mean)
        bias = ops.matmul(weights, ops.reshape(self.bias, (self.experts, self.filters)))
        if x.shape[0] == 1:
            bank = ops.transpose(ops.reshape(self.kernel, (-1, self.experts, self.filters)), (1, 0, 2))
            kernel = ops.matmul(weights, ops.reshape(bank, (self.experts, -1)))
            mixed = ops.conv(x, ops.reshape(kernel, (*self.kernel.shape[:3], self.filters)), padding="same")
        else:
            # Mixing the outputs is equivalent. A grouped convolution would need XLA, which
            # TensorFlow Serving disables.
            outputs = ops.split(ops.conv(x, self.kernel, padding="same"), self.experts, -1)
            mixed = sum(weights[:, None, None, k : k + 1] * output for k, output in enumerate(outputs))
        return self.activation(mixed + bias[:, None, None])

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*x_shape[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "experts": self.experts,
            "activation": keras.activations.serialize(self.activation),
        }
