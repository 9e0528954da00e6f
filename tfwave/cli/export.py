"""`tfwave export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def export(
    model: Annotated[str, typer.Argument(help="A preset's name, or a .keras file.")],
    out: Annotated[
        Path, typer.Argument(help="The directory of versions for a SavedModel; otherwise a file.")
    ],
    format: Annotated[
        Literal["savedmodel", "keras", "onnx", "litert"] | None,
        typer.Option(help="By default a SavedModel, unless OUT ends in .keras, .onnx or .tflite."),
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(
            help="An ONNX or LiteRT file's input: 1, 3, 4 (packed Bayer) or 5 (frames).",
            show_default="the network's own",
        ),
    ] = None,
    max_megapixels: Annotated[
        float | None, typer.Option(help="A SavedModel's pixel limit per request. By default 64.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace OUT if it is a file already.")
    ] = False,
) -> None:
    """Export a model, with its safeguards, for TensorFlow Serving, Keras, ONNX Runtime or LiteRT.

    Example: tfwave export gwnet-fast exports/denoiser
    """
    from tfwave.export import export_model

    typer.echo(
        export_model(
            model, out, format, channels=channels, max_megapixels=max_megapixels, overwrite=overwrite
        )
    )
