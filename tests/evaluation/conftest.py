import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture
def write_image():
    """Writes a small crop of a photograph, a different one for each `index`."""

    def write(path, index=0, size=(48, 64), color=True, sigma=0):
        pixels = data.astronaut()[60 + 20 * index :, 150:][: size[0], : size[1]]
        pixels = pixels + np.random.default_rng(index).normal(0, sigma, pixels.shape)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB" if color else "L").save(path)
        return path

    return write


@pytest.fixture
def photos(tmp_path, write_image):
    for index, name in enumerate(("a.png", "b.PNG", "more/c.bmp")):
        write_image(tmp_path / "photos" / name, index)
    return tmp_path / "photos"


@pytest.fixture
def pairs(tmp_path, write_image):
    for index, name in enumerate("ab"):
        write_image(tmp_path / "pairs" / f"{name}_real.png", index, sigma=10)
        write_image(tmp_path / "pairs" / f"{name}_mean.png", index)
    return tmp_path / "pairs"
