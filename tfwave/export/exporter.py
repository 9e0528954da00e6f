"""Validating the export arguments and dispatching on the format."""

import math
import os
from pathlib import Path

from tfwave.atomic import write_atomic
from tfwave.errors import InputError
from tfwave.export.converters import CONVERTERS
from tfwave.export.saved_model import write_saved_model
from tfwave.export.signature_specs import MAX_MEGAPIXELS
from tfwave.export.signatures import load_float32_networks
from tfwave.models import Safeguarded, as_network, load_model
from tfwave.presets import ModelLike, ModelSource
from tfwave.tiling import NetworkKind

EXTENSIONS = {"keras": ".keras", "onnx": ".onnx", "litert": ".tflite"}
FORMATS = ("savedmodel", *EXTENSIONS)
"""The values of `format` in `export_model`: "savedmodel", "keras", "onnx" and "litert"."""


def export_model(
    model: ModelLike,
    out: str | os.PathLike[str],
    format: str | None = None,
    *,
    channels: int | None = None,
    max_megapixels: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Export a model in float32.

    Args:
        model: A preset's name, a `.keras` file or a Keras model.
        out: For a SavedModel, the directory of its versions. Otherwise a file, which gets its format's
            extension if it lacks it, or a directory for "model" with that extension.
        format: One of `FORMATS`. By default a SavedModel, unless `out` has another format's extension.
        channels: The input of an ONNX or LiteRT file: 1 (gray), 3 (RGB), 4 (packed Bayer) or 5 (frames).
            By default the network's own.
        max_megapixels: The pixel limit of one request to a SavedModel.
        overwrite: Replace a file that exists. A SavedModel always takes a new version.

    Returns:
        The version directory or the file that was written.

    Raises:
        InputError: The arguments conflict, `out` exists, or `model` cannot be loaded or converted.
    """
    out = Path(out).expanduser()
    extension_format = next(
        (name for name, extension in EXTENSIONS.items() if out.suffix.lower() == extension), None
    )
    format = format or extension_format or "savedmodel"
    if format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}; got {format!r}")
    if extension_format not in (None, format):
        raise InputError(f"'{out}' has the extension of the {extension_format} format, not of {format}")
    if channels is not None and (channels not in NetworkKind or format not in ("onnx", "litert")):
        raise InputError(
            f"channels must be 1, 3, 4 or 5, and is only for ONNX and LiteRT; got {channels} for {format}"
        )
    if max_megapixels is not None and not (format == "savedmodel" and 0.01 <= max_megapixels <= 500):
        raise InputError("max_megapixels must be from 0.01 to 500, and is only for a SavedModel")

    source = ModelSource.resolve(model)
    if format == "savedmodel":
        if (out / "saved_model.pb").exists():
            raise InputError(f"'{out}' is one version of a model: pass its parent directory")
        if out.exists() and not out.is_dir():
            raise InputError(f"'{out}' is a file, and a SavedModel needs a directory")
        max_pixels = math.ceil((max_megapixels or MAX_MEGAPIXELS) * 1e6)
        return write_saved_model(load_float32_networks(source), out, max_pixels)

    if not extension_format:
        out = out / f"model{EXTENSIONS[format]}" if out.is_dir() else Path(f"{out}{EXTENSIONS[format]}")
    if out.exists() and not overwrite:
        raise InputError(f"'{out}' already exists: choose another name, or overwrite it with --overwrite")
    networks = load_float32_networks(source)
    channels = channels or as_network(source.model or load_model(source.path or source.name)).input_channels
    if channels not in networks:
        raise InputError(
            f"'{source.name}' has no network for {channels} channels, only for {sorted(networks)}"
        )
    gray, color = networks[NetworkKind.GRAY], networks[NetworkKind.COLOR]
    if format == "keras" and channels in (NetworkKind.GRAY, NetworkKind.COLOR) and gray is not color:
        safeguarded = Safeguarded(color, gray)
    else:
        safeguarded = Safeguarded(networks[channels])
    write_atomic(out, CONVERTERS[format](safeguarded, channels), replace=overwrite)
    return out
