"""Options of readers and writers. A codec ignores those that do not apply to its format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret a file.

    Attributes:
        extensions: The FITS HDUs to denoise, each an EXTNAME (in any case) or an index, or "all". Empty
            selects those that are known to hold science images.
        axes: tifffile letters, such as "TCYX", that replace the axis labels of a stack.
        neighbors: The denoiser's setting. Unless it is "none", a large stack may be read out of file order,
            so that frames and their neighbors are consecutive; `write_frames` restores the order.
    """

    extensions: tuple[str, ...] = ()
    axes: str | None = None
    neighbors: str = "none"


@dataclass(frozen=True)
class WriteOptions:
    """How to encode a result.

    Attributes:
        quality: The quality of a lossy encoding, from 1 to 100, or None for the codec's default.
        dtype: The dtype of the frames that are written, or None for that of the source. float32 frames are
            in the source's units. So are uint16 frames, except that uint8 values are multiplied by 257.
        provenance: One line with the version, model and settings, which scientific formats record.
        name: The file name of the output. `write_frames` sets it.
        temporary_directory: Where to spool frames that were read out of file order. The default is the
            system's, which may be in memory.
    """

    quality: int | None = None
    dtype: np.dtype | None = None
    provenance: str = ""
    name: str = ""
    temporary_directory: Path | None = None

    def keeps_dtype(self, source_dtype: np.dtype) -> bool:
        """Return whether frames of `source_dtype` are written with that dtype."""
        return self.dtype is None or self.dtype == source_dtype

    def get_scale(self, source_dtype: np.dtype) -> int:
        """Return the factor from the units of a source of `source_dtype` to those of the output."""
        return 257 if source_dtype == np.uint8 and self.dtype == np.uint16 else 1
