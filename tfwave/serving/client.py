"""The gRPC client: an engine whose networks run on TensorFlow Serving or `tfwave serve`."""

import json
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import grpc
import numpy as np
from grpc import StatusCode
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tfwave.errors import InputError, TfwaveError
from tfwave.serving.errors import RemoteError
from tfwave.serving.limits import MAX_MESSAGE_BYTES
from tfwave.serving.signature_engine import Inputs, SignatureEngine, read_network_specs
from tfwave.serving.tensors import read_tensor, write_request_tensor
from tfwave.serving.tls import OptionalPath, TlsConfig
from tfwave.tiling import NetworkSpec

_BACKOFF = {"maxAttempts": 5, "initialBackoff": "0.25s", "maxBackoff": "8s", "backoffMultiplier": 3}
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": "tensorflow.serving.PredictionService", "method": "Predict"}],
            # A server that is shutting down cancels queued calls. One that has no free thread, or whose
            # queue timed out, returns RESOURCE_EXHAUSTED.
            "retryPolicy": _BACKOFF
            | {"retryableStatusCodes": ["UNAVAILABLE", "CANCELLED", "RESOURCE_EXHAUSTED"]},
        },
        {
            # GetModelMetadata is the first call, for which an absent server is an immediate error.
            "name": [{"service": "tensorflow.serving.PredictionService"}],
            "retryPolicy": _BACKOFF | {"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]},
        },
    ],
}
_CHANNEL_OPTIONS = {
    "grpc.service_config": json.dumps(_SERVICE_CONFIG),
    "grpc.service_config_disable_resolution": 1,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    # gRPC does not retry a request above this size, which is 256 KiB by default.
    "grpc.per_rpc_retry_buffer_size": MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 2000,
    # Otherwise a new engine inherits another's failed connection, and its backoff.
    "grpc.use_local_subchannel_pool": 1,
}

logger = logging.getLogger(__name__)


class RemoteEngine(SignatureEngine):
    """Runs tiles on a server that holds a tfwave export: `Denoiser(RemoteEngine("127.0.0.1:8500"))`.

    Args:
        address: HOST:PORT of the server's gRPC API.
        model_name: The model's name there.
        version: A number or a label. By default, the newest at the start, for as long as it is served.
        timeout: Seconds allowed for each request, retries and the wait for a restarting server included.
        tls: Use TLS, trusting gRPC's default certificate authorities. Any of the three files implies it.
        ca_file: Trust this authority instead.
        cert_file: The client's PEM certificate, for mutual TLS.
        key_file: The private key of `cert_file`.
        workers: Requests in flight.

    Attributes:
        version: The number of the version in use.

    Raises:
        InputError: An argument or a TLS file is invalid.
        RemoteError: The server is unavailable, or does not serve that model or version.
        TfwaveError: The model is not a tfwave export.
    """

    def __init__(
        self,
        address: str,
        *,
        model_name: str = "tfwave",
        version: int | str | None = None,
        timeout: float = 60.0,
        tls: bool = False,
        ca_file: OptionalPath = None,
        cert_file: OptionalPath = None,
        key_file: OptionalPath = None,
        workers: int = 4,
    ) -> None:
        parts = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
        if parts is None or not 0 < int(parts[1]) < 65536:
            raise InputError(f"a server's address is HOST:PORT, such as 127.0.0.1:8500, not {address!r}")
        if not 0 < timeout < 1e9 or workers < 1:
            raise InputError(f"timeout and workers must be positive and finite, not {timeout} and {workers}")
        self.address = address
        self.model_name = model_name
        self.timeout = timeout
        self.workers = workers
        self._requested_spec = _create_model_spec(model_name, version)
        target, options = f"dns:///{address}", list(_CHANNEL_OPTIONS.items())
        if tls or ca_file or cert_file or key_file:
            self._channel = grpc.secure_channel(
                target, TlsConfig(cert_file, key_file, ca_file).create_channel_credentials(), options
            )
        else:
            self._channel = grpc.insecure_channel(target, options)
        self._stub = PredictionServiceStub(self._channel)
        try:
            self.version, self._specs = self._fetch_specs(wait_for_ready=False)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _call_signature(self, signature: str, inputs: Inputs) -> np.ndarray:
        version = self.version
        try:
            return self._predict(version, signature, inputs)
        except RemoteError as error:
            if error.code != StatusCode.NOT_FOUND or self._requested_spec.HasField("version"):
                raise
            return self._predict(self._switch_version(version), signature, inputs)

    def _switch_version(self, unloaded_version: int) -> int:
        """Move to the version that replaced `unloaded_version`, if it accepts the tiles already planned."""
        version, specs = self._fetch_specs(wait_for_ready=True)
        if specs != self._specs:
            raise TfwaveError(
                f"{self.address} replaced version {unloaded_version} of '{self.model_name}' with version "
                f"{version}, which is another kind of network: run again to use it"
            )
        if version != self.version:
            self.version = version
            logger.warning(
                "%s unloaded version %d; using version %d", self.address, unloaded_version, version
            )
        return version

    def _fetch_specs(self, wait_for_ready: bool) -> tuple[int, dict[int, NetworkSpec]]:
        request = GetModelMetadataRequest(model_spec=self._requested_spec, metadata_field=["signature_def"])
        response = self._call_rpc(self._stub.GetModelMetadata, request, wait_for_ready)
        signatures = SignatureDefMap()
        response.metadata["signature_def"].Unpack(signatures)
        version, description = response.model_spec.version.value, f"'{self.model_name}' on {self.address}"
        return version, read_network_specs(
            signatures.signature_def, partial(self._predict, version), description
        )

    def _predict(self, version: int, signature: str, inputs: Inputs) -> np.ndarray:
        request = PredictRequest(model_spec=_create_model_spec(self.model_name, version))
        request.model_spec.signature_name = signature
        for name, array in inputs.items():
            write_request_tensor(request.inputs[name], array)
        (output,) = self._call_rpc(self._stub.Predict, request, wait_for_ready=True).outputs.values()
        return read_tensor(output)

    def _call_rpc(self, method: Callable[..., Any], request: Any, wait_for_ready: bool) -> Any:
        try:
            return method(request, timeout=self.timeout, wait_for_ready=wait_for_ready)
        except grpc.RpcError as error:
            advice = {
                StatusCode.UNAVAILABLE: "is unavailable; check that it runs, the gRPC port, and TLS",
                StatusCode.DEADLINE_EXCEEDED: f"did not respond within {self.timeout:g} s",
                StatusCode.NOT_FOUND: f"does not serve '{self.model_name}', or not that version of it",
                StatusCode.RESOURCE_EXHAUSTED: "is overloaded, or the request exceeds its size limit",
                StatusCode.UNIMPLEMENTED: "does not implement TensorFlow Serving's API",
            }.get(error.code(), "failed the request")
            details = "".join(c if c.isprintable() else " " for c in error.details() or "")
            message = f"the server at {self.address} {advice} ({error.code().name}: {details})"
            raise RemoteError(message, error.code()) from None


def _create_model_spec(name: str, version: int | str | None) -> ModelSpec:
    if version is None:
        return ModelSpec(name=name)
    if isinstance(version, str) and not (version.isascii() and version.isdigit()):
        return ModelSpec(name=name, version_label=version)
    if not 0 <= int(version) < 2**63:
        raise InputError(f"a version is a label or a number from 0, not {version}")
    return ModelSpec(name=name, version={"value": int(version)})
