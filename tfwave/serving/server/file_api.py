"""`POST /denoise`, which takes an image file and returns one, and the page at `/` that calls it."""

import asyncio
import mimetypes
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import pydantic
from grpc import StatusCode
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from tensorflow_serving.apis.model_pb2 import ModelSpec

from tfwave import batch
from tfwave.errors import InputError, TfwaveError
from tfwave.images.formats import detect_format
from tfwave.images.reader import FileError
from tfwave.inference import Denoiser
from tfwave.reports.page import render_page
from tfwave.serving import limits
from tfwave.serving.errors import StatusError
from tfwave.serving.server.http_messages import BodyTooLargeError, create_json_response, read_body
from tfwave.serving.server.service import Service
from tfwave.serving.server.uploads import detect_suffix, sanitize_name

# Proxies and clients limit a response's headers to a few KiB.
MAX_NOTES_CHARACTERS = 2000

_TEMPLATE_PACKAGE = "tfwave.serving.server"
_DEFAULT_NAME = "image"
_DENOISER_FIELDS = {"strength", "noise_scale", "chroma_strength", "neighbors", "mosaic"}
_FILE_OPTION_FIELDS = {"axes", "dtype", "quality"}
_COMMON_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class DenoiseQuery(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    """The query parameters. Those not listed here are the options of `tfwave denoise` with the same name.

    Attributes:
        name: The file's name. Camera raw formats are identified by its extension.
        preview: Respond with the page's multipart form: the file, and the HTML of a comparison slider.
    """

    name: Annotated[str, pydantic.AfterValidator(sanitize_name)] | None = None
    preview: bool = False
    strength: float | None = None
    noise_scale: float | None = None
    chroma_strength: float | None = None
    axes: Annotated[str, pydantic.StringConstraints(to_upper=True)] | None = None
    neighbors: str | None = None
    mosaic: str | None = None
    extension: list[str] = []
    format: str | None = None
    dtype: Literal["auto", "same", "float32", "uint16"] | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


def create_routes(service: Service, max_pixels: int) -> list[Route]:
    """Build the routes.

    Args:
        service: Provides the queue and the model.
        max_pixels: The limit on the pixels in all frames of a file.

    Returns:
        The routes of `/` and `/denoise`.
    """
    return [
        Route("/", partial(_handle_page, max_pixels)),
        Route("/denoise", partial(_handle_denoise, service, max_pixels), methods=["POST"]),
    ]


async def _handle_page(max_pixels: int, request: Request) -> Response:
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    page = render_page(
        _TEMPLATE_PACKAGE, "index.html", nonce=nonce, max_pixels=max_pixels, max_bytes=limits.MAX_FILE_BYTES
    )
    return HTMLResponse(page, headers=_COMMON_HEADERS | {"Content-Security-Policy": policy})


async def _handle_denoise(service: Service, max_pixels: int, request: Request) -> Response:
    query = _parse_query(request)
    deadline = time.monotonic() + limits.MAX_REST_SECONDS
    disconnected = threading.Event()

    def raise_if_cancelled(fraction: float) -> None:
        if disconnected.is_set():
            raise StatusError("the client disconnected", StatusCode.CANCELLED)
        if time.monotonic() > deadline:
            message = f"the request took longer than {limits.MAX_REST_SECONDS:g} s"
            raise StatusError(message, StatusCode.DEADLINE_EXCEEDED)

    with service.acquire_queue_slot(), tempfile.TemporaryDirectory(prefix="tfwave-upload-") as directory:
        input_path = Path(directory, query.name or _DEFAULT_NAME)
        try:
            with input_path.open("wb") as file:
                await read_body(request, file.write, limits.MAX_FILE_BYTES)
        except BodyTooLargeError as error:
            return create_json_response({"error": str(error)}, 413)
        # After the body, the only message that can arrive is http.disconnect.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: disconnected.set())
        try:
            return await run_in_threadpool(
                _denoise_upload, service, input_path, query, max_pixels, deadline, raise_if_cancelled
            )
        except StatusError:
            raise
        except TfwaveError as error:
            message = error.cause if isinstance(error, FileError) else str(error)
            code = StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else StatusCode.UNIMPLEMENTED
            raise StatusError(message.replace(f"{input_path.parent}/", ""), code) from error
        finally:
            watcher.cancel()


def _parse_query(request: Request) -> DenoiseQuery:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise StatusError("send the file itself as the body, not a form: curl --data-binary @FILE")
    try:
        return DenoiseQuery.model_validate(
            {key.replace("-", "_"): value for key, value in request.query_params.items()}
            | {"extension": request.query_params.getlist("extension")}
        )
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "extra_forbidden":
            problem["msg"] = f"unknown; the parameters are {', '.join(DenoiseQuery.model_fields)}"
        raise StatusError(f"query parameter {problem['loc'][0]!r}: {problem['msg']}") from error


def _denoise_upload(
    service: Service,
    input_path: Path,
    query: DenoiseQuery,
    max_pixels: int,
    deadline: float,
    raise_if_cancelled: Callable[[float], None],
) -> Response:
    if query.name is None:
        input_path = input_path.rename(input_path.with_suffix(detect_suffix(input_path)))
    output_path = batch.get_output_path(input_path, query.format and batch.parse_format(query.format))
    options = batch.FileOptions(
        extensions=tuple(query.extension),
        max_pixels=max_pixels,
        **query.model_dump(include=_FILE_OPTION_FIELDS, exclude_none=True),
    )
    with service.acquire_worker(deadline - time.monotonic()):
        raise_if_cancelled(0)
        # Holding one servable keeps the whole file on one version while a new one is loaded.
        servable = service.get_servable(ModelSpec(name=service.name))
        settings = query.model_dump(include=_DENOISER_FIELDS, exclude_none=True)
        denoiser = Denoiser(servable.get_engine(), **settings)
        result = batch.denoise_file(
            input_path, output_path, denoiser, options, progress=raise_if_cancelled, preview=query.preview
        )
    return _create_file_response(result, output_path, servable.version, query.preview)


def _create_file_response(
    result: batch.JobResult, output_path: Path, version: int, preview: bool
) -> Response:
    headers = _COMMON_HEADERS | {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(output_path.name, safe='')}",
        "Tfwave-Model-Version": str(version),
    }
    if result.noise is not None:
        headers["Tfwave-Noise-Sigma"] = f"{result.noise:.6g}"
    if result.notes:
        notes = quote("; ".join(result.notes), safe=" ;,:()'", errors="backslashreplace")
        headers["Tfwave-Notes"] = notes[:MAX_NOTES_CHARACTERS].strip()
    content = output_path.read_bytes()
    if not preview:
        # The content decides, since the client chose the name.
        media_type, _ = mimetypes.guess_file_type(_DEFAULT_NAME + detect_format(output_path).suffixes[0])
        return Response(content, headers=headers, media_type=media_type or "application/octet-stream")
    boundary = secrets.token_hex()
    html = render_page(_TEMPLATE_PACKAGE, "result.html", result=result, name=output_path.name)
    parts = [
        f'--{boundary}\r\nContent-Disposition: form-data; name="html"\r\n\r\n'.encode() + html,
        f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n'.encode()
        + b"Content-Type: application/octet-stream\r\n",
        content,
        f"--{boundary}--\r\n".encode(),
    ]
    return Response(
        b"\r\n".join(parts), headers=headers, media_type=f"multipart/form-data; boundary={boundary}"
    )
