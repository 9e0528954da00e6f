"""The client against servers that the tests break, replace and secure."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tensorflow as tf
import trustme
from grpc import StatusCode

import tfwave
from tests.serving.polling import wait_for_version
from tfwave.errors import InputError, TfwaveError
from tfwave.serving import RemoteEngine, RemoteError, Server, ServerProcess
from tfwave.serving.errors import StatusError
from tfwave.serving.server.servable import Servable
from tfwave.serving.server.service import Service

pytestmark = pytest.mark.slow

# Larger than the requests that gRPC retries by default.
TILES, MEAN = np.zeros((1, 256, 256, 3), "float32"), np.zeros((1, 3), "float32")


@pytest.fixture
def server(publish_fake_export, tmp_path):
    with Server(publish_fake_export(tmp_path, 1), port=0, rest_port=0, poll_seconds=0.02) as server:
        yield server


@pytest.fixture
def engine(server):
    with RemoteEngine(server.address) as engine:
        yield engine


def get_served_version(engine):
    return engine.run(TILES, MEAN).mean()


def test_run_survives_server_restart(publish_fake_export, tmp_path):
    with ServerProcess(publish_fake_export(tmp_path, 1)) as first, RemoteEngine(first.address) as engine:
        answered, restarted = threading.Barrier(5), threading.Event()

        def send_requests():
            results = {get_served_version(engine)}
            answered.wait(30)
            for _ in range(10_000):
                if restarted.is_set():
                    break
                results.add(get_served_version(engine))
            return results | {get_served_version(engine)}

        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(send_requests) for _ in range(4)]
            answered.wait(30)
            time.sleep(0.1)
            first.kill()
            time.sleep(1)
            with Server(tmp_path, port=int(first.address.rpartition(":")[2]), rest_port=0):
                restarted.set()
                assert [client.result() for client in clients] == [{1}] * 4


def test_run_retries_large_request(engine, monkeypatch):
    codes = StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED
    original, errors = Servable.predict, [StatusError("busy", code) for code in codes]

    def fail_then_predict(*arguments):
        if errors:
            raise errors.pop()
        return original(*arguments)

    monkeypatch.setattr(Servable, "predict", fail_then_predict)
    assert get_served_version(engine) == 1
    assert not errors


def test_run_times_out_without_server(server, engine):
    server.close()
    engine.timeout = 0.3
    with pytest.raises(RemoteError, match=r"did not respond within 0\.3 s"):
        get_served_version(engine)


def test_remote_engine_fails_immediately_on_closed_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        with pytest.raises(RemoteError, match="is unavailable; check that it runs"):
            RemoteEngine(f"127.0.0.1:{listener.getsockname()[1]}")


def test_denoiser_sends_concurrent_requests(engine, monkeypatch):
    original, together = Service.predict, threading.Event()
    arrivals = []

    def wait_for_concurrent_requests(*arguments):
        arrivals.append(None)
        if len(arrivals) == engine.workers:
            together.set()
        assert together.wait(10)
        return original(*arguments)

    monkeypatch.setattr(Service, "predict", wait_for_concurrent_requests)
    tfwave.Denoiser(engine)(np.random.default_rng(0).random((512, 512), "float32"))
    assert engine.workers > 1
    assert together.is_set()


def test_remote_engine_keeps_served_version(publish_fake_export, tmp_path):
    with Server(
        publish_fake_export(tmp_path, 1), port=0, rest_port=0, versions=2, poll_seconds=0.02
    ) as server:
        with RemoteEngine(server.address) as engine:
            publish_fake_export(tmp_path, 2)
            wait_for_version(server, 2)
            assert get_served_version(engine) == 1
        for version, expected in ((None, 2), (1, 1), ("2", 2)):
            with RemoteEngine(server.address, version=version) as engine:
                assert get_served_version(engine) == engine.version == expected


def test_remote_engine_switches_version_unless_pinned(server, engine, publish_fake_export, tmp_path, caplog):
    with RemoteEngine(server.address, version=1) as pinned:
        publish_fake_export(tmp_path, 2)
        wait_for_version(server, 2)
        assert get_served_version(engine) == 2
        assert "using version 2" in caplog.text
        with pytest.raises(RemoteError, match="not that version"):
            get_served_version(pinned)


def test_denoiser_never_mixes_versions(publish_fake_export, tmp_path):
    image = np.random.default_rng(0).random((64, 256), "float32")
    base_path = publish_fake_export(tmp_path, 1, tile=lambda tiles: tiles / 2)
    with (
        Server(base_path, port=0, rest_port=0, poll_seconds=0.02) as server,
        RemoteEngine(server.address, workers=1) as engine,
    ):
        real_run = engine.run

        def run_and_upgrade(*inputs):
            result, engine.run = real_run(*inputs), real_run
            publish_fake_export(tmp_path, 2, tile=tf.identity)
            wait_for_version(server, 2)
            return result

        engine.run = run_and_upgrade
        np.testing.assert_array_equal(tfwave.Denoiser(engine, tile=64)(image), image)
        assert engine.version == 2


def test_run_rejects_replacement_with_other_spec(server, engine, publish_fake_export, tmp_path):
    publish_fake_export(tmp_path, 2, halo=64)
    wait_for_version(server, 2)
    with pytest.raises(TfwaveError, match="another kind of network"):
        get_served_version(engine)


def test_run_rejects_wrong_output_shape(publish_fake_export, tmp_path):
    with (
        Server(
            publish_fake_export(tmp_path, 1, tile=lambda image: image[:, :1]), port=0, rest_port=0
        ) as server,
        RemoteEngine(server.address) as engine,
        pytest.raises(TfwaveError, match="answered tiles of shape"),
    ):
        get_served_version(engine)


def test_remote_engine_rejects_foreign_model(tmp_path):
    double = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(tf.Module(), tmp_path / "1", double)
    with (
        Server(tmp_path, port=0, rest_port=0) as server,
        pytest.raises(TfwaveError, match="not made by tfwave export"),
    ):
        RemoteEngine(server.address)


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    files = {name: tmp_path / f"{name}.pem" for name in ("ca_file", "cert_file", "key_file")}
    authority.cert_pem.write_to_path(files["ca_file"])
    certificate.cert_chain_pems[0].write_to_path(files["cert_file"])
    certificate.private_key_pem.write_to_path(files["key_file"])
    return files


def test_tls_verifies_server(publish_fake_export, tmp_path, tls):
    ca_file = tls.pop("ca_file")
    with Server(publish_fake_export(tmp_path, 1), port=0, rest_port=0, **tls) as server:
        with RemoteEngine(server.address, ca_file=ca_file) as engine:
            assert get_served_version(engine) == 1
        assert requests.get(f"{server.rest_url}/v1/models/tfwave", verify=ca_file).ok
        for options in ({}, {"tls": True}):
            with pytest.raises(RemoteError, match="and TLS"):
                RemoteEngine(server.address, **options)


def test_mutual_tls_verifies_client_on_both_ports(publish_fake_export, tmp_path, tls):
    with Server(publish_fake_export(tmp_path, 1), port=0, rest_port=0, **tls) as server:
        with RemoteEngine(server.address, **tls) as engine:
            assert get_served_version(engine) == 1
        with pytest.raises(RemoteError):
            RemoteEngine(server.address, ca_file=tls["ca_file"])
        url = f"{server.rest_url}/v1/models/tfwave"
        assert requests.get(url, verify=tls["ca_file"], cert=(tls["cert_file"], tls["key_file"])).ok
        with pytest.raises(requests.ConnectionError):
            requests.get(url, verify=tls["ca_file"])


def test_tls_config_reports_invalid_files(server, tls):
    with pytest.raises(InputError, match=r"key_file\.pem is not a PEM certificate"):
        RemoteEngine(server.address, ca_file=tls["key_file"])
    with pytest.raises(InputError, match="given together"):
        RemoteEngine(server.address, cert_file=tls["cert_file"])
    with pytest.raises(InputError, match="its unencrypted key"):
        RemoteEngine(server.address, cert_file=tls["ca_file"], key_file=tls["key_file"])


def test_denoiser_tiles_fifty_megapixels(publish_fake_export, tmp_path):
    """The fake export returns its tiles unchanged, so a misplaced or lost pixel fails the test."""
    image = np.random.default_rng(0).integers(0, 256, (6001, 8401), "uint8")
    with (
        Server(publish_fake_export(tmp_path, 1, tile=tf.identity), port=0, rest_port=0) as server,
        RemoteEngine(server.address) as engine,
    ):
        assert np.array_equal(tfwave.Denoiser(engine, tile=1024)(image), image)
