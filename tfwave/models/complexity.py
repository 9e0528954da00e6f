"""The computational cost of a model."""

import math

import keras

IMAGE_SIZE = 512


def count_macs(model: keras.Model) -> float:
    """Count the multiply-accumulate operations of a model's convolutions.

    Args:
        model: A network, or any Keras model of images.

    Returns:
        The count per pixel of one 512x512 image.
    """
    import tensorflow as tf

    channels = getattr(model, "input_channels", None) or model.input_shape[-1]
    graph = (
        tf.function(model).get_concrete_function(tf.TensorSpec((1, IMAGE_SIZE, IMAGE_SIZE, channels))).graph
    )
    total = 0
    for op in graph.get_operations():
        if op.type in ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput"):
            positions = op.inputs[2] if op.type == "Conv2DBackpropInput" else op.outputs[0]
            total += math.prod(positions.shape[:3]) * math.prod(op.inputs[1].shape)
    return total / IMAGE_SIZE**2
