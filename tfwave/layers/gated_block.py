"""GWNet's building block."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import create_normal_initializer, serializable


@serializable
class GatedBlock(keras.layers.Layer):
    """Adds `project(value * gate)` to its input, where one 3x3 convolution gives both value and gate.

    The gate is normalized at each pixel, the value is not, and nothing adds a constant. So
    block(a * x) = a * block(x) for any a > 0, which makes GWNet independent of the pixels' units.

    Args:
        embedding_size: If positive, the block is called with an N x `embedding_size` `embedding`, which
            sets the gate's gain and shifts its offset for each image and channel.
    """

    def __init__(self, embedding_size: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embedding_size = embedding_size

    def build(self, x_shape: Shape) -> None:
        width = x_shape[-1]
        self.expand = self.add_weight(
            name="expand", shape=(3, 3, width, 2 * width), initializer=create_normal_initializer()
        )
        self.offset = self.add_weight(
            name="offset", shape=(width,), initializer=keras.initializers.Constant(0.5)
        )
        self.offset.adam_scale = 0.25  # Muon updates it with Adam, at this multiple of the learning rate.
        self.project = self.add_weight(
            name="project", shape=(1, 1, width, width), initializer=create_normal_initializer(0.1)
        )
        if self.embedding_size:
            self.modulation = keras.layers.Dense(
                2 * width, kernel_initializer="zeros", name="modulation", dtype=self.dtype_policy
            )
            self.modulation.build((None, self.embedding_size))

    def call(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        kernel = ops.convert_to_tensor(self.expand)
        if keras.backend.backend() == "jax":  # XLA fuses the split into the gate.
            value, gate = ops.split(ops.conv(x, kernel, padding="same"), 2, -1)
        else:  # Splitting the result would copy it.
            value, gate = (ops.conv(x, half, padding="same") for half in ops.split(kernel, 2, -1))
        gate, offset = self._normalize(gate), self.offset
        if self.embedding_size:
            gain, shift = ops.split(self.modulation(embedding)[:, None, None], 2, -1)
            gate, offset = gate * (1 + gain), ops.add(offset, shift)
        return x + ops.conv(value * ops.add(gate, offset), self.project)

    def _normalize(self, gate: Tensor) -> Tensor:
        # The scale reaches a million on flat regions, and float16 ends at 65,504.
        wide = ops.cast(gate, "float32") if self.compute_dtype == "float16" else gate
        power = ops.mean(ops.square(wide), -1, keepdims=True)
        scale = ops.rsqrt(ops.cast(power, "float32") + 1e-12)
        return ops.cast(wide * ops.cast(scale, wide.dtype), self.compute_dtype)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "embedding_size": self.embedding_size}
