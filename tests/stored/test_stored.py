"""Files that released versions wrote, in one directory for each version. Never regenerate them."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfwave import models, noise
from tfwave.batch.provenance import read_provenance
from tfwave.models import as_network, load_model
from tfwave.optimization.loss_scale import SharedLossScale
from tfwave.training import LogMSE, Muon, load_recipe, train

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("*/outputs.npz"))
V020 = Path(__file__).with_name("0.2.0")
EXPECTED = {**np.load(V020 / "outputs.npz"), **np.load(V020 / "more_outputs.npz")}
INPUT = EXPECTED["input"]


@pytest.fixture(params=VERSIONS, ids=lambda directory: directory.name)
def stored(request):
    return request.param


def assert_noise_equal(actual, expected):
    """Compare at float16 precision. Another CPU may round a few JPEG coefficients or counts the other way."""
    assert np.isclose(actual, expected, rtol=2e-3, atol=1e-3).mean() > 0.99


@pytest.mark.parametrize("name", ["gwnet", "mwdcnn", "mwrdcnn", "safeguarded"])
def test_network_output_is_unchanged(stored, name):
    outputs = np.load(stored / "outputs.npz")
    network = as_network(load_model(stored / f"{name}.keras"))
    np.testing.assert_allclose(network(outputs["input"]), outputs[name], atol=1e-4)


@pytest.mark.parametrize("name", models.baselines.__all__)
def test_baseline_output_is_unchanged(name):
    network = load_model(V020 / "baselines" / f"{name.lower()}.keras")
    assert type(network) is getattr(models, name)
    np.testing.assert_allclose(network(INPUT), EXPECTED[name.lower()], atol=1e-4)


def test_wrapped_model_of_public_layers_is_unchanged():
    network = load_model(V020 / "wrapped.keras")
    assert (type(network), network.size_multiple, network.halo) == (models.Wrapped, 2, 12)
    np.testing.assert_allclose(network(INPUT), EXPECTED["wrapped"], atol=1e-4)


def test_noise_layers_keep_their_random_streams():
    layer = keras.saving.load_model(V020 / "noise.keras").get_layer("degrade")
    images, seed = EXPECTED["noise_input"], np.array([1, 2], "int32")
    assert (type(layer), layer.seed, layer.parts[1].sigma) == (noise.Chain, 3, (5, 20))
    assert_noise_equal(layer(images, seed=seed), EXPECTED["noise"])
    for part, expected in zip(layer.parts[0].parts, EXPECTED["noise_parts"], strict=True):
        assert_noise_equal(part(images, seed=seed), expected)


@pytest.mark.slow
def test_wide_mixture_keeps_its_random_stream():
    images = np.tile(EXPECTED["noise_input"][:, :8, :8], (8, 1, 1, 1))
    assert_noise_equal(noise.wide()(images, seed=np.array([1, 2], "int32")), EXPECTED["noise_wide"])


@pytest.mark.slow
def test_compiled_model_continues_training():
    model = keras.saving.load_model(V020 / "compiled.keras")
    optimizer = model.optimizer
    assert (type(optimizer), type(optimizer.inner_optimizer), type(model.loss)) == (
        SharedLossScale,
        Muon,
        LogMSE,
    )
    state = np.concatenate([np.ravel(variable.numpy()).astype("float32") for variable in optimizer.variables])
    np.testing.assert_array_equal(state, EXPECTED["compiled_optimizer"])
    np.testing.assert_allclose(model(INPUT), EXPECTED["compiled"], atol=1e-3)
    model.train_on_batch(INPUT, INPUT * 0.5)
    step_size = np.abs(EXPECTED["compiled_next_step"] - EXPECTED["compiled"]).max()
    np.testing.assert_allclose(model(INPUT), EXPECTED["compiled_next_step"], atol=0.1 * step_size)


@pytest.mark.slow
def test_saved_model_output_is_unchanged():
    directory = V020 / "saved_model" / "1"
    saved_model = tf.saved_model.load(str(directory))
    for name, image in (("saved_model", INPUT), ("saved_model_gray", INPUT[..., :1])):
        denoised = saved_model.signatures["serving_default"](image=tf.constant(image))["denoised"]
        np.testing.assert_allclose(denoised, EXPECTED[name], atol=1e-4)


@pytest.mark.parametrize("storage", ["attribute", "sidecar"])
def test_provenance_record_is_read(storage, tmp_path):
    directory = shutil.copytree(V020 / "receipt", tmp_path / "receipt")
    output_path = directory / f"{storage}.png"
    if storage == "attribute":
        try:
            os.setxattr(output_path, "user.tfwave", (directory / "attribute.xattr").read_bytes())
        except AttributeError, OSError:
            pytest.skip("the file system has no extended attributes")
    record = read_provenance(output_path)
    assert (record.origin, record.settings["model"]) == ("input.png", "gwnet-fast")
    assert (record.noise, record.removed) == pytest.approx((12.2, 11.7), abs=0.05)
    assert record.input.matches(directory / "input.png")
    assert not record.input.matches(output_path)


@pytest.mark.slow
def test_interrupted_run_resumes_to_same_model(stored, tmp_path):
    run, lines = shutil.copytree(stored / "run", tmp_path / "run"), []
    network = load_model(train(stored / "recipe.toml", stored / "images", run, log=lines.append))
    assert "Resuming after step 10" in lines
    outputs = np.load(stored / "outputs.npz")
    np.testing.assert_allclose(network(outputs["input"]), outputs["resumed"], atol=1e-3)


@pytest.mark.slow
def test_interrupted_run_from_preset_resumes_to_same_model(tmp_path):
    run, lines = shutil.copytree(V020 / "preset_run" / "run", tmp_path / "run"), []
    overrides = {"steps": 4, "report_every": 2, "batch": 2, "patch": 8, "precision": "float32"}
    path = train(load_recipe("adapt-pairs", overrides), V020 / "preset_run" / "images", run, log=lines.append)
    assert "Resuming after step 2" in lines
    np.testing.assert_allclose(load_model(path)(INPUT), EXPECTED["preset_run"], atol=1e-4)
