"""The choice of the start network, and training on the user's own stacks."""

import keras
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import adaptation
from tfwave.data.splits import DatasetSplits
from tfwave.errors import InputError
from tfwave.models import load_model
from tfwave.presets import catalog
from tfwave.training import MSE, load_recipe, train
from tfwave.training.initial_network import create_initial_network
from tfwave.training.objectives import FramePrediction
from tfwave.training.run_directory import RunDirectory

rng = np.random.default_rng(0)
SCENES = 1000 + 2000 * ndimage.gaussian_filter(rng.normal(size=(12, 48, 48)), (0, 3, 3))
STATIC = np.repeat(SCENES[:1], 12, 0)


def write_stack(path, pixels, axes="TYX", sigma=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    noisy = rng.normal(pixels, sigma).clip(0).astype("uint16")
    tifffile.imwrite(path, noisy, photometric="rgb" if "S" in axes else "minisblack", metadata={"axes": axes})


@pytest.fixture
def family(register_preset, monkeypatch):
    """Replaces the members of `gwnet-fast` with tiny networks."""
    members = {1: "gwnet-gray", 3: "gwnet-fast", 5: "gwnet-stack"}
    for kind, name in members.items():
        channels = {"channels": 1, "frames": 5} if kind == 5 else {"channels": kind}
        keras.utils.set_random_seed(0)
        register_preset(name, widths=[16], depths=[1], conditioned=True, **channels)
    for name in ("gwnet-fast", "gwnet-stack"):
        monkeypatch.setitem(catalog.FAMILIES, name, members)


@pytest.mark.slow
def test_initial_network_matches_images(family, tmp_path):
    cases = {
        "color": (np.stack([STATIC[0]] * 3, -1), "YXS", "gwnet-fast", 3),
        "gray": (STATIC[0], "YX", "gwnet-fast", 1),
        "time series": (STATIC, "TYX", "gwnet-fast", 5),
        "depth stack with channels": (np.stack([STATIC, STATIC / 2], 1), "ZCYX", "gwnet-fast", 5),
        "short stack": (STATIC[:5], "TYX", "gwnet-fast", 1),
        "unrelated frames": (SCENES, "TYX", "gwnet-fast", 1),
        "channels": (STATIC, "CYX", "gwnet-fast", 1),
        "explicit gray": (STATIC, "TYX", "gwnet-gray", 1),
        "explicit stack": (STATIC[:5], "TYX", "gwnet-stack", 5),
    }
    for name, (pixels, axes, start, expected) in cases.items():
        write_stack(tmp_path / name / "a.tif", pixels, axes)
        splits, recipe = DatasetSplits("noisy", tmp_path / name), load_recipe("adapt-noisy", {"start": start})
        network = create_initial_network(recipe, RunDirectory(tmp_path / "run"), lambda splits=splits: splits)
        assert network.input_channels == expected, name


@pytest.mark.slow
@pytest.mark.parametrize("recipe_name", ["adapt-noisy", "adapt-pairs"])
def test_adaptation_on_stack_reduces_error_and_keeps_estimator(recipe_name, family, tmp_path):
    write_stack(tmp_path / "data" / "noisy" / "a.tif", STATIC)
    write_stack(tmp_path / "data" / "clean" / "a.tif", STATIC, sigma=0)
    overrides = {"steps": 100, "report_every": 100, "batch": 4, "patch": 16, "optimizer.rate": 0.1}
    data = tmp_path / "data" / ("noisy" if recipe_name == "adapt-noisy" else "")
    network = load_model(train(load_recipe(recipe_name, overrides), data, tmp_path / "run"))
    window = rng.normal(SCENES[1, None, ..., None], 100, (1, 48, 48, 5)).astype("float32")
    assert np.sqrt(np.mean((np.squeeze(network(window)) - SCENES[1]) ** 2)) < 60
    for actual, expected in zip(
        network.estimator.weights, load_model("gwnet-stack").estimator.weights, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
def test_stack_network_rejects_single_images(family, images, tmp_path):
    with pytest.raises(InputError, match=r"\.png has no T or Z axis"):
        train(
            load_recipe("adapt-noisy", {"start": "gwnet-stack", "patch": 16, "steps": 1}),
            images / "noisy",
            tmp_path / "run",
        )


def predict_frames(window, denoise):
    objective = FramePrediction(keras.layers.Lambda(denoise), MSE())
    return map(np.asarray, objective((window[:, :, :, None], np.zeros((len(window), 2), "int32"))))


def test_frame_prediction_target_has_noise_independent_of_input():
    window = rng.normal(size=(16, 32, 32, 9)).astype("float32")
    target, _ = predict_frames(window, lambda frames: 0 * frames[..., :1])
    correlations = np.mean(target * window, (1, 2))
    assert set(correlations.argmax(-1)) == {3, 5}
    assert np.abs(correlations[:, ::2]).max() < 0.15
    _, center = predict_frames(window, lambda frames: frames[..., 2:3])
    np.testing.assert_array_equal(center, window[..., 4:5])


def test_frame_prediction_target_keeps_one_frame_transient():
    scene = np.zeros((8, 32, 32, 9), "float32")
    scene[:, 12:18, 12:18, 4] = 3
    noisy = scene + rng.normal(size=scene.shape).astype("float32")
    target, _ = predict_frames(noisy, lambda frames: frames[..., 2:3])
    # Neighbor2Neighbor's constant fraction would keep 2 of the 3.
    assert target[:, 12:18, 12:18].mean() == pytest.approx(3, rel=0.08)


@pytest.mark.slow
def test_adaptation_script_prints_gain(family, images, tmp_path, capsys):
    directories = ["--data", images / "clean", "--test", images / "clean", "--out", tmp_path / "out"]
    adaptation.main([*map(str, directories), "--steps", "10", "--only", "gray-pairs"])
    _, before, after, *_ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert float(after) > float(before)
