"""The local server: gRPC and HTTP in front of one model."""

import logging
import math
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tfwave import hardware
from tfwave.errors import InputError, import_extra
from tfwave.export.signature_specs import MAX_MEGAPIXELS
from tfwave.presets import ModelSource
from tfwave.serving.server.model_servable import ModelServable
from tfwave.serving.server.servable import SavedModelServable
from tfwave.serving.server.service import Service
from tfwave.serving.server.versions import SingleVersion, VersionManager, VersionSource
from tfwave.serving.tls import OptionalPath, TlsConfig

logger = logging.getLogger(__name__)


class Server:
    """Serves one model from background threads until it is closed.

    Args:
        base_path: The directory of numbered versions that `tfwave export` wrote. Or a preset's name, a
            `.keras` file or a training run's directory, which is served as version 1.
        model_name: The name that requests must specify.
        host: The address to listen on.
        port: The gRPC port; 0 selects a free one.
        rest_port: The HTTP port; 0 selects a free one.
        precision: As in `tfwave.denoise`. An export always runs its own graph, in float32.
        versions: How many of an export's newest versions stay loaded.
        workers: How many requests run concurrently. By default one per four cores, and at least two.
        queue: How many requests may be running or waiting. More are rejected as UNAVAILABLE.
        max_megapixels: The pixel limit of one request. An export's signatures have their own.
        allowed_hosts: Host names, besides localhost and `host`, by which HTTP clients may reach the server.
        poll_seconds: The interval between checks for a new version.
        cert_file: The server's PEM certificate. It enables TLS on both ports.
        key_file: The private key of `cert_file`.
        ca_file: Accept only clients whose certificate this authority signed.

    Attributes:
        address: HOST:PORT of the gRPC API.
        rest_url: The base URL of the HTTP API.

    Raises:
        InputError: An argument is invalid, or the model cannot be loaded.
        MissingExtraError: The `serving` extra is not installed.
        TfwaveError: A port cannot be bound.
    """

    def __init__(
        self,
        base_path: str | Path,
        *,
        model_name: str = "tfwave",
        host: str = "127.0.0.1",
        port: int = 8500,
        rest_port: int = 8501,
        precision: str = "auto",
        versions: int = 1,
        workers: int | None = None,
        queue: int = 32,
        max_megapixels: float = MAX_MEGAPIXELS,
        allowed_hosts: Iterable[str] = (),
        poll_seconds: float = 1.0,
        cert_file: OptionalPath = None,
        key_file: OptionalPath = None,
        ca_file: OptionalPath = None,
    ) -> None:
        workers = max(hardware.get_cpu_count() // 4, 2) if workers is None else workers
        if min(versions, workers, queue) < 1:
            raise InputError(
                f"versions, workers and queue must be at least 1; got {versions}, {workers}, {queue}"
            )
        if not 0 < max_megapixels < math.inf:
            raise InputError(f"max_megapixels must be positive and finite; got {max_megapixels}")
        if not model_name or set(model_name) & set("/:"):
            raise InputError(f"model_name must not be empty or contain '/' or ':'; got {model_name!r}")
        for module in ("starlette", "uvicorn", "grpc_health", "prometheus_client"):
            import_extra(module, "serving", "tfwave serve")
        from tfwave.serving.server import grpc_api, http_api
        from tfwave.serving.server.monitoring import Monitor
        from tfwave.serving.server.origin_policy import OriginPolicy

        tls = TlsConfig(cert_file, key_file, ca_file) if cert_file or key_file or ca_file else None
        max_pixels = math.ceil(max_megapixels * 1e6)
        hardware.configure_tensorflow(exact_float32=precision == "float32")
        version_source = _load_versions(base_path, precision, versions, max_pixels)
        service = Service(model_name, version_source, workers, queue)
        monitor = Monitor(service)
        app = http_api.create_app(service, monitor, OriginPolicy(host, allowed_hosts), max_pixels)
        url_host = f"[{host}]" if ":" in host else host
        with ExitStack() as stack:
            self.address = stack.enter_context(grpc_api.serve_grpc(service, monitor, url_host, port, tls))
            self.rest_url = stack.enter_context(http_api.serve_http(app, url_host, rest_port, tls))
            if isinstance(version_source, VersionManager):
                stopped = threading.Event()
                poller = threading.Thread(
                    target=version_source.poll_versions, args=(poll_seconds, stopped), daemon=True
                )
                poller.start()
                stack.callback(poller.join)
                stack.callback(stopped.set)
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        """Stop listening, and finish the running requests."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _load_versions(
    base_path: str | Path, precision: str, version_count: int, max_pixels: int
) -> VersionSource:
    path = Path(base_path)
    if path.is_dir() and not (path / "model.keras").exists():
        if precision == "bfloat16":
            logger.warning("an export runs in float32; serve its preset or .keras file for bfloat16")
        return VersionManager(path, SavedModelServable, version_count)
    try:
        source = ModelSource.resolve(base_path)
    except InputError as error:
        raise InputError(f"{error}, and is not a directory that tfwave export wrote") from error
    return SingleVersion(ModelServable(source, precision, max_pixels))
