"""Reading the axes, data, visible region and display settings of a napari image layer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask.array
import numpy as np
import tifffile
from napari.utils.transforms import CompositeAffine

from tfwave.errors import InputError

if TYPE_CHECKING:
    from napari.components import Dims
    from napari.layers import Image

MAX_PREVIEW_SIZE = 1024
_MAX_GUESSED_CHANNELS = 4
_AXIS_LETTERS = {"time": "T", "frame": "T", "depth": "Z", "slice": "Z", "channel": "C", "position": "P"}
_COPIED_ATTRIBUTES = (
    *("rgb", "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"),
    *("colormap", "contrast_limits", "gamma", "opacity", "blending", "interpolation2d", "rendering"),
)


def infer_axes(layer: Image, viewer_labels: Sequence[str] = ()) -> str:
    """Return tifffile letters for the axes of a layer's data, such as "TZYX".

    Args:
        layer: The first of `metadata["axes"]`, its xarray `dims`, its `axis_labels` and its TIFF file's
            metadata that names an axis is used.
        viewer_labels: The viewer's axis labels, which are used last.

    Returns:
        One letter per axis, with S for RGB samples. Unnamed axes are guessed: Y and X last, C for up to
        4 planes, otherwise T and then Z.
    """
    candidates = (
        layer.metadata.get("axes"),
        getattr(layer.data[0] if layer.multiscale else layer.data, "dims", None),
        layer.axis_labels,
        _read_tiff_axes(layer),
        tuple(viewer_labels[-layer.ndim :]),
    )
    parsed = (_parse_labels(labels, layer.ndim) for labels in candidates)
    letters = next((letters for letters in parsed if any(letters)), [""] * layer.ndim)
    for letter in "XY":
        if letter not in letters:
            unnamed = [axis for axis, known in enumerate(letters) if not known]
            letters[unnamed[-1] if unnamed else -1 - "XY".index(letter)] = letter
    for axis, length in enumerate(layer.level_shapes[0][: layer.ndim]):
        guesses = "C" if length <= _MAX_GUESSED_CHANNELS else "TZ"
        letters[axis] = letters[axis] or next((letter for letter in guesses if letter not in letters), "Q")
    return "".join(letters) + ("S" if layer.rgb else "")


def _read_tiff_axes(layer: Image) -> list[str] | None:
    """Return the axis letters of the TIFF that `layer` was read from. napari's own reader discards them."""
    if not layer.source.path or layer.multiscale:
        return None
    with suppress(Exception), tifffile.TiffFile(layer.source.path) as tiff:  # Other formats raise any type.
        series = tiff.series[0]
        if series.shape == layer.data.shape:
            letters = series.axes[: layer.ndim].replace("S", "C")
            return ["" if letter in "IQ" else letter for letter in letters]
    return None


def _parse_labels(labels: Any, ndim: int) -> list[str]:
    """Return a letter or "" for each of `ndim` labels, or an empty list if `labels` does not fit."""
    if not isinstance(labels, Sequence):
        return []
    names = [str(label.get("name") if isinstance(label, Mapping) else label).lower() for label in labels]
    letters = [
        name.upper() if len(name) == 1 and name.isalpha() else _AXIS_LETTERS.get(name, "") for name in names
    ]
    for dropped in "SC":  # napari does not count RGB samples, and readers give each channel its own layer.
        if len(letters) > ndim and dropped in letters:
            letters.remove(dropped)
    return letters if len(letters) == ndim else []


def get_levels(layer: Image) -> list[Any]:
    """Return the resolution levels of `layer`, largest first, as NumPy arrays or lazy Dask arrays."""
    levels = layer.data if layer.multiscale else [layer.data]
    return [level if isinstance(level, np.ndarray) else dask.array.asarray(level) for level in levels]


def get_visible_region(layer: Image, dims: Dims, axes: str) -> tuple[slice, ...]:
    """Return the part of a layer's full-resolution data that the canvas shows.

    Args:
        layer: The image layer.
        dims: The viewer's dimensions, with the slider positions.
        axes: The letters of the layer's axes.

    Returns:
        One slice per axis: a single plane, and at most the central `MAX_PREVIEW_SIZE` pixels along Y and X.

    Raises:
        InputError: If `axes` does not fit the layer, or the canvas shows no part of one of its YX planes.
    """
    shape = (layer.data[0] if layer.multiscale else layer.data).shape
    if len(axes) != len(shape) or layer.rgb != ("S" in axes) or "S" in axes[:-1]:
        raise InputError(f"axes={axes!r} must have one letter per axis of {shape}, and end in S only for RGB")
    displayed = [axis - (dims.ndim - layer.ndim) for axis in dims.displayed]
    if min(displayed) < 0 or sorted(axes[axis] for axis in displayed) != ["X", "Y"]:
        raise InputError("the preview needs a 2D view of the Y and X axes")
    if 0 in shape:
        raise InputError("the layer has no pixels")
    point = np.rint(layer.world_to_data(dims.point))
    first, last = layer.corner_pixels
    factors = layer.downsample_factors[layer.data_level]
    region = []
    for axis in range(layer.ndim):
        if axis in displayed:
            start, stop = (
                int(first[axis] * factors[axis]),
                min(int((last[axis] + 1) * factors[axis]), shape[axis]),
            )
            start += max(stop - start - MAX_PREVIEW_SIZE, 0) // 2
            region.append(slice(start, min(stop, start + MAX_PREVIEW_SIZE)))
        elif 0 <= (index := int(point[axis])) < shape[axis]:
            region.append(slice(index, index + 1))
        else:
            raise InputError("the layer has no plane at this slider position")
    return (*region, slice(0, shape[-1])) if layer.rgb else tuple(region)


def get_display_settings(layer: Image) -> dict[str, Any]:
    """Return the `add_image` arguments that give another layer the position and appearance of `layer`."""
    return {name: getattr(layer, name) for name in _COPIED_ATTRIBUTES}


def get_region_translate(layer: Image, region: Sequence[slice]) -> np.ndarray:
    """Return the `translate` that aligns a crop of `layer`'s data, at `region`, with `layer`."""
    transform = CompositeAffine(layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear)
    return transform([part.start for part in region[: layer.ndim]])
