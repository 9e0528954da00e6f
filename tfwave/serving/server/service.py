"""TensorFlow Serving's three calls, independent of the transport."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from grpc import StatusCode
from tensorflow_serving.apis.get_model_metadata_pb2 import (
    GetModelMetadataRequest,
    GetModelMetadataResponse,
    SignatureDefMap,
)
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, GetModelStatusResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

from tfwave.serving.errors import StatusError
from tfwave.serving.server.servable import DEFAULT_SIGNATURE, Servable
from tfwave.serving.server.versions import VersionSource
from tfwave.serving.tensors import write_response_tensor


class Service:
    """Handles the requests for one model.

    Args:
        name: The model name that requests must specify.
        versions: The model's versions.
        worker_count: How many predictions run concurrently.
        queue_size: How many predictions may be running or waiting.
    """

    def __init__(self, name: str, versions: VersionSource, worker_count: int, queue_size: int) -> None:
        self.name = name
        self._versions = versions
        self.queue_size = queue_size
        self._queue_length = 0
        self._queue_lock = threading.Lock()
        self._workers = threading.BoundedSemaphore(worker_count)

    @contextmanager
    def acquire_queue_slot(self) -> Iterator[None]:
        """Hold a slot in the queue that gRPC and REST requests share.

        Raises:
            StatusError: UNAVAILABLE if the queue is full.
        """
        with self._queue_lock:
            if self._queue_length == self.queue_size:
                raise StatusError(f"the queue of {self.queue_size} requests is full", StatusCode.UNAVAILABLE)
            self._queue_length += 1
        try:
            yield
        finally:
            with self._queue_lock:
                self._queue_length -= 1

    @contextmanager
    def acquire_worker(self, timeout: float) -> Iterator[None]:
        """Wait for a free worker, and hold it.

        Args:
            timeout: Seconds to wait.

        Raises:
            StatusError: RESOURCE_EXHAUSTED after `timeout`, as from TensorFlow Serving's batcher.
        """
        if timeout <= 0 or not self._workers.acquire(timeout=timeout):
            raise StatusError("the request timed out in the queue", StatusCode.RESOURCE_EXHAUSTED)
        try:
            yield
        finally:
            self._workers.release()

    def get_queue_length(self) -> int:
        """Return how many requests are running or waiting."""
        return self._queue_length

    def get_loaded_versions(self) -> list[int]:
        """Return the loaded version numbers, in ascending order."""
        return sorted(self._versions.loaded)

    def get_servable(self, spec: ModelSpec) -> Servable:
        """Look up a loaded version.

        Args:
            spec: The model name and, optionally, a version number.

        Returns:
            That version, or the newest.

        Raises:
            StatusError: `spec` has no name, has a label, or matches no loaded version.
        """
        if not spec.name:
            raise StatusError("ModelSpec has no name specified.")
        if spec.HasField("version_label"):
            raise StatusError(f"Unrecognized servable version label: {spec.version_label}")
        loaded = self._versions.loaded if spec.name == self.name else {}
        has_version = spec.HasField("version")
        version = spec.version.value if has_version else max(loaded, default=-1)
        if version not in loaded:
            requested = f"Specific({spec.name}, {version})" if has_version else f"Latest({spec.name})"
            raise StatusError(f"Servable not found for request: {requested}", StatusCode.NOT_FOUND)
        return loaded[version]

    def predict(self, request: PredictRequest, timeout: float) -> PredictResponse:
        """Run a prediction when a worker is free.

        Args:
            request: The model, the signature and its inputs.
            timeout: Seconds allowed for waiting and running together.

        Returns:
            The signature's outputs.

        Raises:
            StatusError: The request is invalid, fails or times out.
        """
        deadline = time.monotonic() + timeout
        servable = self.get_servable(request.model_spec)
        with self.acquire_worker(timeout):
            outputs = servable.predict(request, deadline - time.monotonic())
        response = PredictResponse(model_spec=self._create_model_spec(servable))
        response.model_spec.signature_name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        for name, array in outputs.items():
            write_response_tensor(response.outputs[name], array)
        return response

    def get_metadata(self, request: GetModelMetadataRequest) -> GetModelMetadataResponse:
        """Handle `GetModelMetadata`.

        Args:
            request: The model, and the field "signature_def".

        Returns:
            The signatures of the requested version.

        Raises:
            StatusError: The request names another field, or no loaded version.
        """
        if set(request.metadata_field) != {"signature_def"}:
            raise StatusError("GetModelMetadataRequest.metadata_field must be ['signature_def']")
        servable = self.get_servable(request.model_spec)
        response = GetModelMetadataResponse(model_spec=self._create_model_spec(servable))
        response.metadata["signature_def"].Pack(SignatureDefMap(signature_def=servable.signatures))
        return response

    def get_status(self, request: GetModelStatusRequest) -> GetModelStatusResponse:
        """Handle `GetModelStatus`.

        Args:
            request: The model and, optionally, a version number.

        Returns:
            The status of that version, or of all.

        Raises:
            StatusError: The request matches no known version.
        """
        if not request.HasField("model_spec"):
            raise StatusError("Missing ModelSpec")
        spec = request.model_spec
        statuses = self._versions.get_statuses() if spec.name == self.name else []
        requested = "any versions"
        if spec.HasField("version"):
            statuses = [status for status in statuses if status.version == spec.version.value]
            requested = f"version {spec.version.value}"
        if not statuses:
            raise StatusError(f"Could not find {requested} of model {spec.name}", StatusCode.NOT_FOUND)
        return GetModelStatusResponse(model_version_status=statuses)

    def _create_model_spec(self, servable: Servable) -> ModelSpec:
        return ModelSpec(name=self.name, version={"value": servable.version})
