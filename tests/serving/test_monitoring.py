"""Health checks, metrics and the request log."""

import logging

import grpc
import numpy as np
import pytest
import requests
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.polling import wait_until
from tfwave.serving import Server

TILE = {"image": np.zeros((1, 2, 2, 1), "float32"), "mean": np.zeros((1, 1), "float32")}


@pytest.fixture
def server(publish_fake_export, tmp_path):
    with Server(publish_fake_export(tmp_path, 7), port=0, rest_port=0) as server:
        yield server


def test_health_checks_report_serving(server):
    expected = {"status": "SERVING", "model": "tfwave", "versions": [7]}
    assert requests.get(f"{server.rest_url}/health").json() == expected
    with grpc.insecure_channel(server.address) as channel:
        for name in ("", "ModelService", "PredictionService"):
            response = HealthStub(channel).Check(HealthCheckRequest(service=name))
            assert response.status == HealthCheckResponse.SERVING


def test_requests_are_counted_and_logged_without_client_text(server, predict, caplog):
    caplog.set_level(logging.INFO, "tfwave.serving.requests")
    predict(server.address, "tile", **TILE)
    with pytest.raises(grpc.RpcError):
        predict(server.address, "tile", {"name": "private"}, **TILE)
    requests.post(f"{server.rest_url}/denoise?name=private.png", b"text")
    requests.get(f"{server.rest_url}/v1/models/private")
    requests.get(f"{server.rest_url}/private")
    for headers in ({"Origin": "http://private.test"}, {"Host": "private.test"}):
        requests.post(f"{server.rest_url}/denoise", b"text", headers=headers)
    expected = [
        ("grpc", "Predict", "NOT_FOUND"),
        ("grpc", "Predict", "OK"),
        ("http", "/denoise", "400"),
        ("http", "/v1/models/{name}", "404"),
        *[("http", "unmatched", "403")] * 2,
        ("http", "unmatched", "404"),
    ]
    wait_until(lambda: len(caplog.messages) >= len(expected))
    assert sorted(tuple(message.split()[1:4]) for message in caplog.messages) == expected
    text = requests.get(f"{server.rest_url}/metrics").text
    assert "private" not in text + caplog.text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    counts = {
        (sample.labels["protocol"], sample.labels["route"], sample.labels["status"]): sample.value
        for sample in samples
        if sample.name == "tfwave_requests_total"
    }
    assert counts == {key: expected.count(key) for key in expected}
    gauges = {sample.name: sample.value for sample in samples if not sample.labels}
    assert (gauges["tfwave_model_version"], gauges["tfwave_queue_length"]) == (7, 0)
