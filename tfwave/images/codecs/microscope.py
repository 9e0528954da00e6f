"""The common part of the readers of vendor microscope formats, whose outputs are OME-TIFF."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfwave.errors import InputError
from tfwave.images.frame import FramePosition
from tfwave.images.limits import check_frame_count
from tfwave.images.reader import FrameHeader, RandomAccessReader

_OME_AXES = "TZC"
_STEP_ATTRIBUTES = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}


@dataclass(frozen=True)
class Acquisition:
    """One multidimensional image of a file.

    Attributes:
        sizes: The length of each axis outside the frame. T, Z and C have their usual meaning; each index on
            any other axis, such as a stage position or a tile, becomes a separate series.
        read_frame: Returns the pixels at an index on each axis of `sizes`.
        steps: The sample spacing along X, Y and Z in micrometers, and along T in seconds, where known.
        channels: For each channel, attributes of the OME Channel element, such as Name.
    """

    name: str
    layout: FrameHeader
    sizes: dict[str, int]
    read_frame: Callable[[dict[str, int]], np.ndarray]
    steps: dict[str, float | None] = field(default_factory=dict)
    channels: list[dict[str, Any]] = field(default_factory=list)


def create_layout(height: int, width: int, samples: int, dtype: np.dtype) -> FrameHeader:
    """Return the layout of a gray, RGB or RGBA frame."""
    return FrameHeader(height, width, samples, np.dtype(dtype), samples >= 3, (3,) if samples == 4 else ())


def encode_color(red: int, green: int, blue: int) -> int:
    """Return an opaque 8-bit color as OME-XML stores it: RGBA in a signed 32-bit integer."""
    return int.from_bytes(bytes([red, green, blue, 255]), signed=True)


class MicroscopeReader(RandomAccessReader):
    """A file of acquisitions, read as series in TZC order."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.format_specific_content = ["the vendor metadata other than axes, pixel sizes and channels"]
        self.layouts, self.positions = [], []
        self._series: list[tuple[Acquisition, dict[str, int]]] = []
        with ExitStack() as stack:
            acquisitions = self.open_acquisitions(stack)
            if not acquisitions:
                raise InputError("the file has no image to denoise")
            check_frame_count(sum(math.prod(acquisition.sizes.values()) for acquisition in acquisitions))
            for acquisition in acquisitions:
                self._add_series(acquisition)
            self._resources = stack.pop_all()
        self._file_positions = list(self.positions)  # `ReadOptions.axes` may relabel `positions`.

    def open_acquisitions(self, stack: ExitStack) -> list[Acquisition]:
        """Open the file, register it with `stack`, and describe its images."""
        raise NotImplementedError

    def _add_series(self, acquisition: Acquisition) -> None:
        sizes = acquisition.sizes
        shape = tuple(sizes.get(axis, 1) for axis in _OME_AXES)
        other_axes = [axis for axis in sizes if axis not in _OME_AXES]
        attributes: dict[str, Any] = {
            _STEP_ATTRIBUTES[axis]: abs(float(step))
            for axis, step in acquisition.steps.items()
            if step and math.isfinite(step) and (axis in "XY" or sizes.get(axis, 1) > 1)
        }
        if len(acquisition.channels) == sizes.get("C", 1):
            attributes["Channel"] = [
                {key: value for key, value in channel.items() if value} for channel in acquisition.channels
            ]
        for other_indices in np.ndindex(*(sizes[axis] for axis in other_axes)):
            fixed = dict(zip(other_axes, other_indices, strict=True))
            name = " ".join([acquisition.name, *(f"{axis}={index}" for axis, index in fixed.items())])
            self.metadata.ome_images.append(attributes | {"Name": name})
            self.positions += [
                FramePosition(len(self._series), _OME_AXES, index, shape) for index in np.ndindex(shape)
            ]
            self.layouts += [acquisition.layout] * math.prod(shape)
            self._series.append((acquisition, fixed))

    def decode_frame(self, index: int) -> np.ndarray:
        position = self._file_positions[index]
        assert position is not None
        acquisition, fixed = self._series[position.series]
        indices = dict(zip(_OME_AXES, position.indices, strict=True)) | fixed
        return acquisition.read_frame({axis: indices[axis] for axis in acquisition.sizes})

    def close(self) -> None:
        self._resources.close()
