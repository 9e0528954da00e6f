"""The residual dense block of RDN, as both papers use it."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import clone_initializer, require_positive, serializable


@serializable
class ResidualDenseBlock(keras.layers.Layer):
    """Convolutions that each receive the input and all earlier outputs, fused and added to the input.

    From Zhang et al., "Residual Dense Network for Image Super-Resolution" (2018).

    Args:
        growth: The number of channels that each convolution adds.
        kernel_size: The size of their kernels.
        convolutions: The number of convolutions, excluding the fusion.
        fusion_size: The size of the fusion kernel.
        batch_norm: Whether batch normalization precedes each activation.
        activation: Applied after each convolution except the fusion.
        kernel_initializer: The initializer of all kernels.

    Raises:
        ValueError: If a size or count is not a positive integer.
    """

    def __init__(
        self,
        growth: int = 64,
        kernel_size: int = 3,
        convolutions: int = 3,
        fusion_size: int = 1,
        batch_norm: bool = False,
        activation: Any = "relu",
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(
            growth=growth, kernel_size=kernel_size, convolutions=convolutions, fusion_size=fusion_size
        )
        self.growth = growth
        self.kernel_size = kernel_size
        self.convolutions = convolutions
        self.fusion_size = fusion_size
        self.batch_norm = batch_norm
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        self.dense = [
            self._create_conv(f"conv{i}", width + i * self.growth, self.growth, self.kernel_size)
            for i in range(self.convolutions)
        ]
        self.norms = [
            keras.layers.BatchNormalization(momentum=0.9, name=f"norm{i}", dtype=self.dtype_policy)
            for i in range(self.convolutions if self.batch_norm else 0)
        ]
        for norm in self.norms:
            norm.build((None, None, None, self.growth))
        self.fuse = self._create_conv(
            "fuse", width + self.convolutions * self.growth, width, self.fusion_size
        )

    def _create_conv(self, name: str, inputs: int, filters: int, size: int) -> keras.layers.Conv2D:
        conv = keras.layers.Conv2D(
            filters,
            size,
            padding="same",
            kernel_initializer=clone_initializer(self.kernel_initializer),
            name=name,
            dtype=self.dtype_policy,
        )
        conv.build((None, None, None, inputs))
        return conv

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        features = x
        for i, conv in enumerate(self.dense):
            grown = conv(features)
            if self.batch_norm:
                grown = self.norms[i](grown, training=training)
            features = ops.concatenate([features, self.activation(grown)], -1)
        kernel, bias = (ops.cast(weight, self.compute_dtype) for weight in self.fuse.weights)
        # With the bias added last, TensorFlow does not fuse this into its oneDNN kernel for convolution +
        # bias + add, which can crash when a server runs two requests at once.
        return ops.add(x + ops.conv(features, kernel, padding="same"), bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "growth": self.growth,
            "kernel_size": self.kernel_size,
            "convolutions": self.convolutions,
            "fusion_size": self.fusion_size,
            "batch_norm": self.batch_norm,
            "activation": keras.activations.serialize(self.activation),
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }
