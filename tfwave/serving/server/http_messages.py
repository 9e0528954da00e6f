"""Reading HTTP request bodies under the server's limits, and writing JSON responses."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from grpc import StatusCode
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tfwave.serving import limits
from tfwave.serving.errors import StatusError

# As in TensorFlow Serving.
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}


class BodyTooLargeError(StatusError):
    """A request body exceeds `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"the body is above the limit of {max_bytes} bytes", StatusCode.RESOURCE_EXHAUSTED)


async def read_body(request: Request, write: Callable[[bytes], object], max_bytes: int) -> None:
    """Stream the body of a request.

    Args:
        request: The request.
        write: Called with each chunk.
        max_bytes: The limit on the body's size.

    Raises:
        BodyTooLargeError: The body exceeds `max_bytes`.
        StatusError: The client disconnected, or the body took longer than `MAX_REST_SECONDS`.
    """
    if "expect" in request.headers and int(request.headers.get("content-length", 0)) > max_bytes:
        raise BodyTooLargeError(max_bytes)
    size = 0
    try:
        async with asyncio.timeout(limits.MAX_REST_SECONDS):
            # An oversized body is read and discarded: most clients read no response until they have sent it.
            async for chunk in request.stream():
                size += len(chunk)
                if size <= max_bytes:
                    write(chunk)
    except ClientDisconnect as error:
        raise StatusError("the client disconnected", StatusCode.CANCELLED) from error
    except TimeoutError as error:
        raise StatusError("the body did not arrive in time", StatusCode.DEADLINE_EXCEEDED) from error
    if size > max_bytes:
        raise BodyTooLargeError(max_bytes)


def create_json_response(body: dict[str, Any], status: int = 200) -> Response:
    """Return `body` as JSON. Unlike Starlette's `JSONResponse`, allow NaN, as TensorFlow Serving does."""
    return Response(json.dumps(body, separators=(",", ":")), status, media_type="application/json")


def create_error_response(error: StatusError) -> Response:
    """Return `{"error": message}` with the HTTP status that corresponds to `error.code`."""
    return create_json_response({"error": str(error)}, _HTTP_STATUS.get(error.code, 500))
