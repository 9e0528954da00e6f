"""Waiting for a server's background threads."""

import time

import requests


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def get_states(server):
    statuses = requests.get(f"{server.rest_url}/v1/models/tfwave").json()["model_version_status"]
    return {int(status["version"]): status["state"] for status in statuses}


def wait_for_version(server, version):
    wait_until(lambda: get_states(server).get(version) == "AVAILABLE")
