"""Serving a preset or a `.keras` file without an export."""

import io

import grpc
import numpy as np
import pytest
import requests
from PIL import Image

import tfwave
from tfwave.errors import InputError
from tfwave.models import GWNet
from tfwave.serving import RemoteEngine, Server
from tfwave.serving.server.model_servable import ModelServable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    network, rng = GWNet((8,), (1,), conditioned=True), np.random.default_rng(0)
    network.set_weights([rng.normal(0, 0.08, weight.shape) for weight in network.weights])
    network.save(path := tmp_path_factory.mktemp("run") / "model.keras")
    return path


@pytest.fixture(scope="module")
def model_server(model_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFWAVE_RUNTIME", "tensorflow")
        with Server(model_path.parent, port=0, rest_port=0, precision="float32") as server:
            yield server


@pytest.mark.parametrize(("axes", "shape"), [("YXS", (64, 72, 3)), ("YX", (64, 72)), ("TYX", (12, 32, 40))])
def test_client_gets_local_result_without_tracing(preset_server, monkeypatch, axes, shape):
    monkeypatch.delattr(ModelServable, "_get_function")
    image = np.random.default_rng(0).normal(0.5, 0.1, shape).astype("float32")
    with RemoteEngine(preset_server.address) as engine:
        result = tfwave.Denoiser(engine)(image, axes)
    np.testing.assert_allclose(result, tfwave.denoise(image, axes=axes), atol=1 / 255)


def test_metadata_matches_export(preset_server, rest_url):
    def get_dtypes(url):
        metadata = requests.get(f"{url}/v1/models/tfwave/metadata").json()["metadata"]["signature_def"]
        return {
            (name, direction, alias): info["dtype"]
            for name, signature in metadata["signature_def"].items()
            for direction in ("inputs", "outputs")
            for alias, info in signature[direction].items()
            if not name.startswith("__")
        }

    assert get_dtypes(preset_server.rest_url) == get_dtypes(rest_url)


def test_full_image_signature_matches_library(model_server, model_path, predict, noisy):
    pixels = (noisy * 255).astype("uint8")
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    (png,) = predict(model_server.address, "encoded", image_bytes=[file.getvalue()], timeout=300)
    expected = tfwave.denoise(pixels, model_path, precision="float32")
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(png)), int), expected, atol=1)


@pytest.mark.parametrize(
    ("signature", "shapes", "message"),
    [
        ("conditioned_tile", {"image": (1, 8, 8, 3), "profile": (1, 3)}, "profile must be batch x 65"),
        ("conditioned_tile", {"image": (1, 8, 8, 2), "profile": (1, 65)}, "image must be batch x"),
        ("conditioned_tile", {"image": (8, 8, 3), "profile": (1, 65)}, "input 'image' must have rank 4"),
        ("profile", {"blocks": (1, 1, 8, 8, 3), "noise_scale": (1,)}, "blocks must be batch x"),
        ("profile", {"blocks": (1, 1, 32, 32, 3), "noise_scale": (2,)}, "noise_scale must have"),
    ],
)
def test_invalid_engine_request_is_rejected(model_server, predict, signature, shapes, message):
    with pytest.raises(grpc.RpcError) as caught:
        predict(
            model_server.address,
            signature,
            **{name: np.ones(shape, "float32") for name, shape in shapes.items()},
        )
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert caught.value.details().startswith(message)


def test_server_lists_presets_for_unknown_name():
    with pytest.raises(InputError, match="gwnet-fast"):
        Server("gwnet-fsat", port=0, rest_port=0)
