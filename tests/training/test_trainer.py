import csv
import itertools
import shutil
import zipfile
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from tfwave.cli import build_app
from tfwave.data.splits import DatasetSplits
from tfwave.errors import InputError, TfwaveError
from tfwave.models import GWNet, load_model
from tfwave.training import load_recipe, time_limit, train, trainer
from tfwave.training.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def read_column(run, name="validation_psnr"):
    with (run / "history.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def load_flat_weights(run):
    return np.concatenate([array.ravel() for array in load_model(run).get_weights()])


def read_files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tiny_recipe, images, tmp_path_factory):
    return train(tiny_recipe, images / "clean", tmp_path_factory.mktemp("run")).parent


def test_train_improves_psnr_and_writes_logs(finished, tiny_recipe):
    assert read_column(finished, "step") == [0, 10, 20, 25]
    assert read_column(finished)[-1] > read_column(finished)[0] + 2
    assert load_recipe(finished / "resolved-recipe.toml") == load_recipe(tiny_recipe)
    with Image.open(finished / "curves.png") as plot:
        assert plot.width > 500
    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("validation_psnr")] == pytest.approx(
        read_column(finished)
    )
    assert events.Images("noisy_denoised_target")[-1].height == 3 * 16
    assert not (finished / "checkpoint.npz").exists()


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_train_in_mixed_precision_saves_float32_network(precision, finished, tiny_recipe, images, tmp_path):
    path = train(
        load_recipe(tiny_recipe, {"precision": precision, "report_every": 25}), images / "clean", tmp_path
    )
    assert read_column(tmp_path)[-1] == pytest.approx(read_column(finished)[-1], abs=0.3)
    assert not np.array_equal(load_flat_weights(tmp_path), load_flat_weights(finished))
    model = keras.saving.load_model(path)
    assert (type(model), model.dtype_policy.name, model.compiled) == (GWNet, "float32", False)
    with zipfile.ZipFile(path) as archive:
        assert b"tfwave.training" not in archive.read("config.json")


def test_train_resumes_after_interrupted_checkpoint(finished, tiny_recipe, images, tmp_path, monkeypatch):
    def interrupt_write(file, *arrays, savez=np.savez, **named):
        savez(file, *arrays, **named)
        if (tmp_path / "checkpoint.npz").exists():
            file.truncate(1000)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", interrupt_write)
        with pytest.raises(KeyboardInterrupt):
            train(tiny_recipe, images / "clean", tmp_path)
    with pytest.raises(InputError, match="steps was 25"):
        train(load_recipe(tiny_recipe, {"steps": 30}), images / "clean", tmp_path)
    lines = []
    train(tiny_recipe, images / "clean", tmp_path, log=lines.append)
    assert "Resuming after step 10" in lines
    np.testing.assert_allclose(load_flat_weights(tmp_path), load_flat_weights(finished), atol=1e-6)
    assert read_column(tmp_path) == pytest.approx(read_column(finished))


def test_train_resumes_after_preset_changes_architecture(tiny_recipe, images, tmp_path, register_preset):
    def interrupt_at_step_2(line):
        if line.startswith("Step 2"):
            raise KeyboardInterrupt

    run, lines = tmp_path / "run", []
    for name in ("one", "other"):
        register_preset(name, widths=[8], depths=[1])
    recipe = load_recipe(tiny_recipe, {"start": "one", "steps": 4, "report_every": 2})
    expected = train(recipe, images / "clean", tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, images / "clean", run, log=interrupt_at_step_2)
    with pytest.raises(InputError, match="the start model changed"):
        train(recipe.model_copy(update={"start": "other"}), images / "clean", run)
    register_preset("one", widths=[4, 4], depths=[1, 0], conditioned=True)
    train(recipe, images / "clean", run, log=lines.append)
    assert "Resuming after step 2" in lines
    np.testing.assert_allclose(load_flat_weights(run), load_flat_weights(expected), atol=1e-6)


def test_train_preserves_finished_run(finished, tiny_recipe, images, tmp_path):
    before, moved = read_files(finished), shutil.copytree(images / "clean", tmp_path / "moved")
    assert train(load_recipe(tiny_recipe, {"noise.sigma": 30.0}), moved, finished) == finished / "model.keras"
    with pytest.raises(InputError, match=r"noise\.sigma was 30"):
        train(load_recipe(tiny_recipe, {"noise.sigma": 50}), moved, finished)
    shutil.copy(images / "noisy" / "0.png", moved)
    with pytest.raises(InputError, match="the images changed"):
        train(tiny_recipe, moved, finished)
    assert read_files(finished) == before
    shutil.copy(finished / "model.keras", tmp_path)
    with pytest.raises(InputError, match="unknown origin"):
        train(tiny_recipe, moved, tmp_path)


