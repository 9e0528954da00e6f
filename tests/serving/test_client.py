"""The client against the default model. These tests run against any server."""

import io
from pathlib import Path

import numpy as np
import pytest
import requests
import tifffile
from grpc import StatusCode
from PIL import Image
from typer.testing import CliRunner

import tfwave
from tfwave.cli import build_app
from tfwave.errors import InputError
from tfwave.models import load_networks
from tfwave.serving import RemoteEngine, RemoteError, Server
from tfwave.tiling import PROFILE_SIZE

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"


@pytest.fixture(scope="module")
def engine(served):
    with RemoteEngine(served.address) as engine:
        yield engine


@pytest.fixture(scope="module")
def local():
    return tfwave.Denoiser(precision="float32")


def test_remote_engine_reads_network_specs(engine):
    for kind, network in load_networks("gwnet-fast").items():
        spec = engine.get_spec(kind)
        assert (spec.tiling.halo, spec.tiling.size_multiple) == (network.halo, network.size_multiple)
        assert spec.conditioned == network.conditioned
    assert (engine.version, engine.get_spec(2)) == (1, None)


@pytest.mark.parametrize("tile", [None, 48])
@pytest.mark.parametrize("channels", [1, 3])
def test_remote_engine_matches_local_result(engine, local, noisy, channels, tile):
    image = np.tile(noisy[..., :channels], (2, 2, 1))
    np.testing.assert_allclose(tfwave.Denoiser(engine, tile=tile)(image), local(image), atol=1 / 255)


@pytest.mark.parametrize("controls", [{"noise_scale": 3}, {"strength": 0.3, "chroma_strength": 1}])
def test_controls_match_local_result(engine, local, noisy, controls):
    result = tfwave.Denoiser(engine, **controls)(noisy)
    np.testing.assert_allclose(result, tfwave.denoise(noisy, precision="float32", **controls), atol=1e-3)
    assert np.abs(result - local(noisy)).max() > 2e-3


def test_estimate_noise_matches_local_result(engine, local, noisy):
    assert tfwave.Denoiser(engine).estimate_noise(noisy) == pytest.approx(
        local.estimate_noise(noisy), rel=1e-3
    )


def test_stack_matches_local_result(engine, local, noisy):
    stack = np.random.default_rng(0).normal(noisy[:40, :48, 0], 0.1, (12, 40, 48)).astype("float32")
    result = tfwave.Denoiser(engine)(stack, "TYX")
    np.testing.assert_allclose(result, local(stack, "TYX"), atol=1e-3)
    assert np.abs(result - local(stack, "CYX")).max() > 1e-2


def test_mosaic_matches_local_result(engine, noisy):
    mosaic = noisy[..., 0] * np.tile(np.float32([[1, 0.5], [0.6, 1]]), (38, 51))[:75, :101]
    expected = tfwave.denoise(mosaic, mosaic="GRBG", precision="float32")
    np.testing.assert_allclose(tfwave.Denoiser(engine, mosaic="GRBG")(mosaic), expected, atol=1e-3)


def test_export_of_0_2_0_works_through_client_and_denoise_route(noisy):
    pixels = (noisy * 255).astype("uint8")
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    local = tfwave.Denoiser(STORED / "gwnet.keras", precision="float32")
    with (
        Server(STORED / "saved_model", port=0, rest_port=0) as server,
        RemoteEngine(server.address) as engine,
    ):
        for image, axes in ((noisy, "YXS"), (noisy[..., 0], "YX"), (noisy, "YXT")):
            np.testing.assert_allclose(tfwave.Denoiser(engine)(image, axes), local(image, axes), atol=1e-3)
        response = requests.post(f"{server.rest_url}/denoise", file.getvalue())
    np.testing.assert_allclose(
        np.asarray(Image.open(io.BytesIO(response.content)), int), local(pixels), atol=1
    )


def test_run_accepts_tiles_above_default_message_size(engine):
    tiles = np.full((1, 608, 608, 3), 0.25, "float32")
    np.testing.assert_allclose(engine.run(tiles, np.zeros((1, PROFILE_SIZE))), tiles, atol=1e-3)


def test_run_preserves_order_of_long_batch(engine):
    tiles = np.linspace(0, 1, 20, dtype="float32")[:, None, None, None] + np.zeros((8, 8, 1), "float32")
    np.testing.assert_allclose(engine.run(tiles, np.zeros((20, PROFILE_SIZE))), tiles, atol=1e-3)


def test_denoise_command_sends_16_bit_stack(served, local, noisy, tmp_path):
    stack = (np.stack([noisy, noisy[::-1]]).transpose(0, 3, 1, 2) * 4000 + 100).astype("uint16")
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    arguments = ["denoise", str(tmp_path / "stack.tif"), "--server", served.address]
    assert CliRunner().invoke(build_app(), arguments).exit_code == 0
    with tifffile.TiffFile(tmp_path / "stack.denoised.tif") as result:
        assert (result.series[0].axes, result.series[0].dtype) == ("TZYX", np.uint16)
        np.testing.assert_allclose(result.asarray().astype(int), local(stack, axes="TZYX"), atol=1)


@pytest.mark.parametrize("choice", [{"model_name": "other"}, {"version": 99}, {"version": "99"}])
def test_remote_engine_reports_unknown_model(served, choice):
    with pytest.raises(RemoteError, match=r"does not serve '\w+'") as caught:
        RemoteEngine(served.address, **choice)
    assert caught.value.code == StatusCode.NOT_FOUND


def test_remote_engine_reports_unknown_label(served):
    with pytest.raises(RemoteError, match="label: canary"):
        RemoteEngine(served.address, version="canary")


def test_remote_engine_reports_rest_port(rest_url):
    with pytest.raises(RemoteError, match="the gRPC port"):
        RemoteEngine(rest_url.partition("//")[2], timeout=10)


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", "http://127.0.0.1:8500", "127.0.0.1:0", "127.0.0.1:99999"]
)
def test_remote_engine_rejects_malformed_address(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        RemoteEngine(address)
