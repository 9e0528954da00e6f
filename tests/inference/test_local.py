import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import tfwave
from tests.sample_images import photograph, psnr, with_noise
from tfwave.errors import InputError, TfwaveError
from tfwave.inference import get_local_engine, local
from tfwave.models import GWNet, baselines
from tfwave.safeguards import NUMPY
from tfwave.safeguards.noise_blocks import sample_noise_blocks


@pytest.mark.parametrize("model", ["gwnet-fast", "mwdcnn", "mwrdcnn"])
@pytest.mark.parametrize("runtime", ["tensorflow", "openvino"])
@pytest.mark.slow
def test_engine_matches_reference_for_every_runtime_and_precision(model, runtime):
    pytest.importorskip(runtime)
    clean = photograph(96, 96, gray=True)
    noisy = with_noise(clean)
    reference = tfwave.denoise(noisy, get_local_engine(model, "float32", "tensorflow"))
    np.testing.assert_allclose(
        tfwave.denoise(noisy, get_local_engine(model, "float32", runtime)), reference, atol=1e-4
    )
    half = tfwave.denoise(noisy, get_local_engine(model, "bfloat16", runtime))
    assert psnr(half, clean) > psnr(reference, clean) - 0.03
    assert {get_local_engine(model, p, runtime).runtime for p in ("float32", "bfloat16")} == {runtime}


@pytest.mark.parametrize("runtime", [pytest.param("tensorflow", marks=pytest.mark.slow), "openvino"])
def test_bfloat16_resolves_noise_below_8_bits(runtime):
    pytest.importorskip(runtime)
    tiles = with_noise(np.full((1, 64, 64, 3), 0.7), sigma=0.05)
    engine = get_local_engine("gwnet-fast", "bfloat16", runtime)
    profile = engine.estimate_profile(sample_noise_blocks(NUMPY, tiles), np.float32([1]))
    assert engine.run(tiles, profile).std() < 0.2 * tiles.std()


@pytest.mark.parametrize("name", baselines.__all__)
@pytest.mark.slow
def test_engine_matches_keras_for_baselines(name):
    small = {"MWCNN": {"widths": (8, 8)}}.get(name, {"width": 8})
    network, rng = getattr(baselines, name)(**small), np.random.default_rng(0)
    # Biases and some last layers start at zero, which would hide the layers before them.
    network.set_weights([w if w.any() else rng.normal(0, 0.01, w.shape) for w in network.get_weights()])
    tiles = with_noise(photograph(32, 48))[None, ..., : network.channels]
    expected = network(tiles).numpy()
    result = get_local_engine(network, "float32").run(tiles, tiles.mean((1, 2)))
    assert np.linalg.norm(result - expected) < 1e-3 * np.linalg.norm(expected - tiles)


@pytest.mark.slow
def test_engine_falls_back_from_openvino_only_if_runtime_is_auto(monkeypatch, caplog):
    pytest.importorskip("openvino")
    monkeypatch.setattr("tfwave.inference.runtimes.openvino.create_verified_runner", lambda *arguments: None)
    monkeypatch.setattr("tfwave.hardware.may_have_gpu", lambda: False)
    network, noisy = GWNet((8,), (1,)), with_noise(photograph(24, 24))
    with pytest.raises(TfwaveError, match="differs from Keras's; set TFWAVE_RUNTIME"):
        tfwave.denoise(noisy, get_local_engine(network, runtime="openvino"))
    engine = get_local_engine(network, runtime="auto")
    assert not np.allclose(tfwave.denoise(noisy, engine), noisy)
    assert engine.runtime == "tensorflow"
    assert "using TensorFlow instead" in caplog.text


@pytest.mark.slow
def test_engine_compiles_once_for_all_sizes(monkeypatch):
    compiled, original = [], local.LocalEngine._compile
    monkeypatch.setattr(local.LocalEngine, "_compile", lambda *a: compiled.append(a) or original(*a))
    network = GWNet((8,), (1,))
    for height, width in ((20, 30), (41, 17), (64, 64)):
        tfwave.denoise(with_noise(photograph(height, width)), network)
    assert len(compiled) == 1


@pytest.mark.slow
def test_engine_cache_detects_changed_weights(tmp_path):
    network, noisy = GWNet((8,), (1,)), with_noise(photograph(24, 24))
    network.save(path := tmp_path / "model.keras")
    for model in (network, path):
        assert not np.allclose(tfwave.denoise(noisy, model), noisy)
    network.tail.kernel.assign(0 * network.tail.kernel)
    network.save(path)
    for model in (network, path):
        np.testing.assert_allclose(tfwave.denoise(noisy, model), noisy, atol=1e-6)


def test_denoise_accepts_user_model_and_rejects_classifier():
    image = keras.Input((None, None, 1))
    blur = keras.Model(image, keras.layers.AveragePooling2D(3, 1, "same")(image))
    clean = photograph(50, 50)
    assert psnr(tfwave.denoise(with_noise(clean), blur), clean) > 26
    with pytest.raises(InputError, match="one image like its input"):
        tfwave.denoise(clean, keras.Model(image, keras.layers.GlobalAveragePooling2D()(image)))


def run_python(code):
    hidden = ("OPENVINO_TELEMETRY_OPTOUT", "CI", "TFWAVE_RUNTIME")
    environment = {k: v for k, v in os.environ.items() if k not in hidden} | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=300)


DENOISE = """
import numpy, tfwave
noisy = numpy.random.default_rng(0).normal(size=(300, 400))
assert tfwave.denoise(noisy).std() < 0.2
"""


@pytest.mark.slow
def test_openvino_runtime_uses_no_tensorflow_or_network():
    pytest.importorskip("openvino")
    run_python(f"""
import sys
attempts = []
def reject(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork", "subprocess.Popen"):
        attempts.append(event)
        raise OSError(event)
sys.addaudithook(reject)
{DENOISE}
assert "openvino" in sys.modules and not {{"tensorflow", "keras"}} & set(sys.modules)
assert not attempts, attempts
""")


@pytest.mark.slow
def test_denoise_works_without_extras():
    extras = [
        "openvino",
        "astropy",
        "pillow_heif",
        "onnxruntime",
        "tf2onnx",
        "ai_edge_litert",
        "starlette",
        "jax",
    ]
    run_python(f"import sys; sys.modules.update(dict.fromkeys({extras}))\n{DENOISE}")


def test_openvino_runs_any_batch_with_two_shapes(monkeypatch):
    """OpenVINO's memory grows with each new input shape, and runs of agreeing frames have any length."""
    pytest.importorskip("openvino")
    from tfwave.inference.runtimes.openvino import OpenVinoRunner

    batch_sizes, runner = set(), OpenVinoRunner.__new__(OpenVinoRunner)

    def infer(pixels, context):
        batch_sizes.add(len(pixels))
        return pixels + context[:, None, None]

    monkeypatch.setattr(runner, "_infer", infer)
    pixels, context = np.random.default_rng(0).random((37, 64, 64, 1)), np.arange(37)[:, None]
    for count in range(1, 38):
        expected = pixels[:count] + context[:count, None, None]
        np.testing.assert_array_equal(runner(pixels[:count], context[:count]), expected)
    assert len(batch_sizes) == 2
