"""TensorFlow Serving's REST routes, on Starlette."""

import json
import re
import time
from functools import partial

from google.protobuf.json_format import MessageToDict
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tfwave.serving import limits
from tfwave.serving.errors import StatusError
from tfwave.serving.server.http_messages import create_json_response, read_body
from tfwave.serving.server.rest_format import read_inputs, write_outputs
from tfwave.serving.server.servable import DEFAULT_SIGNATURE
from tfwave.serving.server.service import Service
from tfwave.serving.tensors import get_numpy_dtype, read_tensor, write_request_tensor

_to_dict = partial(MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def create_routes(service: Service) -> list[Route]:
    """Return the routes under `/v1/`, which `service` answers."""
    routes = []
    for version_path in ("", "/versions/{version}", "/labels/{label}"):
        model_path = "/v1/models/{name}" + version_path
        routes.append(Route(f"{model_path}:predict", partial(_handle_predict, service), methods=["POST"]))
        routes.append(Route(f"{model_path}/metadata", partial(_handle_metadata, service)))
        routes.append(Route(model_path, partial(_handle_status, service)))
    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    return [*routes, Route("/v1/{rest:path}", _handle_malformed, methods=methods)]


async def _handle_status(service: Service, request: Request) -> Response:
    return create_json_response(
        _to_dict(service.get_status(GetModelStatusRequest(model_spec=_parse_model_spec(request))))
    )


async def _handle_metadata(service: Service, request: Request) -> Response:
    response = service.get_metadata(
        GetModelMetadataRequest(model_spec=_parse_model_spec(request), metadata_field=["signature_def"])
    )
    signatures = SignatureDefMap()
    response.metadata["signature_def"].Unpack(signatures)
    return create_json_response(
        {"model_spec": _to_dict(response.model_spec), "metadata": {"signature_def": _to_dict(signatures)}}
    )


async def _handle_predict(service: Service, request: Request) -> Response:
    spec = _parse_model_spec(request)
    deadline = time.monotonic() + limits.MAX_REST_SECONDS
    with service.acquire_queue_slot():
        text = bytearray()
        await read_body(request, text.extend, limits.MAX_JSON_BYTES)
        return await run_in_threadpool(_run_prediction, service, spec, text, deadline)


async def _handle_malformed(request: Request) -> Response:
    raise _create_malformed_error(request)


def _create_malformed_error(request: Request) -> StatusError:
    return StatusError(f"Malformed request: {request.method} {request.scope['path']}")


def _parse_model_spec(request: Request) -> ModelSpec:
    path = request.path_params
    if ":" in path["name"] or not re.fullmatch("[0-9]{1,18}", path.get("version", "0")):
        raise _create_malformed_error(request)
    version = {"value": int(path["version"])} if "version" in path else None
    return ModelSpec(name=path["name"], version=version, version_label=path.get("label"))


def _run_prediction(service: Service, spec: ModelSpec, text: bytearray, deadline: float) -> Response:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StatusError(f"JSON Parse error: {error}") from error
    if not isinstance(body, dict) or not isinstance(body.get("signature_name", ""), str):
        raise StatusError("the body must be an object, and its 'signature_name' a string")
    name = body.get("signature_name") or DEFAULT_SIGNATURE
    signatures = service.get_servable(spec).signatures
    if name not in signatures:
        raise StatusError(f'Serving signature name: "{name}" not found in signature def')
    request = PredictRequest(model_spec=spec)
    request.model_spec.signature_name = name
    types = {alias: get_numpy_dtype(info.dtype) for alias, info in signatures[name].inputs.items()}
    for alias, array in read_inputs(body, types).items():
        write_request_tensor(request.inputs[alias], array)
    response = service.predict(request, deadline - time.monotonic())
    outputs = {alias: read_tensor(tensor) for alias, tensor in response.outputs.items()}
    return create_json_response(write_outputs(outputs, as_rows="instances" in body))
