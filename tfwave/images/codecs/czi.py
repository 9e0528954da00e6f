"""Zeiss CZI, through the optional czifile. Each scene is one series, with its mosaic tiles stitched."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np

from tfwave.errors import InputError, import_extra
from tfwave.images.codecs.microscope import Acquisition, MicroscopeReader, create_layout, encode_color

czifile = import_extra("czifile", "scientific", "CZI")

_UNIT_SCALES = {"meter": 1e6, "second": 1.0}


class Reader(MicroscopeReader):
    """Reads a Zeiss CZI file."""

    def open_acquisitions(self, stack: ExitStack) -> list[Acquisition]:
        file = stack.enter_context(czifile.CziFile(self.path, squeeze=False))
        scenes = list(file.scenes.values())
        if any(scene.is_pyramid for scene in scenes):
            self.format_specific_content.append("the pyramid levels")
        if any(scene.is_downsampled or scene.is_upsampled for scene in scenes):
            self.add_note("resampled the planes that are stored at another resolution")
        return [_create_acquisition(file, scene) for scene in scenes]


def _create_acquisition(file: Any, scene: Any) -> Acquisition:
    if len({entry.pixel_type for entry in scene.directory_entries}) > 1:
        raise InputError(f"the channels of {scene.name} have different pixel types; export them separately")
    layout = create_layout(scene.sizes["Y"], scene.sizes["X"], scene.sizes.get("S", 1), scene.dtype)
    sizes = {axis: size for axis, size in scene.sizes.items() if axis not in "YXS" and size > 1}
    origin = dict(zip(scene.dims, scene.start, strict=True))
    # Selecting a plane through czifile scans every subblock, which is quadratic over a stack.
    subblocks = defaultdict(list)
    for entry in scene.directory_entries:
        start = dict(zip(entry.dims, entry.start, strict=True))
        subblocks[tuple(start.get(axis, origin[axis]) - origin[axis] for axis in sizes)].append(entry)

    def read_frame(indices: dict[str, int]) -> np.ndarray:
        if entries := subblocks.get(tuple(indices.values())):
            return czifile.CziImage(file, tuple(entries), roi=scene.bbox).asarray(maxworkers=1)
        return np.zeros((layout.height, layout.width, layout.samples), layout.dtype)  # Not acquired.

    steps = {
        axis: step * _UNIT_SCALES[unit]
        for axis, step in scene.coord_scales.items()
        if axis in "XYZT" and (unit := scene.coord_units.get(axis)) in _UNIT_SCALES
    }
    channels = [
        {
            "Name": name,
            "Color": encode_color(*bytes.fromhex(channel["Color"][-6:])) if channel.get("Color") else None,
            **{key: channel.get(key) for key in ("Fluor", "ExcitationWavelength", "EmissionWavelength")},
        }
        for name, channel in scene.channels.items()
    ]
    return Acquisition(scene.name, layout, sizes, read_frame, steps, channels)
