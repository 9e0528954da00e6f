"""Leica LIF, through the optional liffile. Each image, and each tile of a tile scan, is one series."""

from contextlib import ExitStack
from typing import Any

from tfwave.errors import import_extra
from tfwave.images.codecs.microscope import Acquisition, MicroscopeReader, create_layout

liffile = import_extra("liffile", "scientific", "LIF")

_SCAN_AXES = {"X", "Y", "Z", "T"}


class Reader(MicroscopeReader):
    """Reads a Leica LIF file."""

    def open_acquisitions(self, stack: ExitStack) -> list[Acquisition]:
        acquisitions = []
        for image in stack.enter_context(liffile.LifFile(self.path)).images:
            # Photon streams, and the lifetime and phasor maps that derive from them, are not intensities.
            is_flim = image.is_flim or (image.parent_image is not None and image.parent_image.is_flim)
            frame_axes = [] if is_flim else [axis for axis in image.frames.frame_dims if axis != "S"]
            if len(frame_axes) == 2 and set(frame_axes) <= _SCAN_AXES:
                acquisitions.append(self._create_acquisition(image, *frame_axes))
            else:
                self.add_note(f"dropped {image.name}, which is not an intensity image")
        return acquisitions

    def _create_acquisition(self, image: Any, row_axis: str, column_axis: str) -> Acquisition:
        sizes = dict(image.sizes)
        layout = create_layout(sizes.pop(row_axis), sizes.pop(column_axis), sizes.pop("S", 1), image.dtype)
        # The frames of OME-TIFF are always YX, so a stack of XZ scans becomes a stack along Z.
        labels = {axis: "Z" if axis == "Y" and "Z" not in sizes else axis for axis in sizes}
        if (row_axis, column_axis) != ("Y", "X"):
            self.add_note(f"stored the {column_axis}{row_axis} scans as XY planes")
        targets = {axis: label for axis, label in {row_axis: "Y", column_axis: "X"}.items() if axis != "T"}
        steps: dict[str, float | None] = {
            label: (values[1] - values[0]) * (1 if axis == "T" else 1e6)
            for axis, label in (labels | targets).items()
            if label in _SCAN_AXES
            and (axis in targets or label in "TZ")
            and len(values := image.coords.get(axis, ())) > 1
        }
        return Acquisition(
            image.name,
            layout,
            {labels[axis]: size for axis, size in sizes.items()},
            lambda indices: image.frame(**{axis: indices[label] for axis, label in labels.items()}),
            steps,
            [{"Name": str(name)} for name in image.coords.get("C", ())],
        )
