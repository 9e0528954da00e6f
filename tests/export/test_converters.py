"""Keras, ONNX and LiteRT files, each in its own runtime.

tests/serving/test_doc_examples.py checks those of the default model, which its examples export.
"""

import subprocess
import sys

import keras
import numpy as np
import pytest
from typer.testing import CliRunner

import tfwave
from tests.export.reference import RUNTIMES, assert_matches, create_noisy_image
from tfwave.cli import build_app
from tfwave.errors import InputError
from tfwave.export import export_model
from tfwave.models import MWDCNN, MWRDCNN, GWNet
from tfwave.safeguards import NUMPY
from tfwave.safeguards.mosaics import pack_bayer, unpack_bayer

pytestmark = pytest.mark.slow


def run_python(code, directory, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=directory, capture_output=True, timeout=180
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("format", RUNTIMES)
@pytest.mark.parametrize(
    ("create_model", "channels"),
    [(lambda: MWDCNN(3, width=4, wavelet_blocks=1), 1), (lambda: MWRDCNN(1, widths=(4, 4)), None)],
    ids=["mwdcnn", "mwrdcnn"],
)
def test_converter_preserves_paper_networks(format, create_model, channels, tmp_path):
    keras.utils.set_random_seed(0)
    network = create_model()
    run = RUNTIMES[format](export_model(network, tmp_path, format, channels=channels))
    for image in (create_noisy_image(33, 47, 1), create_noisy_image(50, 19, 1)):
        assert_matches(run(image[None])[0], image, network)


@pytest.mark.parametrize(("format", "channels"), [("onnx", 4), ("litert", 5)])
def test_converter_preserves_bayer_and_stack_networks(format, channels, tmp_path):
    network = GWNet(
        (8,), (1,), conditioned=True, **{4: {"channels": 4}, 5: {"channels": 1, "frames": 5}}[channels]
    )
    rng = np.random.default_rng(0)
    network.set_weights([rng.normal(0, 0.08, weight.shape) for weight in network.weights])
    run = RUNTIMES[format](export_model(network, tmp_path, format))
    image = rng.normal(create_noisy_image(41, 53, 1), 0.1, (1, 41, 53, channels)).astype("float32")
    if channels == 4:
        mosaic = unpack_bayer(NUMPY, image, (0, 0), (82, 106))[0]
        expected = pack_bayer(
            NUMPY, tfwave.denoise(mosaic, network, mosaic="RGGB", precision="float32")[None], (0, 0)
        )
    else:
        expected = tfwave.denoise(image[0], network, axes="YXT", precision="float32")[None, ..., 2:3]
    np.testing.assert_allclose(run(image), expected, atol=1e-3)


def test_export_rejects_channels_without_network(small_network, tmp_path):
    with pytest.raises(InputError, match="no network for 5 channels"):
        export_model(small_network, tmp_path, "onnx", channels=5)


def test_keras_export_loads_trains_and_nests_in_new_process(small_network, tmp_path):
    export_model(small_network, tmp_path / "model.keras")
    np.save(tmp_path / "image.npy", create_noisy_image()[None])
    code = """
import keras, numpy as np, tfwave.models
image = np.load("image.npy")
model = keras.saving.load_model("model.keras")
np.save("denoised.npy", model.predict(image))

model.compile(optimizer="adam", loss="mse")
losses = model.fit(image, image, epochs=5).history["loss"]
assert losses[-1] < losses[0], losses

inputs = keras.Input((None, None, 3))
outer_model = keras.Model(inputs, keras.layers.Conv2D(2, 1)(model(inputs)))
assert len(outer_model.trainable_weights) == len(model.trainable_weights) + 2
outer_model.save("outer_model.keras")
np.testing.assert_allclose(keras.saving.load_model("outer_model.keras")(image), outer_model(image), atol=1e-5)
"""
    run_python(code, tmp_path)
    assert_matches(np.load(tmp_path / "denoised.npy")[0], create_noisy_image(), small_network)


def test_tfsmlayer_loads_export_without_tfwave(small_network, small_export_directory, tmp_path):
    np.save(tmp_path / "image.npy", create_noisy_image()[None])
    code = """
import sys
sys.modules["tfwave"] = None  # Importing it now fails.
import keras, numpy as np
image = np.load("image.npy")
model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.TFSMLayer(sys.argv[1])])
np.save("nested.npy", model.predict(image))
np.save("named.npy", keras.layers.TFSMLayer(sys.argv[1], call_endpoint="serving_default")(image)["denoised"])
"""
    run_python(code, tmp_path, small_export_directory)
    for name in ("nested.npy", "named.npy"):
        assert_matches(np.load(tmp_path / name)[0], create_noisy_image(), small_network)


def test_export_converts_mixed_precision_to_float32(tmp_path):
    path = export_model(MWRDCNN(1, widths=(4, 4), dtype="mixed_bfloat16"), tmp_path, "keras")
    assert keras.saving.load_model(path).network.dtype_policy.name == "float32"


def test_export_command_adds_extension_and_requires_overwrite(small_network, tmp_path):
    small_network.save(tmp_path / "outer_model.keras")
    command = ["export", str(tmp_path / "outer_model.keras"), str(tmp_path / "v1.2"), "--format", "keras"]
    runner, app = CliRunner(), build_app()
    assert runner.invoke(app, command).stdout == f"{tmp_path / 'v1.2.keras'}\n"
    assert "already exists" in str(runner.invoke(app, command).exception)
    assert runner.invoke(app, [*command, "--overwrite"]).exit_code == 0


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a", {"format": "torch"}, "must be one of"),
        ("a.ONNX", {"format": "litert"}, "extension of the onnx format"),
        ("a.onnx", {"channels": 2}, "1, 3, 4 or 5"),
        ("a", {"channels": 1}, "only for ONNX and LiteRT"),
        ("a", {"max_megapixels": float("nan")}, "from 0.01"),
    ],
)
def test_export_rejects_conflicting_arguments(small_network, tmp_path, out, options, message):
    with pytest.raises(InputError, match=message):
        export_model(small_network, tmp_path / out, **options)
    assert not list(tmp_path.iterdir())
