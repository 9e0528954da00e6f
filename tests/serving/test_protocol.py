"""What TensorFlow Serving results, as read from its source. These tests run against any server."""

import base64
import io

import grpc
import numpy as np
import pytest
import requests
import tensorflow as tf
from grpc import StatusCode
from PIL import Image
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import tfwave

pytestmark = pytest.mark.slow

IMAGE = np.full((1, 4, 4, 3), 0.5, "float32")
SIGNATURES = {
    "serving_default",
    "uint8",
    "encoded",
    "stack",
    "mosaic",
    "tile",
    "conditioned_tile",
    "profile",
    "spec",
    "info",
}


def test_predict_matches_library(served, predict, noisy):
    expected = tfwave.denoise(noisy, precision="float32")
    np.testing.assert_allclose(predict(served.address, image=noisy[None])[0], expected, atol=1 / 255)


@pytest.mark.parametrize(
    ("request_", "code", "message"),
    [
        ({"spec": {"name": "other"}, "image": IMAGE}, StatusCode.NOT_FOUND, "Latest(other)"),
        ({"spec": {"name": "\N{OCTOPUS}" * 9000}, "image": IMAGE}, StatusCode.NOT_FOUND, "Latest("),
        ({"spec": {"version": {"value": 99}}, "image": IMAGE}, StatusCode.NOT_FOUND, "Specific(tfwave, 99)"),
        ({"spec": {"name": ""}, "image": IMAGE}, StatusCode.INVALID_ARGUMENT, "no name"),
        ({"spec": {"version_label": "old"}, "image": IMAGE}, StatusCode.INVALID_ARGUMENT, "label: old"),
        ({"signature": "other", "image": IMAGE}, StatusCode.FAILED_PRECONDITION, '"other" not found'),
        ({}, StatusCode.INVALID_ARGUMENT, "image"),
        ({"other_input": IMAGE}, StatusCode.INVALID_ARGUMENT, "other_input"),
        ({"outputs": ["other"], "image": IMAGE}, StatusCode.INVALID_ARGUMENT, "denoised"),
        ({"image": IMAGE.astype("float64")}, StatusCode.INVALID_ARGUMENT, "float"),
        ({"image": IMAGE[0]}, StatusCode.INVALID_ARGUMENT, ""),
        ({"image": IMAGE[:, :0]}, StatusCode.INVALID_ARGUMENT, "not empty"),
        ({"image": np.zeros((1, 4, 4, 5), "float32")}, StatusCode.INVALID_ARGUMENT, "channels"),
        ({"signature": "encoded", "image_bytes": [b"text"]}, StatusCode.INVALID_ARGUMENT, "PNG or JPEG"),
        ({"signature": "info", "key": [b"other"]}, StatusCode.INVALID_ARGUMENT, "halo"),
    ],
)
def test_predict_returns_status_for_invalid_request(served, predict, request_, code, message):
    if len(request_.get("spec", {}).get("name", "")) > 100 and not hasattr(served, "close"):
        pytest.skip("only tfwave serve shortens its messages")
    with pytest.raises(grpc.RpcError) as caught:
        predict(served.address, **request_)
    assert caught.value.code() == code
    assert message in caught.value.details()


@pytest.mark.parametrize(
    ("signature", "dtype", "field"), [("", "float32", "float_val"), ("uint8", "uint8", "int_val")]
)
def test_predict_fills_typed_field(served, signature, dtype, field):
    request = PredictRequest(model_spec={"name": "tfwave", "signature_name": signature})
    request.inputs["image"].CopyFrom(tf.make_tensor_proto(IMAGE.astype(dtype)))
    with grpc.insecure_channel(served.address) as channel:
        output = PredictionServiceStub(channel).Predict(request).outputs["denoised"]
    assert (len(getattr(output, field)), output.tensor_content) == (IMAGE.size, b"")


def test_metadata_lists_signatures(served):
    with grpc.insecure_channel(served.address) as channel:
        call = PredictionServiceStub(channel).GetModelMetadata
        response = call(
            GetModelMetadataRequest(model_spec={"name": "tfwave"}, metadata_field=["signature_def"])
        )
        with pytest.raises(grpc.RpcError) as caught:
            call(GetModelMetadataRequest(model_spec={"name": "tfwave"}))
    signatures = SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def) >= SIGNATURES
    assert caught.value.code() == StatusCode.INVALID_ARGUMENT


