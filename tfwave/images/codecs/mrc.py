"""MRC2014, through the optional mrcfile. The headers are copied, and the sections are replaced one by one."""

import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tfwave.errors import InputError, import_extra
from tfwave.images.frame import Frame, FramePosition
from tfwave.images.limits import check_frame_count
from tfwave.images.options import WriteOptions
from tfwave.images.reader import TRUNCATED, FrameHeader, ImageReader, RandomAccessReader

mrcfile = import_extra("mrcfile", "scientific", "MRC")

_LABEL_LENGTH = 80
_IMOD_STAMP, _IMOD_STAMP_INDEX, _IMOD_SIGNED_FLAG = 1146047817, 38, 1


class Reader(RandomAccessReader):
    """Reads an MRC file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with mrcfile.open(path, header_only=True) as file:
            self.header = header = file.header.copy()
        self.data_offset = header.nbytes + int(header.nsymbt)
        self.stored_dtype = mrcfile.utils.data_dtype_from_header(header)
        stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype)[_IMOD_STAMP_INDEX:][:2]
        if header.mode == 0 and stamp == _IMOD_STAMP and not flags & _IMOD_SIGNED_FLAG:
            self.stored_dtype = np.dtype(np.uint8)  # IMOD predates the standard's signed bytes.
        *outer_shape, height, width = mrcfile.utils.data_shape_from_header(header)
        layout = FrameHeader(height, width, 1, self.stored_dtype.newbyteorder("="))
        frame_count = math.prod(outer_shape)
        if min(outer_shape, default=1) < 1:
            raise InputError("its header describes an image without pixels")
        if self.data_offset + frame_count * layout.bytes > path.stat().st_size:
            raise InputError(TRUNCATED)
        check_frame_count(frame_count)
        # Space group 0 marks a stack of images, which by convention are unrelated particles in a .mrcs file.
        stack_axis = "P" if path.suffix.lower() == ".mrcs" else "Z" if header.ispg else "Q"
        axes = "PZ" if len(outer_shape) == 2 else stack_axis * len(outer_shape)
        self.layouts = [layout] * frame_count
        self.positions = [
            FramePosition(0, axes, index, tuple(outer_shape)) for index in np.ndindex(*outer_shape)
        ]
        self.format_specific_content = ["the MRC header"]
        self.file = path.open("rb")

    def decode_frame(self, index: int) -> np.ndarray:
        self.file.seek(self.data_offset + index * self.layouts[0].bytes)
        return np.frombuffer(self.file.read(self.layouts[0].bytes), self.stored_dtype)

    def close(self) -> None:
        self.file.close()


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write `frames` under the headers of `source`, with new statistics and the provenance in free labels."""
    assert isinstance(source, Reader)
    header, dtype = source.header.copy(), source.stored_dtype
    if not options.keeps_dtype(dtype.newbyteorder("=")):
        header.mode = mrcfile.utils.mode_from_dtype(np.dtype(options.dtype))
        dtype = mrcfile.utils.data_dtype_from_header(header)
    source.file.seek(0)
    file.write(source.file.read(source.data_offset))
    statistics = []
    for frame in frames:
        pixels = frame.pixels
        statistics.append((pixels.min(), pixels.max(), pixels.mean(dtype=float), pixels.var(dtype=float)))
        file.write(pixels.astype(dtype).tobytes())
    minima, maxima, means, variances = np.array(statistics, float).T
    header.dmin, header.dmax, header.dmean = minima.min(), maxima.max(), means.mean()
    header.rms = math.sqrt(variances.mean() + means.var())

    label_count = max(int(header.nlabl), 0)
    lines = textwrap.wrap(options.provenance, _LABEL_LENGTH)
    for index, line in zip(range(label_count, len(header.label)), lines, strict=False):
        header.label[index], header.nlabl = line.encode(), index + 1
    if label_count + len(lines) > len(header.label):
        source.add_note("the provenance does not fit in the free MRC labels")
    file.seek(0)
    file.write(header.tobytes())
