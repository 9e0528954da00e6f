import socket

import numpy as np
import pytest
from typer.testing import CliRunner

import tfwave
from tests.chunked.fakes import CrashingDenoiser, FakeDenoiser
from tfwave.chunked import blocks, denoise_store
from tfwave.cli import build_app
from tfwave.errors import TfwaveError

distributed = pytest.importorskip("distributed", reason="needs the 'zarr' extra")
dask, da, zarr = map(pytest.importorskip, ("dask", "dask.array", "zarr"))

# With one group, parallel test runs start one cluster.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask_cluster")]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=tmp_path_factory.mktemp("workers"),
    ) as cluster:
        yield cluster.scheduler_address


def test_denoise_store_survives_killed_worker(scheduler, write_store, movie, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MIN_BLOCK_LENGTH", 1)
    denoiser = tfwave.Denoiser()
    crashing = CrashingDenoiser(denoiser, tmp_path)
    denoise_store(write_store(movie), tmp_path / "out.zarr", crashing, {}, scheduler=scheduler)
    assert (tmp_path / "killed").exists()
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr/0")[...], denoiser(movie, "TCYX"))


def test_command_runs_store_on_scheduler(scheduler, write_store, movie, tmp_path):
    with distributed.Client(scheduler) as client, distributed.get_task_stream(client) as stream:
        result = CliRunner().invoke(
            build_app(), ["denoise", str(write_store(movie)), "--scheduler", scheduler]
        )
    assert result.exit_code == 0, result.output
    assert len(stream.data) == 4
    actual = zarr.open_array(tmp_path / "in.denoised.ome.zarr/0")[...]
    assert np.array_equal(actual, tfwave.denoise(movie, axes="TCYX"))


def test_denoise_dask_array_runs_on_cluster(scheduler, movie):
    lazy = tfwave.denoise(da.from_array(movie, (4, 1, 16, 16)), axes="TCYX")
    with distributed.Client(scheduler):
        assert np.array_equal(lazy.compute(), tfwave.denoise(movie, axes="TCYX"))


def test_denoise_store_names_unreachable_scheduler(write_store, pixels, tmp_path):
    store = write_store(pixels[:2])
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(TfwaveError, match=f"cannot connect to the Dask scheduler at '{address}'"):
            denoise_store(store, tmp_path / "out.zarr", FakeDenoiser(), {}, scheduler=address)
    assert list(tmp_path.iterdir()) == [store]
