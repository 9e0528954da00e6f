"""The base class of the baselines."""

import inspect
from collections.abc import Iterable
from typing import Any

import keras

from tfwave.array_types import Tensor
from tfwave.layers.base import create_normal_initializer
from tfwave.models.network import Network

Layers = list[keras.layers.Layer]


class Baseline(Network):
    """A network that keeps each argument of its constructor as an attribute of the same name.

    Where a paper adds a convolution's output to a skip, a baseline subtracts it, which only flips the sign of
    the weights. TensorFlow would fuse the addition into a oneDNN kernel that is not thread-safe.
    """

    def create_norm(self, name: str) -> keras.layers.Layer:
        """Return a batch normalization layer called `name`."""
        return keras.layers.BatchNormalization(momentum=0.9, name=name, dtype=self.dtype_policy)

    def create_block(self, filters: int, name: str, batch_norm: bool = False, **kwargs: Any) -> Layers:
        """Return a 3x3 convolution of `filters` channels, optional batch normalization, and a ReLU."""
        kwargs["kernel_initializer"] = "he_normal"
        if not batch_norm:
            return [self.conv(filters, 3, name, activation="relu", **kwargs)]
        relu = keras.layers.ReLU(name=f"{name}_relu", dtype=self.dtype_policy)
        return [self.conv(filters, 3, name, use_bias=False, **kwargs), self.create_norm(f"{name}_norm"), relu]

    def create_output_conv(self, filters: int) -> keras.layers.Layer:
        """Return a convolution with small initial weights, so an untrained network is near the identity."""
        return self.conv(filters, 3, "tail", kernel_initializer=create_normal_initializer(0.02))

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters.keys() - {"self", "kwargs"}
        return super().get_config() | {name: getattr(self, name) for name in sorted(names)}


def apply_layers(layers: Iterable[keras.layers.Layer], x: Tensor, training: bool | None) -> Tensor:
    """Return `x` after each of `layers` in order."""
    for layer in layers:
        x = layer(x, training=training)
    return x
