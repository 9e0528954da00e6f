import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfwave.serving.errors import StatusError
from tfwave.serving.tensors import read_tensor, write_request_tensor, write_response_tensor

ARRAYS = arrays(
    st.sampled_from(["float32", "float64", "uint8", "int32", "int64", "bool"]),
    array_shapes(min_dims=0, min_side=0),
)


def create_tensor_proto(shape, dtype="DT_FLOAT", **values):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in shape]}, **values)


@given(ARRAYS)
def test_write_response_tensor_fills_typed_field(array):
    tensor = TensorProto()
    write_response_tensor(tensor, array.T)
    received = TensorProto.FromString(tensor.SerializeToString())
    assert not received.tensor_content
    np.testing.assert_array_equal(tf.make_ndarray(received), array.T, strict=True)
    np.testing.assert_array_equal(read_tensor(received), array.T, strict=True)


@given(ARRAYS)
def test_write_request_tensor_matches_tensorflow(array):
    tensor = TensorProto()
    write_request_tensor(tensor, array.T)
    np.testing.assert_array_equal(tf.make_ndarray(tensor), array.T, strict=True)


@given(ARRAYS)
def test_read_tensor_matches_tensorflow(array):
    np.testing.assert_array_equal(read_tensor(tf.make_tensor_proto(array)), array, strict=True)


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [1, 2], []])
@pytest.mark.parametrize(("dtype", "field"), [("DT_FLOAT", "float_val"), ("DT_UINT8", "int_val")])
def test_read_tensor_repeats_last_typed_value(dtype, field, values):
    tensor = create_tensor_proto([2, 2], dtype, **{field: values})
    np.testing.assert_array_equal(read_tensor(tensor), tf.make_ndarray(tensor), strict=True)


def test_read_tensor_keeps_trailing_zero_bytes():
    tensor = TensorProto()
    write_request_tensor(tensor, np.array([b"a\0\0", b""], object))
    assert read_tensor(tensor).tolist() == [b"a\0\0", b""]


@pytest.mark.parametrize(
    "tensor",
    [
        create_tensor_proto([2, 2], tensor_content=b"123"),
        create_tensor_proto([-1, 2]),
        create_tensor_proto([1] * 100),
        create_tensor_proto([1, 10**5, 10**5, 3], float_val=[0.5]),
        create_tensor_proto([0, 2**62, 2**62]),
        create_tensor_proto([10**7], "DT_STRING", string_val=[b"repeated"]),
        create_tensor_proto([1], "DT_RESOURCE"),
    ],
)
def test_read_tensor_rejects_invalid_and_oversized_shapes(tensor):
    with pytest.raises(StatusError):
        read_tensor(tensor)
