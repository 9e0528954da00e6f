import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.export.reference import assert_matches, create_noisy_image
from tfwave import presets
from tfwave.errors import InputError
from tfwave.export import export_model, graph_denoiser
from tfwave.export.versions import publish_version
from tfwave.export.warmup import read_warmup
from tfwave.models import load_networks
from tfwave.safeguards import NUMPY
from tfwave.safeguards.noise_blocks import sample_noise_blocks
from tfwave.tiling import NetworkKind

pytestmark = pytest.mark.slow

# The default preset has tests/serving/test_committed_export.py.
EXPORTED_PRESETS = ("gwnet-base", "mwdcnn", "mwrdcnn-gray")


def needs_xla(directory):
    contents = (directory / "saved_model.pb").read_bytes()
    functions = SavedModel.FromString(contents).meta_graphs[0].graph_def.library.function
    nodes = [node for function in functions for node in function.node_def]
    marked = [item for item in (*functions, *nodes) if "_XlaMustCompile" in item.attr]
    return any(item.attr["_XlaMustCompile"].b for item in marked) or any("Xla" in node.op for node in nodes)


@pytest.mark.parametrize("name", EXPORTED_PRESETS)
def test_preset_exports_without_xla_and_matches(name, tmp_path, open_export, monkeypatch):
    monkeypatch.setattr(graph_denoiser, "safeguard", safeguard := Mock(wraps=graph_denoiser.safeguard))
    directory = export_model(name, tmp_path)
    # Each further trace of the safeguards would add seconds to the export and to every load.
    specs = [network.spec for network in load_networks(name).values()]
    assert safeguard.call_count == len({(spec.conditioned, spec.tiling.alignment) for spec in specs})
    assert not needs_xla(directory)
    call = open_export(directory)
    for channels in (1, 3):
        images = np.stack([create_noisy_image(21, 35, channels), create_noisy_image(21, 35, channels) * 0.5])
        for image, result in zip(images, call("serving_default", image=images), strict=True):
            assert_matches(result, image, name)


def test_exported_presets_cover_catalog():
    names = presets.DEFAULT, *EXPORTED_PRESETS
    exported = {
        preset.name for name in names for kind in NetworkKind if (preset := presets.find_preset(name, kind))
    }
    assert exported == set(presets.PRESETS)


def test_needs_xla_detects_compiled_function(tmp_path):
    compiled = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec([])], jit_compile=True)
    tf.saved_model.save(tf.Module(), tmp_path, compiled)
    assert needs_xla(tmp_path)


def test_user_model_exports_from_file(tmp_path, open_export):
    layers = [
        keras.layers.Conv2D(4, 3, padding="same"),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
    ]
    model = keras.Sequential([keras.Input((None, None, 1)), *layers, keras.layers.Conv2D(1, 1)])
    model.save(tmp_path / "model.keras")
    directory = export_model(tmp_path / "model.keras", tmp_path / "out")
    assert_matches(
        open_export(directory)("serving_default", image=create_noisy_image()[None])[0],
        create_noisy_image(),
        model,
    )


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 3, 4]), st.integers(1, 3))
def test_serving_default_matches_at_any_size(small_network, small_export, height, width, channels, batch):
    images = np.stack([create_noisy_image(height, width, channels) * (i + 1) for i in range(batch)])
    for image, result in zip(images, small_export("serving_default", image=images), strict=True):
        assert_matches(result, image, small_network)


@pytest.mark.parametrize("channels", [2, 4])
def test_serving_default_keeps_alpha(small_export, channels):
    image = create_noisy_image(channels=channels)[None]
    result = small_export("serving_default", image=image)
    np.testing.assert_array_equal(result[..., -1], image[..., -1])
    np.testing.assert_allclose(
        result[..., :-1], small_export("serving_default", image=image[..., :-1]), atol=1e-6
    )


