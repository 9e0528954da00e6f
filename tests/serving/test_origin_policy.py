import pytest
from starlette.datastructures import Headers

from tfwave.serving.errors import StatusError
from tfwave.serving.server.origin_policy import OriginPolicy

PREDICT = "/v1/models/tfwave:predict"


@pytest.mark.parametrize(
    ("bound_host", "path", "headers"),
    [
        ("127.0.0.1", "/denoise", {"host": "127.0.0.1:8501"}),
        ("127.0.0.1", "/denoise", {"host": "LocalHost:9000", "origin": "http://localhost:9000"}),
        ("::1", "/", {"host": "[::1]:8501"}),
        ("127.0.0.1", "/denoise", {"host": "proxy.test", "origin": "https://proxy.test"}),
        ("127.0.0.1", "/denoise", {"host": "127.0.0.1:8501", "origin": "https://proxy.test"}),
        ("0.0.0.0", "/denoise", {"host": "192.0.2.1:8501"}),
        ("0.0.0.0", PREDICT, {"host": "service.test:8501"}),
    ],
)
def test_validate_request_accepts_own_site(bound_host, path, headers):
    policy = OriginPolicy(bound_host, ["Proxy.test"])
    policy.validate_request(path, Headers(headers))
    with pytest.raises(StatusError, match="origin"):
        policy.validate_request(path, Headers(headers | {"origin": "http://other.test"}))


@pytest.mark.parametrize(
    ("bound_host", "path", "headers"),
    [
        ("127.0.0.1", "/", {}),
        ("127.0.0.1", "/", {"host": "[invalid"}),
        ("127.0.0.1", "/", {"host": "192.0.2.1"}),
        ("127.0.0.1", "/", {"host": "localhost.other.test"}),
        ("127.0.0.1", PREDICT, {"host": "other.test:8501", "origin": "http://other.test:8501"}),
        ("0.0.0.0", "/denoise", {"host": "other.test:8501", "origin": "http://other.test:8501"}),
        ("127.0.0.1", "/denoise", {"host": "localhost:8501", "origin": "http://localhost:3000"}),
        ("127.0.0.1", "/denoise", {"host": "localhost:8501", "origin": "null"}),
    ],
)
def test_validate_request_rejects_other_site(bound_host, path, headers):
    with pytest.raises(StatusError):
        OriginPolicy(bound_host, ["proxy.test"]).validate_request(path, Headers(headers))
