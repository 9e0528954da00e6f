"""The request log and the Prometheus metrics."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tfwave.serving.server.service import Service

DURATION_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# Probes and scrapes arrive every few seconds, so they are logged only at the DEBUG level.
_POLLED_ROUTES = ("/health", "/metrics")

logger = logging.getLogger("tfwave.serving.requests")


@dataclass
class RequestRecord:
    """What is recorded about one request.

    Attributes:
        route: A gRPC method or a route pattern. It never holds the caller's text, which could name a file.
        status: The gRPC status name or the HTTP status code.
    """

    route: str
    status: str


class Monitor:
    """Logs and counts the requests of one server.

    Args:
        service: The source of the queue length and the model version.

    Attributes:
        registry: The metrics.
    """

    def __init__(self, service: Service) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["protocol", "route"]
        self._requests = Counter(
            "tfwave_requests", "Finished requests.", [*labels, "status"], registry=registry
        )
        self._durations = Histogram(
            "tfwave_request_duration_seconds",
            "Request latency, including the time in the queue.",
            labels,
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        queue_length = Gauge("tfwave_queue_length", "Requests running or waiting.", registry=registry)
        queue_length.set_function(service.get_queue_length)
        version = Gauge("tfwave_model_version", "The newest loaded version.", registry=registry)
        version.set_function(lambda: max(service.get_loaded_versions()))

    @contextmanager
    def record_request(self, protocol: str, peer: str, record: RequestRecord) -> Iterator[None]:
        """Time a request, then log and count it.

        Args:
            protocol: "grpc" or "http".
            peer: The client's address.
            record: Read when the block exits, so the block can update it.
        """
        start = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - start
            self._requests.labels(protocol, record.route, record.status).inc()
            self._durations.labels(protocol, record.route).observe(seconds)
            level = logging.DEBUG if record.route in _POLLED_ROUTES else logging.INFO
            logger.log(level, "%s %s %s %s %.3fs", peer, protocol, record.route, record.status, seconds)
