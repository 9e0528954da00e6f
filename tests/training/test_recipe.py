import re

import pytest

from tfwave import noise, presets
from tfwave.errors import InputError
from tfwave.training import RECIPES, load_recipe, train
from tfwave.training.factories import create_network
from tfwave.training.migration import LEGACY_RECIPES, migrate_recipe
from tfwave.training.run_directory import RunDirectory


@pytest.mark.parametrize("name", RECIPES)
def test_builtin_recipe_is_valid(name):
    recipe = load_recipe(name)
    assert recipe.start in presets.PRESETS if recipe.start else recipe.model["name"]


def test_builtin_recipes_have_valid_noise():
    tables = {repr(table): table for name in RECIPES if (table := load_recipe(name).noise)}
    assert all(isinstance(noise.create_noise_layer(table), noise.Degradation) for table in tables.values())


@pytest.mark.parametrize("name", presets.PRESETS)
@pytest.mark.slow
def test_preset_has_training_and_tuning_recipes(name):
    assert create_network(load_recipe(name).model).count_params() == presets.PRESETS[name].parameters
    assert load_recipe(f"{name}-tune").start == name


def test_load_recipe_merges_overrides():
    assert load_recipe("mwdcnn", {"noise.sigma": 50}).noise == {"kind": "gaussian", "sigma": 50, "clip": True}
    assert load_recipe("mwdcnn", {"noise.kind": "camera"}).noise == {"kind": "camera"}
    assert load_recipe("gwnet-fast", {"model.name": "DnCNN"}).model == {"name": "DnCNN"}
    assert load_recipe("mwdcnn", {"data.kind": "pairs"}).noise is None
    tuned = load_recipe("gwnet-fast", {"start": "gwnet-base"})
    assert (tuned.model, tuned.peak_rate) == (None, 2.5e-3)


def test_load_recipe_resolves_paths_relative_to_file(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "mwdcnn"\nstart = "old/model.keras"')
    (tmp_path / "My recipe.TOML").write_bytes('\ufeffextends = "base.toml"\r\nsteps = 7 # µ\r\n'.encode())
    recipe = load_recipe(tmp_path / "My recipe.TOML")
    assert (recipe.steps, recipe.batch, recipe.start) == (7, 64, str(tmp_path / "old" / "model.keras"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz = 5", "stepz: no such key"),
        ("steps = 0", "steps: input should be greater"),
        ('batch = "8"', "batch: input should be a valid integer, not '8'"),
        ("optimizer.rate = nan", "optimizer.rate: input should be"),
        ('optimizer.kind = "muon"', "optimizer.rate: is missing"),
        ('loss = "mse"', "loss: must be a table"),
        ("loss.pearson = 1", "loss.pearson: only for"),
        ('data.kind = "pairs"\nnoise.sigma = 5', "noise: cannot be set"),
        ('data.kind = "noisy"\nloss.kind = "charbonnier"', "loss.kind: must be 'mse'"),
        ('start = "gwnet-fast"\nmodel.width = 8', "model: cannot be set"),
        ('start = "nothing.keras"', "start: "),
        ('model.name = "UNet"', "model.name must be one of"),
        ("model.widht = 8", "model.widht: no such key (MWDCNN accepts"),
        ('model.refine = "false"', "model.refine: input should be a valid boolean"),
        ("model.channels = 2", "model.channels must be 1 or 3"),
        ('model.wavelet = "bior2.2"', "model: `wavelet` must be"),
        ("model.width = 4\nnoise.sigma = -1", "noise.sigma must be"),
        ("steps = ", "line 2"),
    ],
)
def test_train_rejects_invalid_recipe_by_key(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(f'extends = "mwdcnn"\n{text}\n')
    with pytest.raises(InputError, match=re.escape(message)):
        train(tmp_path / "bad.toml", tmp_path / "no images", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_load_recipe_rejects_unknown_and_cyclic(tmp_path):
    with pytest.raises(InputError, match=r"neither a TOML file nor a recipe .*gwnet-fast"):
        load_recipe("gwnet")
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    with pytest.raises(InputError, match="cyclic"):
        load_recipe(tmp_path / "a.toml")


@pytest.mark.parametrize("path", LEGACY_RECIPES, ids=lambda path: path.stem)
def test_migrate_recipe_keeps_stored_recipe_only_for_same_command(path, tmp_path):
    directory, stored = RunDirectory(tmp_path), load_recipe(path, {"steps": 7})
    directory.start_run({}, stored, {}, "")
    directory.checkpoint_path.touch()
    assert migrate_recipe(load_recipe(path.stem, {"steps": 7}), directory) == stored
    for other in (load_recipe(path.stem, {"steps": 8}), load_recipe("mwdcnn-color", {"steps": 7})):
        assert migrate_recipe(other, directory) is other
