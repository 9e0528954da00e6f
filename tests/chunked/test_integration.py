"""The real denoiser and the command, on Dask arrays and OME-Zarr stores."""

import re
import shlex

import numpy as np
import pytest
from skimage import data
from typer.testing import CliRunner

import tfwave
from tests.doc_examples import read_examples_in
from tfwave.chunked import blocks
from tfwave.cli import build_app

da = pytest.importorskip("dask.array", reason="needs the 'zarr' extra")
zarr = pytest.importorskip("zarr", reason="needs the 'zarr' extra")

GUIDE = "docs/large-data.md"

pytestmark = pytest.mark.slow


def run_denoise(*arguments):
    return CliRunner().invoke(build_app(), ["denoise", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("axes", "chunks", "options"),
    [
        ("TCYX", (1, 1, 7, 50), {}),
        ("TCYX", (5, 2, 40, 48), {"dtype": "float32"}),
        ("CZYX", (3, 1, 16, 16), {"strength": 0.5}),
        ("TCYX", (2, 1, 16, 16), {"neighbors": "none"}),
    ],
)
def test_denoise_dask_array_equals_numpy_result(movie, monkeypatch, axes, chunks, options):
    monkeypatch.setattr(blocks, "MIN_BLOCK_LENGTH", 1)
    lazy = tfwave.denoise(da.from_array(movie, chunks), axes=axes, **options)
    expected = tfwave.denoise(movie, axes=axes, **options)
    assert isinstance(lazy, da.Array)
    assert lazy.dtype == expected.dtype
    assert np.array_equal(lazy.compute(), expected)
    assert not np.array_equal(expected, movie)


def test_denoise_dask_rgb_image_equals_numpy_result():
    noisy = (data.astronaut()[:90, :70] + np.random.default_rng(0).normal(0, 9, (90, 70, 3))).astype(
        "float32"
    )
    assert np.array_equal(tfwave.denoise(da.from_array(noisy, (32, 32, 1))).compute(), tfwave.denoise(noisy))


def test_command_promotes_low_count_store_to_float32(write_store, movie, tmp_path):
    store = write_store(np.random.default_rng(0).poisson(movie[:, :1] / movie.mean()).astype("uint16"))
    assert run_denoise(store).exit_code == 0
    assert zarr.open_array(tmp_path / "in.denoised.ome.zarr/0").dtype == np.float32


def test_documentation_examples_run(write_store, movie, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("movie", "plate"):
        write_store(movie, name=f"{name}.ome.zarr")
    commands = re.findall(r"^tfwave denoise (.*)", *read_examples_in("sh", GUIDE), re.MULTILINE)
    for command in commands:
        assert run_denoise(*shlex.split(command, comments=True)).exit_code == 0
    assert "already done" in run_denoise(*shlex.split(commands[0], comments=True)).stdout
    exec(*read_examples_in("python", GUIDE), {})
    expected = tfwave.denoise(movie, axes="TCYX")
    assert np.array_equal(zarr.open_array("movie.denoised.ome.zarr/0")[...], expected)
    assert np.array_equal(zarr.open_array("clean.zarr")[...], expected)
    separate = tfwave.denoise(movie, axes="TCYX", neighbors="none")
    assert np.array_equal(zarr.open_array("clean.ome.zarr/0")[...], separate)
