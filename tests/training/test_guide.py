"""Runs the examples of docs/training.md, cut to one small step."""

import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.doc_examples import ROOT, read_examples_in
from tfwave.cli import build_app
from tfwave.models import load_model
from tfwave.noise.factory import KINDS
from tfwave.presets import find_preset
from tfwave.training import RECIPES, load_recipe, train
from tfwave.training.factories import NETWORKS

GUIDE = "docs/training.md"


@pytest.fixture(autouse=True)
def example_directories(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in (("photos", "clean"), ("references", "clean"), ("shots", "noisy")):
        Path(name).symlink_to(images / source)
    Path("own.toml").write_text(*read_examples_in("toml", GUIDE))


@pytest.mark.parametrize(
    "line", [*read_examples_in("sh", GUIDE)[0].splitlines(), "tfwave train own.toml --data photos --out own"]
)
@pytest.mark.slow
def test_command_writes_model(line):
    arguments = [*shlex.split(line, comments=True)[1:], "--steps", "1", "--batch", "2", "--patch", "16"]
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    recipe = load_recipe(arguments[1])
    expected = find_preset(recipe.start).architecture if recipe.start else recipe.model["name"]
    assert type(load_model(result.stdout.strip())) is NETWORKS[expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["gwnet-fast-distil", "gwnet-stack-tune", "gwnet-bayer-tune", "mwrdcnn-gray-tune"]
)
def test_tuning_recipe_starts_from_preset(name):
    # The full blind mixture is slow to trace, and the guide's gwnet-fast command covers it.
    noise = {"noise.kind": "gaussian"} if name == "gwnet-fast-distil" else {}
    recipe = load_recipe(name, {"steps": 1, "batch": 2, "patch": 16, "noise_in": "step", **noise})
    models = load_model(recipe.start), load_model(train(recipe, "photos", "run"))
    before, after = (np.concatenate([w.ravel() for w in model.get_weights()]) for model in models)
    assert 0 < abs(after - before).max() < 0.01


@pytest.mark.slow
def test_python_example_reduces_error():
    names = {}
    keras.utils.set_random_seed(0)
    exec(*read_examples_in("python", GUIDE), names)
    noisy, clean = next(iter(names["batches"].rebatch(64)))
    trained = names["model"]
    keras.utils.set_random_seed(0)
    untrained = type(trained).from_config(trained.get_config())
    assert np.mean((trained(noisy) - clean) ** 2) < np.mean((untrained(noisy) - clean) ** 2)


def test_guide_lists_every_recipe_network_and_noise():
    names = [*(name for name in RECIPES if not name.endswith("-tune")), *NETWORKS, *KINDS]
    assert [name for name in names if f"`{name}`" not in (ROOT / GUIDE).read_text()] == []