def test_command_fine_tunes_on_pairs_with_teacher(finished, tiny_recipe, images, tmp_path):
    arguments = [
        "train",
        tiny_recipe,
        "--data",
        images / "noisy",
        "--clean",
        images / "clean",
        "--out",
        tmp_path,
    ]
    arguments += ["--from", finished, "--steps", 10, "--batch", 2, "--patch", 24, "--set", "data.kind=pairs"]
    arguments += ["--set", "optimizer.rate=1e-5", "--set", f"teacher={finished}", "--set", "loss.kind=blind"]
    result = CliRunner().invoke(build_app(), list(map(str, arguments)))
    assert (result.exit_code, result.stdout) == (0, f"{tmp_path / 'model.keras'}\n")
    assert 0 < abs(load_flat_weights(tmp_path) - load_flat_weights(finished)).max() < 1e-3
    recipe = load_recipe(tmp_path / "resolved-recipe.toml")
    assert (recipe.steps, recipe.batch, recipe.patch) == (10, 2, 24)


def test_train_on_noisy_images_improves_psnr(tiny_recipe, images, tmp_path):
    recipe = load_recipe(tiny_recipe, {"data.kind": "noisy", "report_every": 25})
    train(recipe, images / "noisy", tmp_path, validation=images)
    assert read_column(tmp_path)[-1] > read_column(tmp_path)[0] + 2


def test_train_with_noise_in_step_matches_pipeline(finished, tiny_recipe, images, tmp_path):
    train(load_recipe(tiny_recipe, {"noise_in": "step", "report_every": 25}), images / "clean", tmp_path)
    assert read_column(tmp_path)[-1] == pytest.approx(read_column(finished)[-1], abs=0.3)


def test_train_stops_on_divergence(tiny_recipe, images, tmp_path):
    changes = {"optimizer": {"kind": "adam", "rate": 1}, "noise.sigma": 1e30, "model.depths": [0]}
    with pytest.raises(TfwaveError, match="not finite at step 10"):
        train(load_recipe(tiny_recipe, changes), images / "clean", tmp_path)
    assert not [*tmp_path.glob("*.keras"), *tmp_path.glob("*.npz")]


def test_splits_are_disjoint_and_reject_pairs(tiny_recipe, images):
    splits = DatasetSplits("clean", images / "clean")
    assert (len(splits.training), len({*splits.training, *splits.validation})) == (5, 6)
    with pytest.raises(InputError, match="has clean counterparts"):
        DatasetSplits("clean", images)


def test_train_stops_if_another_run_starts(tiny_recipe, images, tmp_path):
    def start_other_run(line):
        if line.startswith("Step 0"):
            RunDirectory(tmp_path).start_run({"seed": 1}, load_recipe(tiny_recipe), {}, "")

    with pytest.raises(InputError, match="another run has started"):
        train(tiny_recipe, images / "clean", tmp_path, log=start_other_run)
    assert not (tmp_path / "checkpoint.npz").exists()


def test_train_rejects_output_inside_data(tiny_recipe, images):
    with pytest.raises(InputError, match="must be outside"):
        train(tiny_recipe, images / "clean", images / "clean" / "run")


def test_train_with_minutes_stops_at_deadline_and_resumes(tiny_recipe, images, tmp_path, monkeypatch):
    def interrupt_at_step_10(line):
        if line.startswith("Step 10"):
            raise KeyboardInterrupt

    # Each reading of this clock, which `TimeLimit` makes once per step, takes two seconds.
    clock = SimpleNamespace(monotonic=itertools.count(step=2).__next__)
    for module in (time_limit, trainer):
        monkeypatch.setattr(module, "time", clock)
    recipe = load_recipe(tiny_recipe, {"steps": 1000, "minutes": 1})
    with pytest.raises(KeyboardInterrupt):
        train(recipe, images / "clean", tmp_path, log=interrupt_at_step_10)
    assert load_model(train(recipe, images / "clean", tmp_path)).built
    assert read_column(tmp_path, "step")[-1] == pytest.approx(30, abs=3)
    rates = read_column(tmp_path, "learning_rate")
    assert rates[-1] < 0.01 * max(rates)


def test_train_with_blind_loss_calibrates_sigma(tiny_recipe, images, tmp_path):
    overrides = {"model.conditioned": True, "loss.kind": "blind", "patch": 33, "optimizer.rate": 0.02}
    recipe = load_recipe(tiny_recipe, overrides | {"steps": 60, "report_every": 60, "batch": 2})
    network = load_model(train(recipe, images / "clean", tmp_path))
    blocks = np.random.default_rng(0).normal(0.5, 30 / 255, (1, 4, 32, 32, 3)).astype("float32")
    assert float(network.estimator(blocks)[0, 0]) * 255 == pytest.approx(30, rel=0.08)
    assert read_column(tmp_path)[-1] > read_column(tmp_path)[0] + 1
