"""Rewrites of a converted graph. Each keeps its function, and makes it faster on a CPU."""

from typing import Any

import ml_dtypes
import numpy as np

from tfwave.inference.runtimes.openvino_library import ov

# Convolutions with this many channels or fewer, in or out, work on the image itself.
IMAGE_CHANNELS = 4


def _has_type(node: Any, type_name: str) -> bool:
    return bool(node.get_type_name() == type_name)


def fuse_mean_squares(model: Any) -> None:
    """Replace mean(x * x) over the channels with a norm, which reads x once and stores no square."""
    for node in model.get_ordered_ops():
        if _has_type(node, "ReduceMean") and _has_type(square := node.input_value(0).get_node(), "Multiply"):
            x, other = square.input_values()
            if x == other and _get_constant(node.input_value(1)).ravel().tolist() == [1]:
                norm = ov.opset13.reduce_l2(x, np.array([1]), node.get_keep_dims())
                reciprocal = np.float32(1 / x.get_partial_shape()[1].get_length())
                node.output(0).replace(
                    ov.opset13.multiply(ov.opset13.multiply(norm, norm), reciprocal).output(0)
                )


def return_noise(model: Any) -> bool:
    """If the graph ends in `input - noise`, make it return the noise. NumPy subtracts five times as fast."""
    (result,) = model.get_results()
    last = result.input_value(0).get_node()
    if found := _has_type(last, "Subtract") and _has_type(last.input_value(0).get_node(), "Parameter"):
        result.input(0).replace_source_output(last.input_value(1))
    return found


def use_bfloat16(model: Any, conditioned: bool) -> None:
    """Lower the hidden convolutions and what follows them, as Keras's mixed precision does.

    OpenVINO's own switch would also round the image, and so lose any noise finer than 8 bits.

    Args:
        model: A network's graph.
        conditioned: Whether it is a conditioned GWNet. Its first and last convolutions can be lowered too,
            since their inputs and outputs have no local mean.
    """
    half, full = ov.Type.bf16, ov.Type.f32
    pixels = next(node for node in model.get_parameters() if node.get_friendly_name().startswith("pixels"))
    channels = pixels.get_partial_shape()[1].get_length()
    # The nodes that depend on the pixels. The others, such as a gate's gain, adopt their consumers' type.
    dependent = {pixels.get_instance_id()}
    for node in model.get_ordered_ops():
        ports = [port for port in node.inputs() if port.get_element_type() in (half, full)]
        sources = [
            port for port in ports if port.get_source_output().get_node().get_instance_id() in dependent
        ]
        if sources:
            dependent.add(node.get_instance_id())
        computed = {port.get_element_type() for port in sources if port.get_partial_shape().is_dynamic}
        is_hidden = False
        if _has_type(node, "Convolution"):
            widths = tuple(node.get_input_shape(1))[:2]
            is_hidden = (
                max(widths) > 4 * channels if conditioned else min(widths) > max(IMAGE_CHANNELS, channels)
            )
        target_type = half if is_hidden or (computed == {half} and not _has_type(node, "Result")) else full
        for port in ports:
            if port.get_element_type() != target_type:
                port.replace_source_output(_cast(port.get_source_output(), target_type))
        node.validate_and_infer_types()


def _get_constant(source: Any) -> np.ndarray:
    """Return the value of `source` if it is stored in the graph, and otherwise an empty array."""
    node = source.get_node()
    node = node.input_value(0).get_node() if _has_type(node, "Convert") else node
    return np.asarray(node.get_data()) if _has_type(node, "Constant") else np.empty(0)


def _cast(source: Any, target_type: Any) -> Any:
    if target_type == ov.Type.bf16 and (value := _get_constant(source)).size:
        # OpenVINO rounds constants toward zero more often than away, which costs MWDCNN 0.08 dB.
        source = ov.opset13.constant(value.astype(ml_dtypes.bfloat16).astype(np.float32)).output(0)
    return ov.opset13.convert(source, target_type).output(0)
