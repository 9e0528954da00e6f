"""`tfwave serve`."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated, Literal

import typer


def serve(
    base_path: Annotated[
        str,
        typer.Argument(
            metavar="PRESET_OR_BASE_PATH",
            help="A preset, a .keras file, or the directory of numbered versions that export wrote.",
        ),
    ],
    model_name: Annotated[str, typer.Option(help="The name that requests must specify.")] = "tfwave",
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For gRPC; 0 selects a free port.")] = 8500,
    rest_port: Annotated[int, typer.Option(min=0, max=65535, help="For HTTP; 0 selects a free port.")] = 8501,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name by which HTTP clients reach the server. Repeatable."),
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "graph"],
        typer.Option(help="As in denoise. An export always runs its own graph, in float32."),
    ] = "auto",
    versions: Annotated[int, typer.Option(min=1, help="How many of the newest versions stay loaded.")] = 1,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="Concurrent requests. By default one per four cores, and at least two."),
    ] = None,
    queue: Annotated[int, typer.Option(min=1, help="Requests running or waiting; more are rejected.")] = 32,
    max_megapixels: Annotated[
        float, typer.Option(help="The pixel limit of one request. An export's signatures have their own.")
    ] = 64,
    log_level: Annotated[
        Literal["debug", "info", "warning"],
        typer.Option(help="info logs each request; debug adds /health and /metrics."),
    ] = "info",
    tls_cert: Annotated[Path | None, typer.Option(help="The server's PEM certificate; enables TLS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The private key of --tls-cert.")] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(help="Accept only clients whose certificate this CA signed.")
    ] = None,
) -> None:
    """Serve a model: a web page, POST /denoise, and TensorFlow Serving's gRPC and REST APIs.

    Example: tfwave serve gwnet-fast
    """
    from tfwave.serving import Server

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logger = logging.getLogger("tfwave.serving")
    logger.setLevel(log_level.upper())
    logger.addHandler(handler)
    logger.propagate = False
    with Server(
        base_path,
        model_name=model_name,
        host=host,
        port=port,
        rest_port=rest_port,
        precision=precision,
        versions=versions,
        workers=workers,
        queue=queue,
        max_megapixels=max_megapixels,
        allowed_hosts=allowed_host or (),
        cert_file=tls_cert,
        key_file=tls_key,
        ca_file=tls_ca,
    ) as server:
        stopped = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopped.set())
        typer.echo(f"Serving {model_name}: gRPC on {server.address}, REST on {server.rest_url}")
        # A signal that is delivered to another thread is handled only when this one wakes.
        while not stopped.wait(0.2):
            pass
