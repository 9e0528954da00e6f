"""TensorFlow Serving's gRPC services and the standard health service."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from tfwave.errors import TfwaveError
from tfwave.serving import limits
from tfwave.serving.errors import StatusError
from tfwave.serving.server.monitoring import Monitor, RequestRecord
from tfwave.serving.server.service import Service
from tfwave.serving.tls import TlsConfig


@contextmanager
def serve_grpc(
    service: Service, monitor: Monitor, host: str, port: int, tls: TlsConfig | None
) -> Iterator[str]:
    """Serve gRPC from background threads until the block exits, then finish the running requests.

    Args:
        service: Handles the requests.
        monitor: Records them.
        host: The address to listen on, in brackets if it is IPv6.
        port: 0 selects a free port.
        tls: Enables TLS.

    Yields:
        HOST:PORT.

    Raises:
        TfwaveError: The address cannot be bound.
    """
    # Threads beyond the queue's size answer status calls, and reject predictions, while it is full.
    thread_count = 2 * service.queue_size + 32
    options = {
        "grpc.max_receive_message_length": limits.MAX_MESSAGE_BYTES,
        # Otherwise a second server on the port would silently receive half of the calls.
        "grpc.so_reuseport": 0,
    }
    with ThreadPoolExecutor(thread_count, "tfwave-grpc") as pool:
        server = grpc.server(pool, options=list(options.items()), maximum_concurrent_rpcs=thread_count)
        servicer, health_servicer = _Servicer(service, monitor), health.HealthServicer()
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        for name in ("", "ModelService", "PredictionService"):  # The names that TensorFlow Serving registers.
            health_servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
        address = f"{host}:{port}"
        try:
            if tls:
                port = server.add_secure_port(address, tls.create_server_credentials())
            else:
                port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise TfwaveError(f"cannot listen for gRPC on {address}: is the port in use?") from error
        server.start()
        try:
            yield f"{host}:{port}"
        finally:
            health_servicer.enter_graceful_shutdown()
            server.stop(limits.SHUTDOWN_GRACE_SECONDS).wait()


class _Servicer(
    prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    """The official interfaces. Methods that are not overridden return UNIMPLEMENTED."""

    def __init__(self, service: Service, monitor: Monitor) -> None:
        self._service = service
        self._monitor = monitor

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:  # noqa: N802
        with self._handle_call("Predict", context), self._service.acquire_queue_slot():
            return self._service.predict(request, min(context.time_remaining(), limits.MAX_GRPC_SECONDS))

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:  # noqa: N802
        with self._handle_call("GetModelMetadata", context):
            return self._service.get_metadata(request)

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:  # noqa: N802
        with self._handle_call("GetModelStatus", context):
            return self._service.get_status(request)

    @contextmanager
    def _handle_call(self, method: str, context: grpc.ServicerContext) -> Iterator[None]:
        record = RequestRecord(method, "UNKNOWN")
        with self._monitor.record_request("grpc", context.peer(), record):
            try:
                yield
                record.status = "OK"
            except StatusError as error:
                record.status = error.code.name
                context.abort(error.code, str(error))
