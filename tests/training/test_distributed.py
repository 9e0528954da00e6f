import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tfwave.errors import InputError
from tfwave.models import GWNet, load_model
from tfwave.training import TensorFlowDevices, load_recipe, train

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("distributed_cases.py")
# Workers listen on every interface, so they run where there is none but loopback. With their own process
# namespace, they all end when the command does.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec"]


def read_history(run):
    return np.genfromtxt(run / "history.csv", delimiter=",", names=True)


@pytest.fixture(scope="module")
def one_device(tiny_recipe, images, tmp_path_factory):
    """A run on pairs from fixed weights, which every topology of devices must reproduce."""
    out = tmp_path_factory.mktemp("one")
    GWNet((16,), (1,)).save(out / "start.keras")
    overrides = {
        "data.kind": "pairs",
        "start": str(out / "start.keras"),
        "steps": 6,
        "report_every": 3,
        "optimizer.rate": 0.02,
    }
    train(load_recipe(tiny_recipe, overrides), images, out)
    return out, overrides


@pytest.fixture(scope="module")
def launch(one_device, tiny_recipe, images, tmp_path_factory):
    def launch(case, wrap=list):
        out, environment = (
            tmp_path_factory.mktemp(case),
            os.environ | {"PAIRS_CHANGES": json.dumps(one_device[1])},
        )
        command = wrap([sys.executable, str(CASES), case, str(tiny_recipe), str(images), str(out)])
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stderr[-2000:]
        return out, [json.loads(path.read_text()) for path in sorted(out.glob("*.json"))]

    return launch


@pytest.fixture(scope="module")
def mirrored(launch):
    return launch("mirrored")


@pytest.fixture(scope="module")
def jax(launch):
    return launch("jax")


@pytest.fixture(scope="module")
def workers(launch):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "ip link set lo up"]).returncode:
        pytest.skip("cannot make a loopback-only network namespace with unshare and ip")

    def wrap_in_two_workers(command):
        cluster = {"worker": ["127.0.0.1:24001", "127.0.0.1:24002"]}
        configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in (0, 1))
        first, second = (shlex.join(["env", f"TF_CONFIG={config}", *command]) for config in configs)
        return [*ISOLATED, f"ip link set lo up; {first} & {second}; wait $!"]

    return launch("worker", wrap_in_two_workers)


@pytest.mark.parametrize("topology", ["mirrored", "workers", "jax"])
def test_two_replicas_match_one_device(topology, one_device, request):
    (out, results), reference = request.getfixturevalue(topology), one_device[0]
    assert results[0]["replicas"] == 2
    for name in ("loss", "validation_psnr"):
        np.testing.assert_allclose(
            read_history(out / "pairs")[name], read_history(reference)[name], rtol=1e-4
        )
    assert (
        read_history(reference)["validation_psnr"][-1] > read_history(reference)["validation_psnr"][0] + 0.1
    )
    for actual, expected in zip(
        load_model(out / "pairs").weights, load_model(reference).weights, strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("topology", ["mirrored", "workers"])
def test_loss_scale_skips_overflow_on_all_replicas(topology, request):
    skipped, taken = np.hstack([result["overflow"] for result in request.getfixturevalue(topology)[1]])
    assert (skipped.tolist(), taken.tolist()) == ([1, 1], pytest.approx([0.95, 0.95]))


@pytest.mark.parametrize("topology", ["mirrored", "jax"])
def test_distributed_noise_in_step_improves_psnr(topology, request):
    scores = read_history(request.getfixturevalue(topology)[0] / "noise")["validation_psnr"]
    assert scores[-1] > scores[0] + 2


def test_jax_fit_works_without_tensorflow(jax):
    (result,) = jax[1]
    assert result["losses"][1] < 0.8 * result["losses"][0]
    assert (result["sigma"], result["wide"]) == (pytest.approx(25, rel=0.02), [16, 16, 16, 3])


def test_strategy_rejects_unsupported_options(mirrored):
    (result,) = mirrored[1]
    assert result["accumulation"].startswith("InputError: gradient_accumulation_steps")
    assert result["uneven"] == "InputError: batch must be a multiple of the 2 devices, not 3"


def test_workers_stop_if_recipes_differ(workers):
    assert ["the workers differ" in result["different"] for result in workers[1]] == [True, True]


def test_devices_reject_invalid_tf_config(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{cluster}")
    with pytest.raises(InputError, match="TF_CONFIG"):
        TensorFlowDevices()


# When one of these fails, Keras has fixed the bug, and its workaround can be removed.


def test_keras_still_misses_overflow_on_last_replica(mirrored):
    assert not np.isfinite(mirrored[1][0]["stock_overflow"]).any()


def test_keras_still_cannot_accumulate_under_strategy(mirrored):
    assert "merge_call" in mirrored[1][0]["stock_accumulation"]


def test_keras_still_cannot_build_from_multi_worker_batch(workers):
    assert "PerReplica" in workers[1][0]["stock_build"]


def test_keras_still_reduces_logs_along_missing_axis(workers):
    assert "axis" in workers[1][0]["stock_logs"] or "dimension" in workers[1][0]["stock_logs"]
