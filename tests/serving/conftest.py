import os
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tfwave.serving import Server
from tfwave.serving.errors import StatusError
from tfwave.serving.limits import MAX_BATCH_SIZE
from tfwave.serving.server.servable import SavedModelServable


class BatchingServable(SavedModelServable):
    """Applies the rules of TensorFlow Serving's batcher with serving/config/batching.config."""

    def run_signature(self, name, inputs, timeout):
        (batch_size, *other_sizes) = {len(array) if array.ndim else 0 for array in inputs.values()}
        if other_sizes or not 0 < batch_size <= MAX_BATCH_SIZE:
            raise StatusError(f"the batcher needs one batch size from 1 to {MAX_BATCH_SIZE} in all inputs")
        run_signature = super().run_signature
        rows = [
            run_signature(name, {alias: array[index : index + 1] for alias, array in inputs.items()}, timeout)
            for index in range(batch_size)
        ]
        assert all(len(output) == 1 for row in rows for output in row.values())
        return {alias: np.concatenate([row[alias] for row in rows]) for alias in rows[0]}


@pytest.fixture(scope="session")
def default_export():
    return Path(__file__).parents[2] / "saved_models" / "gwnet-fast"


@pytest.fixture(scope="session")
def served(default_export):
    """The default model's export, at TFWAVE_TEST_SERVER and TFWAVE_TEST_REST or else on our own server."""
    if address := os.environ.get("TFWAVE_TEST_SERVER"):
        yield SimpleNamespace(address=address, rest_url=os.environ.get("TFWAVE_TEST_REST"))
    else:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tfwave.serving.server.server.SavedModelServable", BatchingServable)
            server = Server(default_export, port=0, rest_port=0)
        with server:
            yield server


@pytest.fixture(scope="session")
def preset_server():
    with Server("gwnet-fast", port=0, rest_port=0, max_megapixels=1) as server:
        yield server


@pytest.fixture(scope="session")
def rest_url(served):
    return served.rest_url or pytest.skip("set TFWAVE_TEST_REST beside TFWAVE_TEST_SERVER")


@pytest.fixture(scope="session")
def predict():
    """One Predict call, made with TensorFlow's own helpers rather than tfwave's."""

    def call(address, signature="", spec=None, outputs=(), timeout=30, **inputs):
        request = PredictRequest(model_spec={"name": "tfwave", "signature_name": signature, **(spec or {})})
        request.output_filter.extend(outputs)
        for name, value in inputs.items():
            request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
        with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
            response = PredictionServiceStub(channel).Predict(request, timeout=timeout)
        (output,) = response.outputs.values()
        return tf.make_ndarray(output)

    return call


@pytest.fixture(scope="session")
def publish_fake_export():
    """Publish a fake export whose `tile` signature adds the version number."""

    def write(base_path, version, halo=8, tile=None):
        spec = tf.TensorSpec(None, tf.float32)
        values = {"halo": halo, "size_multiple": 1, "tile": 64}

        @tf.function(input_signature=[spec, spec])
        def add(image, mean):
            return {"denoised": tile(image) if tile else image + version}

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def info(key):
            indices = tf.argmax(key[:, None] == tf.constant(list(values)), axis=1)
            return {"value": tf.gather(list(values.values()), indices)}

        tf.saved_model.save(tf.Module(), base_path / "staging", {"tile": add, "info": info})
        (base_path / "staging").rename(base_path / str(version))
        return base_path

    return write


@pytest.fixture
def noisy():
    rows, columns = np.mgrid[:75, :101]
    clean = 0.5 + 0.25 * np.sin(rows / 9)[..., None] * np.cos(columns[..., None] / np.array([7, 11, 13]))
    return np.clip(clean + np.random.default_rng(0).normal(0, 0.08, clean.shape), 0, 1).astype("float32")


def pytest_collection_modifyitems(items):
    """Keep the users of each expensive server on one xdist worker, so that it starts once."""
    for item in items:
        if names := [
            name for name in ("served", "model_server", "preset_server") if name in item.fixturenames
        ]:
            item.add_marker(pytest.mark.xdist_group(names[0]))