def test_status_lists_available_versions(served):
    with grpc.insecure_channel(served.address) as channel:
        call = ModelServiceStub(channel).GetModelStatus
        response = call(GetModelStatusRequest(model_spec={"name": "tfwave"}))
        with pytest.raises(grpc.RpcError) as caught:
            call(GetModelStatusRequest(model_spec={"name": "tfwave", "version": {"value": 99}}))
    assert response.model_version_status[0].state == ModelVersionStatus.AVAILABLE
    assert caught.value.code() == StatusCode.NOT_FOUND


def test_rest_returns_status_and_metadata(rest_url):
    (state,) = requests.get(f"{rest_url}/v1/models/tfwave/versions/1").json()["model_version_status"]
    assert state == {
        "version": "1",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    metadata = requests.get(f"{rest_url}/v1/models/tfwave/metadata").json()
    assert metadata["model_spec"]["name"] == "tfwave"
    default = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert default["inputs"]["image"]["dtype"] == "DT_FLOAT"


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("key", "result"), [("instances", "predictions"), ("inputs", "outputs")])
def test_rest_accepts_rows_and_columns(served, rest_url, predict, noisy, key, result, named):
    image = noisy[None, :9, :11]
    value = image.tolist()
    if named:
        value = {"image": value} if key == "inputs" else [{"image": value[0]}]
    reply = requests.post(f"{rest_url}/v1/models/tfwave/versions/1:predict", json={key: value}).json()
    np.testing.assert_allclose(reply[result], predict(served.address, image=image), atol=1e-5)


def test_rest_accepts_named_inputs_in_rows(rest_url):
    body = {"signature_name": "tile", "instances": [{"image": IMAGE[0].tolist(), "mean": [0.5] * 3}] * 2}
    reply = requests.post(f"{rest_url}/v1/models/tfwave:predict", json=body).json()
    np.testing.assert_allclose(reply["predictions"], np.concatenate([IMAGE, IMAGE]), atol=1e-3)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_rest_accepts_base64_png(rest_url, noisy, encode):
    pixels, file = (noisy * 255).astype("uint8"), io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    body = {"signature_name": "encoded", "instances": [{"b64": encode(file.getvalue()).decode()}]}
    (result,) = requests.post(f"{rest_url}/v1/models/tfwave:predict", json=body).json()["predictions"]
    clean = Image.open(io.BytesIO(base64.b64decode(result["b64"])), formats=["png"])
    np.testing.assert_allclose(np.asarray(clean, int), tfwave.denoise(pixels, precision="float32"), atol=1)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("other:predict", '{"instances": [1]}', 404),
        ("tfwave/versions/99:predict", '{"instances": [1]}', 404),
        ("tfwave/labels/old:predict", '{"instances": [1]}', 400),
        ("tfwave/versions/x:predict", '{"instances": [1]}', 400),
        ("tfwave", '{"instances": [1]}', 400),
        ("tfwave:predict", "", 400),
        ("tfwave:predict", "[1]", 400),
        pytest.param("tfwave:predict", "[" * 100_000, 400, id="deep"),
        ("tfwave:predict", "{}", 400),
        ("tfwave:predict", '{"instances": []}', 400),
        ("tfwave:predict", '{"instances": [1], "inputs": [1]}', 400),
        ("tfwave:predict", '{"instances": [[[[1]], [[1], [2]]]]}', 400),
        ("tfwave:predict", '{"instances": [[[["1"]]]]}', 400),
        ("tfwave:predict", '{"instances": [[[[null]]]]}', 400),
        ("tfwave:predict", '{"instances": [{"other_input": [[[1]]]}]}', 400),
        ("tfwave:predict", '{"inputs": {"other_input": [[[[1]]]]}}', 400),
        ("tfwave:predict", '{"signature_name": 1, "instances": [1]}', 400),
        ("tfwave:predict", '{"signature_name": "other", "instances": [1]}', 400),
        ("tfwave:predict", '{"signature_name": "tile", "instances": [[[[1]]]]}', 400),
        ("tfwave:predict", '{"signature_name": "uint8", "instances": [[[[0.5]]]]}', 400),
        ("tfwave:predict", '{"signature_name": "encoded", "instances": [{"b64": "-_-_"}]}', 400),
        ("tfwave:predict", '{"signature_name": "encoded", "instances": [{"b64": "/9j/"}]}', 400),
    ],
)
def test_rest_returns_status_for_invalid_request(rest_url, path, body, status):
    reply = requests.post(f"{rest_url}/v1/models/{path}", data=body)
    assert reply.status_code == status
    assert reply.json()["error"]
