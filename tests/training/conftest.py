import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from tfwave.inference.local import _get_cached_engine
from tfwave.models import GWNet
from tfwave.models.weights import save_weights
from tfwave.presets import catalog


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """A directory of six small pairs, in the subdirectories `clean` and `noisy`."""
    root, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for name, sigma in (("clean", 0), ("noisy", 30)):
        (root / name).mkdir()
        for index in range(6):
            crop = samples.astronaut()[:64, 64 * index : 64 * index + 64]
            pixels = (crop + rng.normal(0, sigma, crop.shape)).clip(0, 255).astype("uint8")
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    """A recipe file that trains in a second or two."""
    path = tmp_path_factory.mktemp("recipe") / "tiny_recipe.toml"
    path.write_text("""
        steps = 25
        report_every = 10
        batch = 4
        patch = 16
        precision = "float32"
        model = { name = "GWNet", widths = [16], depths = [1] }
        noise = { kind = "gaussian", sigma = 30 }
        optimizer = { kind = "muon", rate = 0.1 }
    """)
    return path


@pytest.fixture
def register_preset(tmp_path, monkeypatch):
    """A function that adds or replaces a preset: a GWNet with the given arguments and random weights."""
    monkeypatch.setattr(catalog, "DIRECTORY", tmp_path)

    def register(name, **arguments):
        monkeypatch.setitem(catalog.PRESETS, name, catalog.Preset(name, "GWNet", arguments, 0, 0, ""))
        save_weights(GWNet(**arguments), catalog.PRESETS[name].weights)

    # Engines are cached by preset name, so those of the real and the replaced presets must not mix.
    _get_cached_engine.cache_clear()
    yield register
    _get_cached_engine.cache_clear()
