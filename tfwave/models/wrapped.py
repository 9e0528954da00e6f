"""An adapter that gives a user's Keras model the interface of a `Network`."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.errors import InputError
from tfwave.layers.base import serializable
from tfwave.models.network import Network


@serializable
class Wrapped(Network):
    """Gives any image-to-image model the attributes and the padding of a `Network`.

    The defaults suit a U-Net with up to four downsamplings.

    Args:
        model: Maps (None, None, 1 or 3) to the same shape.
        size_multiple: The height and width are padded to a multiple of this.
        halo: The overlap, in pixels, that a tile needs on each side to match the full image.

    Raises:
        InputError: If `model` has another input or output shape.
    """

    is_builtin = False

    def __init__(self, model: keras.Model, size_multiple: int = 16, halo: int = 96, **kwargs: Any) -> None:
        shape = getattr(model, "input_shape", None) or (None, None, None, 3)
        if len(shape) != 4 or shape[1:] not in ((None, None, 1), (None, None, 3)):
            raise InputError(
                f"a model must take images of shape (None, None, 1 or 3); this takes {shape[1:]}"
            )
        super().__init__(shape[-1], size_multiple, halo, **kwargs)
        self.model = model
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        denoised = self.model(noisy, training=training)
        if getattr(denoised, "shape", ())[3:] != (self.channels,):
            raise InputError(f"a model must return one image like its input; this returns {denoised}")
        return ops.cast(denoised, "float32")

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        return {
            **super().get_config(),
            "model": model,
            "size_multiple": self.size_multiple,
            "halo": self.halo,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Wrapped:
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})


def as_network(model: keras.Model) -> Network:
    """Return `model` if it is a `Network`, the network inside a `Safeguarded`, or else `Wrapped(model)`."""
    inner = getattr(model, "network", None)
    model = inner if isinstance(inner, Network) else model
    return model if isinstance(model, Network) else Wrapped(model)


def is_builtin_network(model: keras.Model) -> bool:
    """Return whether `model` is one of tfwave's own networks, whose layers and operations are known."""
    return isinstance(model, Network) and model.is_builtin