@pytest.mark.parametrize("shape", [(1, 211, 301, 3), (9, 21, 30, 1)])
def test_tile_signatures_match_network(small_network, small_export, shape):
    tiles = np.random.default_rng(0).random(shape, "float32")
    result = small_export("tile", image=tiles, mean=tiles.mean((1, 2)))
    np.testing.assert_allclose(result, small_network(tiles), atol=1e-4)
    blocks, noise_scale = (
        sample_noise_blocks(NUMPY, tiles[::-1]),
        np.linspace(0.5, 2, len(tiles), dtype="float32"),
    )
    profile = small_export("profile", blocks=blocks, noise_scale=noise_scale)
    np.testing.assert_allclose(profile, small_network.compute_profile(blocks, noise_scale), atol=1e-4)
    result = small_export("conditioned_tile", image=tiles, profile=profile)
    np.testing.assert_allclose(result, small_network(tiles, profile), atol=1e-4)


@pytest.mark.parametrize("rank_change", [-1, 1])
def test_signatures_reject_wrong_rank(small_export_directory, small_export, rank_change):
    for request in read_warmup(small_export_directory):
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        for name in inputs.keys() & {"image", "blocks", "profile"}:
            invalid = inputs[name][0] if rank_change < 0 else inputs[name][..., None]
            with pytest.raises(tf.errors.InvalidArgumentError):
                small_export(request.model_spec.signature_name, **inputs | {name: invalid})


def test_spec_signature_describes_networks(small_network, small_export):
    row = [small_network.halo, small_network.size_multiple, 64, 1]
    assert small_export("spec", channels=[1, 2, 3, 5]).tolist() == [row, [0] * 4, row, [0] * 4]


@pytest.mark.parametrize("shape", [(1, 1001, 1000, 1), (1000, 1, 1, 1), (1, 1, 40_000, 1)])
def test_pixel_limit_counts_small_sizes_as_32(small_export, shape):
    with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 1 megapixels"):
        small_export("uint8", image=np.zeros(shape, "uint8"))


def test_warmup_calls_every_signature(small_export_directory, small_export):
    requests = read_warmup(small_export_directory)
    assert {r.model_spec.signature_name for r in requests} == {
        "serving_default",
        "uint8",
        "encoded",
        "tile",
        "conditioned_tile",
        "profile",
        "spec",
        "info",
    }
    for request in requests:
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert len(small_export(request.model_spec.signature_name, **inputs)) == 1


def test_saved_model_cli_runs_export(small_network, small_export_directory, tmp_path):
    np.save(tmp_path / "image.npy", create_noisy_image()[None])
    command = [
        Path(sys.executable).with_name("saved_model_cli"),
        "run",
        "--dir",
        small_export_directory,
        "--tag_set",
        "serve",
    ]
    command += ["--signature_def", "serving_default", "--inputs", "image=image.npy", "--outdir", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    assert_matches(np.load(tmp_path / "denoised.npy")[0], create_noisy_image(), small_network)


def test_publish_version_is_unique_under_concurrency(tmp_path):
    for name in ("9", "0010", "notes", *(f"staging{i}" for i in range(8))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    (tmp_path / "11").write_text("a file in the way")
    with ThreadPoolExecutor(8) as pool:
        directories = list(pool.map(lambda i: publish_version(tmp_path / f"staging{i}", tmp_path), range(8)))
    assert sorted(int(directory.name) for directory in directories) == list(range(12, 20))


def test_failed_export_leaves_no_files(small_network, tmp_path, monkeypatch):
    def fail(module, directory, *arguments):
        Path(directory).mkdir()
        assert not any(path.name.isdigit() for path in tmp_path.iterdir())
        raise OSError("disk full")

    monkeypatch.setattr(tf.saved_model, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        export_model(small_network, tmp_path)
    assert not list(tmp_path.iterdir())


def test_export_rejects_version_directory(small_network, small_export_directory):
    with pytest.raises(InputError, match="its parent directory"):
        export_model(small_network, small_export_directory)
