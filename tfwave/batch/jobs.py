"""The work planned for each input file, and its result."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tfwave.images.options import ReadOptions

if TYPE_CHECKING:
    from tfwave.reports.comparison import Comparison

Settings = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How files are read and written. The `Denoiser` holds the settings that apply to pixels.

    Attributes:
        extensions: The FITS HDUs to denoise, each an EXTNAME, an index or "all". Empty selects the known
            science images.
        axes: tifffile letters, such as "TCYX", that replace the axis labels of a stack.
        quality: The quality of a lossy encoding, from 1 to 100, or None for the format's default.
        dtype: The dtype of the output. "same" is the input's. "auto" is too, except that TIFF, FITS and
            OME-Zarr get float32 where rounding would cost over 1 dB.
        scheduler: The address of a dask.distributed scheduler for OME-Zarr inputs.
        max_pixels: Reject a file with more pixels than this in all its frames, before decoding it.
    """

    extensions: tuple[str, ...] = ()
    axes: str | None = None
    quality: int | None = None
    dtype: Literal["auto", "same", "float32", "uint16"] = "auto"
    scheduler: str | None = None
    max_pixels: int | None = None

    def get_read_options(self, neighbors: str = "none") -> ReadOptions:
        """Return the options for `open_image`, given the denoiser's `neighbors` setting."""
        return ReadOptions(extensions=self.extensions, axes=self.axes, neighbors=neighbors)


@dataclass(frozen=True)
class Job:
    """A file to denoise.

    Attributes:
        input: The noisy file.
        output: The file to write.
        size: The input's size in bytes, which is its weight in the progress of the batch.
        settings: Everything that determines the output, as JSON values, for the provenance record.
            With None, no record is written.
        replace_reason: Why an existing file at `output` may be replaced. Empty if it may not.
        mirror_depth: How many of the parent directories of `output` mirror those of `input`.
    """

    input: Path
    output: Path
    size: int
    settings: Settings | None
    replace_reason: str = ""
    mirror_depth: int = 0


class Status(StrEnum):
    """The status of an input after a run: `DENOISED`, `SKIPPED` or `FAILED`."""

    DENOISED = "denoised"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class JobResult:
    """The result for one input. `str` gives the line that the command prints.

    Attributes:
        input: The noisy file.
        status: Whether it was denoised, was skipped or failed.
        note: The cause of a failure, the reason for a skip, or why the output replaced a file.
        output: The denoised file, if there is one.
        noise: The estimated standard deviation of the input's noise, in the input's units.
        removed: The root mean square of the change, in the same units.
        comparison: The images for a before-and-after slider, if they were requested.
        notes: What was copied without denoising, dropped or converted.
    """

    input: Path
    status: Status
    note: str = ""
    output: Path | None = None
    noise: float | None = None
    removed: float | None = None
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()

    @property
    def details(self) -> str:
        """`note` and `notes`, joined."""
        return "; ".join(filter(None, (self.note, *self.notes)))

    def __str__(self) -> str:
        paths = f"{self.input} -> {self.output}" if self.output else str(self.input)
        if self.status != Status.DENOISED:
            return f"{paths}: {'skipped, ' if self.status == Status.SKIPPED else ''}{self.details}"
        if self.noise is None:
            return f"{paths}: {self.details}"
        details = f" ({self.details})" if self.details else ""
        return f"{paths}: noise sigma {format_number(self.noise)}{details}"


def format_number(value: float | None) -> str:
    """Format a noise level for display.

    Args:
        value: The number, or None.

    Returns:
        Three significant digits, without an exponent in the range of 16-bit data. Empty for None.
    """
    return "" if value is None else f"{float(f'{value:.3g}'):g}"
