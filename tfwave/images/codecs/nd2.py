"""Nikon ND2, through the optional nd2. Each stage position is one series."""

from contextlib import ExitStack

import numpy as np

from tfwave.errors import import_extra
from tfwave.images.codecs.microscope import Acquisition, MicroscopeReader, create_layout, encode_color

nd2 = import_extra("nd2", "scientific", "ND2")


class Reader(MicroscopeReader):
    """Reads a Nikon ND2 file."""

    def open_acquisitions(self, stack: ExitStack) -> list[Acquisition]:
        file = stack.enter_context(nd2.ND2File(self.path))
        sizes = dict(file.sizes)
        layout = create_layout(sizes.pop("Y", 1), sizes.pop("X", 1), sizes.pop("S", 1), file.dtype)
        loops = {axis: size for axis, size in sizes.items() if axis != "C"}

        def read_frame(indices: dict[str, int]) -> np.ndarray:
            index = (
                np.ravel_multi_index([indices[axis] for axis in loops], tuple(loops.values())) if loops else 0
            )
            channels = file.read_frame(index).reshape(-1, layout.height, layout.width, layout.samples)
            # Color is stored as BGR. The copy detaches the pixels from the file's memory map.
            return channels[indices.get("C", 0), ..., ::-1].copy()

        metadata = file.metadata.channels or []
        steps: dict[str, float | None] = {}
        for channel in metadata[:1]:
            calibration = zip(
                "XYZ", channel.volume.axesCalibration, channel.volume.axesCalibrated, strict=True
            )
            steps = {axis: step for axis, step, is_calibrated in calibration if is_calibrated}
        for loop in file.experiment:
            if loop.type == "TimeLoop":
                steps["T"] = (loop.parameters.periodDiff.avg or loop.parameters.periodMs) / 1000
        channels = [
            {
                "Name": channel.name,
                "Color": encode_color(*channel.color[:3]),
                "ExcitationWavelength": channel.excitationLambdaNm,
                "EmissionWavelength": channel.emissionLambdaNm,
            }
            for channel in (item.channel for item in metadata)
        ]
        return [Acquisition(self.path.stem, layout, sizes, read_frame, steps, channels)]
