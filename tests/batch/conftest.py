import dataclasses
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tfwave import batch


class FakeDenoiser:
    """Halves every pixel, and reports the maximum as the noise."""

    model_name, strength, noise_scale, chroma_strength = "fake", 1, 1, None
    dtype, neighbors, mosaic = None, "auto", "auto"

    def estimate_rounding_loss(self, frames):
        return 0

    def stream(self, frames, progress):
        for frame in frames:
            progress(frame.pixels[..., 0].size)
            level = float(frame.pixels.max())
            yield SimpleNamespace(
                frame=dataclasses.replace(frame, pixels=frame.pixels // 2), noise=level, removed=level / 2
            )


@pytest.fixture(autouse=True)
def _use_working_directory(working_directory):
    """Applies to every batch test."""


@pytest.fixture
def fake_denoiser():
    return FakeDenoiser()


@pytest.fixture
def write_images():
    """A function that saves constant gray images and returns the first one's path."""

    def write_images(*names, level=200, **options):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (16, 8), level).save(name, **options)
        return Path(names[0])

    return write_images


@pytest.fixture
def read_levels(tmp_path):
    """A function that returns the gray level of every visible file, by its relative path."""

    def read_levels():
        files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
        return {
            str(path): np.max(Image.open(path).convert("L")) for path in files if ".tfwave" not in path.parts
        }

    return read_levels


@pytest.fixture
def run_batch(fake_denoiser):
    """A function that plans and runs a batch with the fake denoiser, and returns the results."""

    def run_batch(
        *inputs, output=None, overwrite=False, suffix=None, strength=1, load=lambda: fake_denoiser, **options
    ):
        fake_denoiser.strength = strength
        settings = {"strength": strength}
        steps = batch.plan(inputs, output, settings, overwrite=overwrite, suffix=suffix)
        return list(batch.run(steps, load, **options))

    return run_batch
