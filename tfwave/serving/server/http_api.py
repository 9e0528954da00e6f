"""The HTTP application: its routes, its middleware and the thread that runs it."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tfwave.errors import TfwaveError
from tfwave.serving import limits
from tfwave.serving.errors import StatusError
from tfwave.serving.server import file_api, rest
from tfwave.serving.server.http_messages import create_error_response, create_json_response
from tfwave.serving.server.monitoring import Monitor, RequestRecord
from tfwave.serving.server.origin_policy import OriginPolicy
from tfwave.serving.server.service import Service
from tfwave.serving.tls import TlsConfig


def create_app(service: Service, monitor: Monitor, policy: OriginPolicy, max_pixels: int) -> ASGIApp:
    """Build the application.

    Args:
        service: Handles the predictions.
        monitor: Records every request.
        policy: Validates every request.
        max_pixels: The limit on a file posted to `/denoise`.

    Returns:
        An ASGI application.
    """
    routes = [
        *rest.create_routes(service),
        *file_api.create_routes(service, max_pixels),
        Route("/health", partial(_handle_health, service)),
        Route("/metrics", partial(_handle_metrics, monitor)),
    ]
    app = Starlette(routes=routes, exception_handlers={StatusError: _handle_status_error})

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        record = RequestRecord("unmatched", "500")

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = str(message["status"])
                record.route = scope["route"].path if "route" in scope else record.route
            await send(message)

        with monitor.record_request("http", (scope["client"] or "-")[0], record):
            try:
                policy.validate_request(scope["path"], Headers(scope=scope))
            except StatusError as error:
                await create_error_response(error)(scope, receive, record_and_send)
            else:
                await app(scope, receive, record_and_send)

    return handle_request


async def _handle_status_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, StatusError)
    return create_error_response(error)


async def _handle_health(service: Service, request: Request) -> Response:
    versions = service.get_loaded_versions()
    return create_json_response({"status": "SERVING", "model": service.name, "versions": versions})


async def _handle_metrics(monitor: Monitor, request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(monitor.registry), media_type=media_type)


@contextmanager
def serve_http(app: ASGIApp, host: str, port: int, tls: TlsConfig | None) -> Iterator[str]:
    """Serve `app` from a background thread until the block exits, then finish the running requests.

    Args:
        app: The result of `create_app`.
        host: The address to listen on, in brackets if it is IPv6.
        port: 0 selects a free port.
        tls: Enables TLS.

    Yields:
        The base URL.

    Raises:
        TfwaveError: The address cannot be bound.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise TfwaveError(f"cannot listen for REST on {host}:{port}: {error.strerror}") from error
    with listener:
        # asyncio sets this only on sockets that it creates; without it each response waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        files = tls or TlsConfig()
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=limits.SHUTDOWN_GRACE_SECONDS,
            ssl_certfile=files.cert_file,
            ssl_keyfile=files.key_file,
            ssl_ca_certs=files.ca_file and str(files.ca_file),
            ssl_cert_reqs=ssl.CERT_REQUIRED if files.ca_file else ssl.CERT_NONE,
        )
        config.load()
        server = uvicorn.Server(config)
        url = f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
