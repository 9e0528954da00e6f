"""Arrays to and from TensorProto messages, with as few copies as the messages allow."""

import math

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfwave.serving.errors import StatusError
from tfwave.serving.limits import MAX_MESSAGE_BYTES

# The types that TensorFlow Serving's REST API also supports, each with its typed field.
_TYPES: dict[int, tuple[np.dtype, str]] = {
    types_pb2.DT_FLOAT: (np.dtype("float32"), "float_val"),
    types_pb2.DT_DOUBLE: (np.dtype("float64"), "double_val"),
    types_pb2.DT_UINT8: (np.dtype("uint8"), "int_val"),
    types_pb2.DT_INT8: (np.dtype("int8"), "int_val"),
    types_pb2.DT_INT16: (np.dtype("int16"), "int_val"),
    types_pb2.DT_INT32: (np.dtype("int32"), "int_val"),
    types_pb2.DT_INT64: (np.dtype("int64"), "int64_val"),
    types_pb2.DT_UINT32: (np.dtype("uint32"), "uint32_val"),
    types_pb2.DT_UINT64: (np.dtype("uint64"), "uint64_val"),
    types_pb2.DT_BOOL: (np.dtype("bool"), "bool_val"),
    types_pb2.DT_STRING: (np.dtype("object"), "string_val"),
}
_TYPE_CODES = {dtype: code for code, (dtype, _) in _TYPES.items()}
_MAX_RANK = 32
_LENGTH_DELIMITED = 2  # The protobuf wire type.


def get_numpy_dtype(code: int) -> np.dtype:
    """Map a TensorFlow type to NumPy's.

    Args:
        code: A `DataType` value.

    Returns:
        The dtype. Strings are objects that hold bytes.

    Raises:
        StatusError: The type is not supported.
    """
    if code not in _TYPES:
        raise StatusError(f"tensors of type code {code} are not supported")
    return _TYPES[code][0]


def _write_header(tensor: TensorProto, array: np.ndarray) -> None:
    tensor.dtype = _TYPE_CODES[array.dtype]
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)


def write_response_tensor(tensor: TensorProto, array: np.ndarray) -> None:
    """Fill `tensor` as TensorFlow Serving fills an output: in the typed field, such as `float_val`.

    Args:
        tensor: An empty message.
        array: Numbers, or objects that hold bytes.
    """
    _write_header(tensor, array)
    field = _TYPES[tensor.dtype][1]
    # Parsing the field's packed encoding avoids one Python object per value.
    if array.dtype.kind == "f":
        packed = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    elif array.dtype == np.uint8:
        two_byte_varints = np.stack([array | 0x80, array >> 7], -1)
        packed = two_byte_varints.tobytes()
    else:
        getattr(tensor, field).extend(array.ravel().tolist())
        return
    if packed:
        tag = TensorProto.DESCRIPTOR.fields_by_name[field].number << 3 | _LENGTH_DELIMITED
        length_and_payload = memoryview(BytesValue(value=packed).SerializeToString())[1:]
        tensor.MergeFromString(bytes([tag]) + length_and_payload)


def write_request_tensor(tensor: TensorProto, array: np.ndarray) -> None:
    """Fill `tensor` in place, with numbers in `tensor_content`. This saves `tf.make_tensor_proto`'s copy.

    Args:
        tensor: An empty message.
        array: Numbers, or objects that hold bytes.
    """
    _write_header(tensor, array)
    if array.dtype.kind == "O":
        tensor.string_val.extend(array.flat)
    else:
        tensor.tensor_content = array.tobytes()


def read_tensor(tensor: TensorProto) -> np.ndarray:
    """Convert a message to an array.

    Args:
        tensor: A message with its values in `tensor_content` or in the typed field.

    Returns:
        The array, which may be read-only.

    Raises:
        StatusError: The message is malformed, or its shape exceeds `MAX_MESSAGE_BYTES`.
    """
    dtype = get_numpy_dtype(tensor.dtype)
    shape = [dim.size for dim in tensor.tensor_shape.dim[: _MAX_RANK + 1]]
    if len(shape) > _MAX_RANK or any(size < 0 for size in shape):
        raise StatusError(f"tensor parsing error: {shape} is not a shape")
    # A short message can declare any shape, since its last value is repeated to fill it.
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_MESSAGE_BYTES:
        raise StatusError(f"a tensor of shape {shape} is above the limit of {MAX_MESSAGE_BYTES} bytes")
    count = math.prod(shape)
    if dtype.kind != "O" and (content := tensor.tensor_content):
        if len(content) != count * dtype.itemsize:
            raise StatusError(f"tensor parsing error: {len(content)} bytes do not fill the shape {shape}")
        return np.frombuffer(content, dtype).reshape(shape)
    typed_values = getattr(tensor, _TYPES[tensor.dtype][1])
    if dtype.kind == "O":
        if len(typed_values) != count:
            raise StatusError(
                f"tensor parsing error: {len(typed_values)} strings do not fill the shape {shape}"
            )
        return np.array(list(typed_values), object).reshape(shape)
    values = np.array(typed_values).astype(dtype, copy=False)[:count]
    if len(values) < count:
        values = np.pad(values, (0, count - len(values)), "edge" if len(values) else "constant")
    return values.reshape(shape)
