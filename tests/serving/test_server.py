"""Behavior specific to `tfwave serve`: versions, limits, listening and screening."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import requests
import tensorflow as tf
from grpc import StatusCode

from tests.serving.polling import get_states, wait_until
from tfwave.errors import InputError, TfwaveError
from tfwave.serving import Server, ServerProcess, limits
from tfwave.serving.server.servable import Servable

TILE = {"image": np.zeros((1, 2, 2, 1), "float32"), "mean": np.zeros((1, 1), "float32")}
REST_TILE = {"signature_name": "tile", "inputs": {name: array.tolist() for name, array in TILE.items()}}


def start_server(base_path, **options):
    return Server(base_path, **{"port": 0, "rest_port": 0, "poll_seconds": 0.02} | options)


@pytest.fixture
def blocked_predictions(monkeypatch):
    """Makes predictions wait until `release` is set, and sets `entered` when one does."""
    original, entered, release = Servable.predict, threading.Event(), threading.Event()

    def block_prediction(*arguments):
        entered.set()
        release.wait(30)
        return original(*arguments)

    monkeypatch.setattr(Servable, "predict", block_prediction)
    return entered, release


@pytest.mark.slow
def test_serve_command_binds_loopback_and_exits_cleanly(publish_fake_export, tmp_path, predict):
    with ServerProcess(publish_fake_export(tmp_path, 1), model_name="other") as server:
        listening = [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
        assert [address.removeprefix("::ffff:") for address in listening] == ["127.0.0.1"] * 2
        assert predict(server.address, "tile", {"name": "other"}, **TILE).mean() == 1
        assert server.close() == 0


@pytest.mark.slow
def test_version_swap_drops_no_request(publish_fake_export, tmp_path, predict):
    def predict_until_version_10():
        results = []
        while len(results) < 5000 and 10 not in results:
            results.append(predict(server.address, "tile", **TILE).mean())
        return results

    with start_server(publish_fake_export(tmp_path, 9)) as server, ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(predict_until_version_10) for _ in range(3)]
        publish_fake_export(tmp_path, 10)
        assert [set(client.result()) for client in clients] == [{9, 10}] * 3


def test_version_manager_retries_partial_copy_and_rolls_back(publish_fake_export, tmp_path, predict):
    complete = publish_fake_export(tmp_path / "elsewhere", 2) / "2"
    with start_server(publish_fake_export(tmp_path, 1)) as server:
        shutil.copytree(complete, tmp_path / "2", ignore=shutil.ignore_patterns("*.pb"))
        wait_until(lambda: get_states(server) == {2: "END", 1: "AVAILABLE"})
        assert predict(server.address, "tile", **TILE).mean() == 1
        shutil.copy(complete / "saved_model.pb", tmp_path / "2")
        wait_until(lambda: get_states(server) == {2: "AVAILABLE", 1: "END"})
        shutil.rmtree(tmp_path / "2")
        wait_until(lambda: get_states(server) == {2: "END", 1: "AVAILABLE"})


def test_full_queue_rejects_predictions_but_not_status(
    publish_fake_export, tmp_path, predict, blocked_predictions
):
    entered, release = blocked_predictions
    with start_server(publish_fake_export(tmp_path, 1), queue=1) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(predict, server.address, "tile", **TILE)
        assert entered.wait(30)
        with pytest.raises(grpc.RpcError) as caught:
            predict(server.address, "tile", **TILE)
        assert caught.value.code() == StatusCode.UNAVAILABLE
        url = f"{server.rest_url}/v1/models/tfwave"
        assert requests.post(f"{url}:predict", json=REST_TILE).status_code == 503
        assert requests.get(url).ok
        release.set()
        assert first.result().mean() == 1
        assert requests.post(f"{url}:predict", json=REST_TILE).ok


def test_queued_request_times_out(publish_fake_export, tmp_path, predict, blocked_predictions, monkeypatch):
    entered, release = blocked_predictions
    monkeypatch.setattr(limits, "MAX_REST_SECONDS", 0.2)
    with start_server(publish_fake_export(tmp_path, 1), workers=1) as server, ThreadPoolExecutor() as pool:
        pool.submit(predict, server.address, "tile", **TILE)
        assert entered.wait(30)
        assert requests.post(f"{server.rest_url}/v1/models/tfwave:predict", json=REST_TILE).status_code == 429
        release.set()


def test_close_finishes_running_requests(publish_fake_export, tmp_path, predict, blocked_predictions):
    entered, release = blocked_predictions
    with ThreadPoolExecutor() as pool, start_server(publish_fake_export(tmp_path, 1)) as server:
        result = pool.submit(predict, server.address, "tile", **TILE)
        assert entered.wait(30)
        threading.Timer(0.5, release.set).start()
    assert result.result().mean() == 1


def test_server_rejects_oversized_messages(publish_fake_export, tmp_path, predict, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_JSON_BYTES", 1000)
    with start_server(publish_fake_export(tmp_path, 1)) as server:
        with pytest.raises(grpc.RpcError) as caught:
            predict(server.address, "tile", **TILE | {"image": np.zeros(300, "float32")})
        assert caught.value.code() == StatusCode.RESOURCE_EXHAUSTED
        reply = requests.post(f"{server.rest_url}/v1/models/tfwave:predict", data=b" " * 2**22)
        assert (reply.status_code, reply.json()) == (
            429,
            {"error": "the body is above the limit of 1000 bytes"},
        )


@pytest.mark.parametrize(("option", "attribute"), [("port", "address"), ("rest_port", "rest_url")])
def test_server_reports_port_in_use(publish_fake_export, tmp_path, option, attribute):
    with start_server(publish_fake_export(tmp_path, 1)) as server:
        port = int(getattr(server, attribute).rpartition(":")[2])
        with pytest.raises(TfwaveError, match=f"cannot listen .* 127.0.0.1:{port}"):
            start_server(tmp_path, **{option: port})


def test_server_reports_invalid_base_path(publish_fake_export, tmp_path):
    with pytest.raises(InputError, match="not a directory that tfwave export wrote"):
        start_server(tmp_path / "missing")
    with pytest.raises(InputError, match="run tfwave export"):
        start_server(tmp_path)
    with pytest.raises(InputError, match="pass its parent"):
        start_server(publish_fake_export(tmp_path, 1) / "1")


@pytest.mark.parametrize(
    ("operation", "effect"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "written")),
        ("ReadFile", lambda path: tf.strings.length(tf.io.read_file(path))),
        (
            "SaveV2",
            lambda path: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1]
            ),
        ),
        ("EagerPyFunc", lambda path: tf.py_function(lambda: 1, [], tf.int32)),
    ],
)
@pytest.mark.slow
def test_server_rejects_graph_with_side_effects(publish_fake_export, tmp_path, operation, effect):
    def tile(image):
        def branch():
            result = effect(str(tmp_path / "marker"))
            return image + tf.cast(result, "float32") if tf.is_tensor(result) else image

        return tf.cond(tf.size(image) > 0, branch, lambda: image)

    with pytest.raises(InputError, match=f"would run {operation}"):
        start_server(publish_fake_export(tmp_path, 1, tile=tile))
    assert not list(tmp_path.glob("marker*"))
