"""Conversion to the single-file formats: Keras, ONNX and LiteRT."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from tfwave.errors import InputError, import_extra
from tfwave.models import Safeguarded
from tfwave.models.loading import serialize_model

ONNX_OPSET = 18
_ONNX_FLOAT = 1


def convert_to_onnx(model: Safeguarded, channels: int) -> bytes:
    """Convert a model to ONNX.

    Args:
        model: The network with its safeguards.
        channels: The channel count of the input.

    Returns:
        The content of an ONNX file that maps `image` to `denoised`.

    Raises:
        InputError: The model uses operations that ONNX lacks.
    """
    # tf2onnx may start ONNX Runtime, which sends telemetry by default.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    tf2onnx = import_extra("tf2onnx", "onnx", "ONNX export")
    function = _create_function(model, channels)
    graph, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=ONNX_OPSET, custom_rewriter=[_preserve_selects]
    )
    # tf2onnx keeps the operations that it cannot convert, and the file then fails to load.
    known = {schema.name for schema in import_extra("onnx", "onnx", "ONNX export").defs.get_all_schemas()}
    if unknown := sorted({node.op_type for node in graph.graph.node} - known):
        raise InputError(f"this model uses operations that ONNX lacks: {', '.join(unknown)}")
    return graph.SerializeToString()


def _preserve_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Stop tf2onnx from turning `where` into a weighted sum, which would spread one NaN over the image."""
    for node in nodes:
        if node.type == "SelectV2" and graph.get_dtype(node.output[0]) == _ONNX_FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def convert_to_litert(model: Safeguarded, channels: int) -> bytes:
    """Convert a model to LiteRT.

    Args:
        model: The network with its safeguards.
        channels: The channel count of the input.

    Returns:
        The content of a LiteRT file that maps `image` to `denoised`.

    Raises:
        InputError: The model uses operations that LiteRT lacks.
    """
    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    function = _create_function(model, channels).get_concrete_function()
    try:
        return tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
    except ConverterError as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"this model uses operations that LiteRT lacks: {cause}") from error


def _create_function(model: Safeguarded, channels: int) -> Any:
    def denoise(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"denoised": model(image, training=False)}

    spec = tf.TensorSpec((None, None, None, channels), name="image")
    return tf.function(denoise, input_signature=[spec], autograph=False)


CONVERTERS: dict[str, Callable[[Safeguarded, int], bytes]] = {
    "keras": lambda model, channels: serialize_model(model),
    "onnx": convert_to_onnx,
    "litert": convert_to_litert,
}
