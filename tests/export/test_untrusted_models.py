"""Opening a model file must not run code from it. The files here can at most leave a marker."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from typer.testing import CliRunner

import tfwave
from tests.export.reference import create_noisy_image
from tfwave.cli import build_app
from tfwave.errors import InputError
from tfwave.models import Safeguarded


def rewrite_config(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    change(config["config"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (files | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, contents)


def create_sequential(layer):
    return keras.Sequential([keras.Input((None, None, 3)), layer])


def create_lambda_model(marker):
    return create_sequential(
        keras.layers.Lambda(lambda x: (__import__("pathlib").Path(marker).touch(), x)[1])
    )


def save_lambda_layer(path, marker):
    create_lambda_model(marker).save(path)


def save_wrapped_lambda(path, marker):
    Safeguarded(create_lambda_model(marker)).save(path)


def save_foreign_function(path, marker):
    create_sequential(keras.layers.Lambda(keras.activations.relu, output_shape=(None, None, 3))).save(path)
    function = {
        "module": "numpy",
        "class_name": "function",
        "config": "savetxt",
        "registered_name": "savetxt",
    }
    rewrite_config(path, lambda config: config["layers"][1]["config"].update(function=function))


def save_foreign_constructor(path, marker):
    create_sequential(keras.layers.Identity()).save(path)
    layer = {"module": "logging", "class_name": "FileHandler", "config": {"filename": marker}}
    rewrite_config(path, lambda config: config["layers"].append(layer))


def save_keras_function_with_side_effects(path, marker):
    """Keras's safe mode trusts every function of Keras, and some of them write files."""
    create_sequential(keras.layers.Lambda(keras.activations.relu, output_shape=(None, None, 3))).save(path)
    function = {"module": "keras.utils", "class_name": "function", "config": "save_img"}
    rewrite_config(path, lambda config: config["layers"][1]["config"].update(function=function))


def save_embedded_saved_model(path, marker):
    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3])])
    def serve(image):
        tf.io.write_file(marker, "written")
        return image + 0

    module = tf.Module()
    module.serve = serve
    tf.saved_model.save(module, path.with_name("program"))
    create_sequential(keras.layers.TFSMLayer(str(path.with_name("program")))).save(path)


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.mark.parametrize(
    "create_model",
    [
        save_lambda_layer,
        save_wrapped_lambda,
        save_foreign_function,
        save_foreign_constructor,
        save_keras_function_with_side_effects,
        save_embedded_saved_model,
    ],
)
def test_load_model_rejects_embedded_code(create_model, tmp_path, marker):
    create_model(tmp_path / "model.keras", str(marker))
    marker.unlink(missing_ok=True)
    with pytest.raises(InputError):
        tfwave.load_model(tmp_path / "model.keras")
    assert not marker.exists()


def test_lambda_runs_without_safe_mode(tmp_path, marker):
    save_lambda_layer(tmp_path / "model.keras", str(marker))
    marker.unlink(missing_ok=True)
    keras.saving.load_model(tmp_path / "model.keras", safe_mode=False)(np.zeros((1, 2, 2, 3)))
    assert marker.exists()


@pytest.mark.parametrize(
    "command",
    [
        "denoise images/a.png --model model.keras",
        "evaluate images --model model.keras",
        "export model.keras out",
        "train gwnet-fast-tune --data images --out run --steps 1 --patch 32 --from model.keras",
    ],
)
def test_command_rejects_embedded_code(command, tmp_path, marker, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_lambda_layer(tmp_path / "model.keras", str(marker))
    marker.unlink(missing_ok=True)
    (tmp_path / "images").mkdir()
    for name in "abc":
        Image.fromarray((create_noisy_image(64, 64) * 255).astype("uint8")).save(f"images/{name}.png")
    result = CliRunner().invoke(build_app(), command.split())
    assert result.exit_code == 1
    assert "cannot load the model" in f"{result.exception} {result.output}"
    assert not marker.exists()
