import dataclasses

import numpy as np
import pytest

from tfwave.atomic import open_atomic
from tfwave.images import open_image
from tfwave.images.conversion import convert_reader, write_frames
from tfwave.images.formats import find_format_by_suffix
from tfwave.images.options import WriteOptions


@pytest.fixture(scope="session")
def rewrite_image():
    """Return a function that passes an image through its reader and a writer, and returns the output path.

    It applies `change` to the pixels of each frame, and extends `notes` with those of the reader. Other
    keywords are `WriteOptions`.
    """

    def rewrite_image(
        path, output=None, change=lambda pixels: pixels, read_options=None, notes=None, **options
    ):
        output = output or path.with_name(f"out{path.suffix}")
        target = find_format_by_suffix(output)
        with open_image(path, read_options) as original, open_atomic(output) as file:
            source = convert_reader(original, target)
            frames = (dataclasses.replace(frame, pixels=change(frame.pixels)) for frame in source.frames())
            write_frames(file, output.name, source, target, frames, WriteOptions(**options))
        if notes is not None:
            notes.extend(source.notes)
        return output

    return rewrite_image


@pytest.fixture(scope="session")
def create_noise():
    """Return a function that creates seeded random values over the full range of a dtype."""

    def create_noise(shape, dtype="uint8", seed=0):
        rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
        if dtype.kind == "f":
            return rng.normal(0, 1000, shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return create_noise


@pytest.fixture(scope="session")
def create_gradient():
    """Return a function that creates a smooth image, which differs in each of the eight orientations."""

    def create_gradient(samples=3, bits=8, height=48, width=64):
        y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
        planes = np.dstack([0.1 + 0.5 * x + 0.3 * y * y, 0.8 - 0.6 * x * y, 0.3 + 0.4 * y, x])[..., :samples]
        pixels = np.rint(planes * (2**bits - 1)).astype(np.uint8 if bits <= 8 else np.uint16)
        return pixels[..., 0] if samples == 1 else pixels

    return create_gradient
