"""`tfwave denoise`."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tfwave.cli.terminal import progress_bar
from tfwave.errors import InputError
from tfwave.text import escape_control_characters

if TYPE_CHECKING:
    from tfwave.batch import JobResult

_denoising_option = partial(typer.Option, rich_help_panel="Denoising")
_scientific_option = partial(typer.Option, rich_help_panel="Stacks, mosaics and FITS")
_performance_option = partial(typer.Option, rich_help_panel="Speed and memory")
_server_option = partial(typer.Option, rich_help_panel="Using a server")


def denoise(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT", readable=False, help="Image files or directories.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file or a directory. By default a.jpg gives a.denoised.jpg.",
        ),
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="EXT", help="Convert to this format, such as tif or jpg.")
    ] = None,
    quality: Annotated[
        int | None, typer.Option(min=1, max=100, help="The quality of JPEG, WebP, AVIF and HEIC outputs.")
    ] = None,
    dtype: Annotated[
        Literal["auto", "same", "float32", "uint16"],
        typer.Option(
            metavar="TYPE",
            help="same, float32 or uint16. auto is same, but float32 for low-count scientific data.",
        ),
    ] = "auto",
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace existing files, even the input, but no camera raw file."),
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with before-and-after sliders.")
    ] = None,
    model: Annotated[
        str | None,
        _denoising_option(
            metavar="NAME_OR_PATH", show_default="gwnet-fast", help="A preset or a saved model."
        ),
    ] = None,
    strength: Annotated[
        float, _denoising_option(help="Blend from the input (0) to the full result (1).")
    ] = 1.0,
    noise_scale: Annotated[
        float,
        _denoising_option(help="Multiply the estimated sigma: above 1 removes more grain, below 1 less."),
    ] = 1.0,
    chroma_strength: Annotated[
        float | None, _denoising_option(help="The strength for color alone. By default that of --strength.")
    ] = None,
    neighbors: Annotated[
        Literal["auto", "T", "Z", "none"],
        _scientific_option(
            case_sensitive=False, metavar="auto|T|Z|none", help="The axis whose adjacent planes are used."
        ),
    ] = "auto",
    mosaic: Annotated[
        str,
        _scientific_option(
            metavar="PATTERN", help="The color filter array: auto, none, or a pattern (RGGB)."
        ),
    ] = "auto",
    axes: Annotated[
        str | None, _scientific_option("--axes", metavar="AXES", help="Relabel a stack's axes, such as TCYX.")
    ] = None,
    extensions: Annotated[
        list[str] | None,
        _scientific_option(
            "--extension",
            metavar="NAME",
            help="A FITS HDU to denoise: name, index or all. Repeatable. By default the science images.",
        ),
    ] = None,
    tile: Annotated[
        int | None,
        _performance_option(min=16, help="The tile size in pixels. Smaller tiles use less memory."),
    ] = None,
    threads: Annotated[
        int | None,
        _performance_option(min=1, help="The most CPU threads to use. By default all, or OMP_NUM_THREADS."),
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"],
        _performance_option(metavar="TYPE", help="float32, bfloat16, or auto for the faster of the two."),
    ] = "auto",
    scheduler: Annotated[
        str | None,
        _performance_option(
            metavar="ADDRESS", help="Run OME-Zarr inputs on this dask.distributed scheduler."
        ),
    ] = None,
    server: Annotated[
        str | None, _server_option(metavar="HOST:PORT", help="Run the network on this gRPC server.")
    ] = None,
    server_model: Annotated[
        str | None,
        _server_option(metavar="NAME", show_default="tfwave", help="The model's name on the server."),
    ] = None,
    server_version: Annotated[
        str | None,
        _server_option(metavar="VERSION", show_default="newest", help="A version number or label."),
    ] = None,
    server_timeout: Annotated[
        float | None, _server_option(metavar="SECONDS", show_default="60", help="The timeout for each tile.")
    ] = None,
    tls: Annotated[bool, _server_option("--tls", help="Use TLS. Each option below implies it.")] = False,
    tls_ca: Annotated[Path | None, _server_option(help="The PEM certificate of the CA to trust.")] = None,
    tls_cert: Annotated[Path | None, _server_option(help="The client certificate, for mutual TLS.")] = None,
    tls_key: Annotated[Path | None, _server_option(help="The private key of --tls-cert.")] = None,
) -> None:
    """Remove noise from images, keeping their format, bit depth and metadata. A rerun skips finished files.

    Example: tfwave denoise holiday/ -o clean/ --report clean/report.html
    """
    if threads:  # OpenBLAS and LibRaw read this when they are imported.
        os.environ["OMP_NUM_THREADS"] = str(threads)
    from tfwave import batch, hardware
    from tfwave.batch.report import MAX_PREVIEWS, check_report_path, summarize_results, write_report
    from tfwave.inference import Denoiser, Settings
    from tfwave.presets import DEFAULT, ModelSource

    connection = _select_given(
        model_name=server_model,
        version=int(server_version) if server_version and server_version.isdecimal() else server_version,
        timeout=server_timeout,
        tls=tls or None,
        ca_file=tls_ca,
        cert_file=tls_cert,
        key_file=tls_key,
    )
    if server is not None and scheduler is not None:
        raise typer.BadParameter("it cannot be combined with --server", param_hint="--scheduler")
    if server is not None and (model or precision != "auto"):
        raise typer.BadParameter("the server determines --model and --precision", param_hint="--server")
    if server is None and connection:
        raise typer.BadParameter("the --server-* and --tls* options require --server")
    with _raise_usage_errors("--format"):
        suffix = None if format is None else batch.parse_format(format)
    if report:
        with _raise_usage_errors("--report"):
            check_report_path(report, overwrite)

    controls: dict[str, Any] = {"strength": strength, "tile": tile}
    # Options at their defaults are left out, so that a new option does not invalidate earlier outputs.
    controls |= _select_given(
        noise_scale=None if noise_scale == 1 else noise_scale,
        chroma_strength=chroma_strength,
        neighbors=None if neighbors == "auto" else neighbors,
        mosaic=None if mosaic == "auto" else mosaic,
    )
    file_options = _select_given(
        dtype=None if dtype == "auto" else dtype,
        quality=quality,
        axes=axes and axes.upper(),
        extensions=extensions,
    )
    settings = controls | file_options
    file_options |= {"extensions": tuple(extensions or ()), "scheduler": scheduler}
    with _raise_usage_errors():
        Settings(**controls)
    _configure_terminal()
    hardware.set_thread_limit(threads)
    with ExitStack() as stack:
        network: Any = DEFAULT if model is None else model
        if server is None:
            fingerprint = ModelSource.resolve(network).compute_fingerprint()
            settings |= {"model": network, "weights": fingerprint, "precision": precision}
        else:
            from tfwave.serving import RemoteEngine

            network = stack.enter_context(RemoteEngine(server, **connection))
            settings |= {"server": server, "model": network.model_name, "version": network.version}
        with _raise_usage_errors("--output"):
            steps = batch.plan(inputs, output, settings, overwrite=overwrite, suffix=suffix)

        jobs = [step for step in steps if isinstance(step, batch.Job)]
        if scheduler is not None and (files := [job.input for job in jobs if not job.input.is_dir()]):
            message = f"it runs only OME-Zarr inputs, not {escape_control_characters(files[0])}"
            raise typer.BadParameter(message, param_hint="--scheduler")

        def load_denoiser() -> Denoiser:
            return Denoiser(network, precision=precision, **controls)

        update_progress = stack.enter_context(progress_bar("Denoising", sum(job.size for job in jobs)))
        pending_results = batch.run(
            steps,
            load_denoiser,
            options=batch.FileOptions(**file_options),
            progress=lambda size: update_progress(advance=size),
            previews=MAX_PREVIEWS if report else 0,
        )
        results = list(map(_print_result, stack.enter_context(closing(pending_results))))

    if len(results) > 1:
        print(summarize_results(results))
    if report:
        write_report(report, results, settings)
        print(f"Report: {escape_control_characters(report)}")
    if any(result.status == batch.Status.FAILED for result in results):
        raise typer.Exit(1)


def _select_given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _print_result(result: JobResult) -> JobResult:
    stream = sys.stderr if result.status == "failed" else sys.stdout
    print(escape_control_characters(result), file=stream, flush=True)
    return result


@contextmanager
def _raise_usage_errors(option: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise typer.BadParameter(escape_control_characters(error), param_hint=option) from error


def _configure_terminal() -> None:
    """Suppress the codecs' own warnings, which name no file. Each invalid file gets one result line."""
    for library in ("imagecodecs", "tifffile"):
        logging.getLogger(library).disabled = True
    warnings.filterwarnings("ignore", module=r"PIL|astropy|tifffile|tfwave\.images")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
