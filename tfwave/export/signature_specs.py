"""The names, inputs and outputs of an export's signatures.

Every input and output has the batch as its first axis, as TensorFlow Serving's batcher requires.
"""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tfwave.tiling import NetworkKind, NetworkSpec

MAX_MEGAPIXELS = 64.0


class SignatureSpec(NamedTuple):
    """The tensors of one signature. The name of each `tf.TensorSpec` is its key in a request or response."""

    inputs: tuple[tf.TensorSpec, ...]
    output: tf.TensorSpec


def _create_tensor_spec(name: str, rank: int, dtype: tf.DType = tf.float32) -> tf.TensorSpec:
    return tf.TensorSpec([None] * rank, dtype, name)


_IMAGE, _DENOISED = _create_tensor_spec("image", 4), _create_tensor_spec("denoised", 4)

SIGNATURE_SPECS = {
    "serving_default": SignatureSpec((_IMAGE,), _DENOISED),
    "uint8": SignatureSpec(
        (_create_tensor_spec("image", 4, tf.uint8),), _create_tensor_spec("denoised", 4, tf.uint8)
    ),
    "encoded": SignatureSpec(
        (_create_tensor_spec("image_bytes", 1, tf.string),),
        _create_tensor_spec("denoised_bytes", 1, tf.string),
    ),
    "stack": SignatureSpec((_create_tensor_spec("image", 5),), _create_tensor_spec("denoised", 5)),
    "mosaic": SignatureSpec((_IMAGE, _create_tensor_spec("pattern", 1, tf.string)), _DENOISED),
    "tile": SignatureSpec((_IMAGE, _create_tensor_spec("mean", 2)), _DENOISED),
    "conditioned_tile": SignatureSpec((_IMAGE, _create_tensor_spec("profile", 2)), _DENOISED),
    "profile": SignatureSpec(
        (_create_tensor_spec("blocks", 5), _create_tensor_spec("noise_scale", 1)),
        _create_tensor_spec("profile", 2),
    ),
    "spec": SignatureSpec(
        (_create_tensor_spec("channels", 1, tf.int32),), _create_tensor_spec("value", 2, tf.int32)
    ),
    "info": SignatureSpec(
        (_create_tensor_spec("key", 1, tf.string),), _create_tensor_spec("value", 1, tf.int32)
    ),
}


def select_signatures(specs: Mapping[int, NetworkSpec]) -> dict[str, SignatureSpec]:
    """Choose the signatures that a model's networks can implement.

    Args:
        specs: The networks, by the channel count of their input.

    Returns:
        A subset of `SIGNATURE_SPECS`.
    """
    is_conditioned = any(spec.conditioned for spec in specs.values())
    is_supported = {
        "stack": NetworkKind.STACK in specs,
        "mosaic": NetworkKind.BAYER in specs,
        "profile": is_conditioned,
        "conditioned_tile": is_conditioned,
    }
    return {name: spec for name, spec in SIGNATURE_SPECS.items() if is_supported.get(name, True)}


def encode_network_spec(spec: NetworkSpec | None) -> list[int]:
    """Return a row of the `spec` signature: halo, size multiple, tile size and conditioned, or zeros."""
    if spec is None:
        return [0] * 4
    return [spec.tiling.halo, spec.tiling.size_multiple, spec.tiling.tile_size, int(spec.conditioned)]
