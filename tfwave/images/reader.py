"""The interface that the reader of every format implements."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from tfwave.errors import InputError, TfwaveError
from tfwave.images.frame import Frame, FramePosition, Mosaic
from tfwave.images.limits import MAX_FRAME_BYTES, MAX_FRAME_PIXELS, check_memory
from tfwave.images.options import ReadOptions
from tfwave.images.ordering import order_by_sequence, relabel_position

TRUNCATED = "the file is truncated"


class FileError(InputError):
    """A file that cannot be read or written. The message is its name and the cause."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextmanager
def wrap_file_errors(path: Path, action: str = "cannot be read") -> Iterator[None]:
    """Re-raise any exception as a FileError for `path`. Codecs raise arbitrary types on corrupt files."""
    try:
        yield
    except FileError:
        raise
    except TfwaveError as error:
        raise FileError(path, str(error)) from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise FileError(path, f"{action}: {cause}") from error


@dataclass(frozen=True)
class FrameHeader:
    """The size and pixel format of a frame. Construction fails past the size limits or the available memory.

    Attributes:
        bits: The stored depth, if less than that of `dtype`. Pixels are scaled to the range of `dtype`.
        premultiplied: As in `Frame`.
        nodata: As in `Frame`.
        mosaic: As in `Frame`.
    """

    height: int
    width: int
    samples: int
    dtype: np.dtype
    rgb: bool = False
    alpha: tuple[int, ...] = ()
    cmyk: bool = False
    bits: int | None = None
    premultiplied: bool = False
    nodata: float | None = None
    mosaic: Mosaic | None = None

    def __post_init__(self) -> None:
        if min(self.height, self.width, self.samples) < 1:
            raise InputError("its header describes an image without pixels")
        if self.dtype.kind not in "iuf":
            raise InputError(f"{self.dtype} pixels cannot be denoised")
        if self.height * self.width > MAX_FRAME_PIXELS or self.bytes > MAX_FRAME_BYTES:
            raise InputError(
                f"{self.width} x {self.height} pixels of {self.samples} x {self.dtype} are past the limit of "
                f"{MAX_FRAME_PIXELS // 10**6} megapixels or {MAX_FRAME_BYTES // 10**9} GB a frame"
            )
        check_memory(self.bytes, f"a frame of {self.width} x {self.height} pixels")

    @classmethod
    def photograph(cls, height: int, width: int, samples: int, bits: int = 8) -> FrameHeader:
        """Return a gray or RGB header, whose last sample is alpha if `samples` is even."""
        dtype = np.dtype(np.uint8 if bits <= 8 else np.uint16)
        alpha = () if samples % 2 else (samples - 1,)
        return cls(height, width, samples, dtype, samples >= 3, alpha, bits=bits if bits % 8 else None)

    @property
    def bytes(self) -> int:
        return self.height * self.width * self.samples * self.dtype.itemsize

    @property
    def depth(self) -> int:
        return self.bits or 8 * self.dtype.itemsize

    @property
    def video_depth(self) -> int:
        """The smallest AVIF or HEIC depth that is at least `depth`."""
        return next(bits for bits in (8, 10, 12) if bits >= self.depth)


@dataclass
class Metadata:
    """The metadata that conversions between formats preserve.

    Attributes:
        exif: A TIFF structure, without JPEG's "Exif" prefix.
        cicp: The H.273 codes of the primaries and the transfer function.
        durations: Each frame's duration in milliseconds, for an animation.
        loop_count: The number of repetitions of an animation; 0 is infinite.
        ome_images: For each series of a microscope file, the attributes of its OME Image, as keyword
            arguments of `tifffile.OmeXml.addimage`.
    """

    icc: bytes = b""
    exif: bytes = b""
    xmp: bytes = b""
    dpi: tuple[float, float] | None = None
    cicp: tuple[int, int] | None = None
    durations: list[float] = field(default_factory=list)
    loop_count: int = 0
    ome_images: list[dict[str, Any]] = field(default_factory=list)

    @property
    def orientation(self) -> int:
        """The EXIF orientation, from 1 to 8."""
        if not self.exif:
            return 1
        from tfwave.images.exif import read_orientation

        return read_orientation(self.exif)


class ImageReader:
    """An open image file. Its header has been read and checked; pixels are decoded on demand.

    Attributes:
        layouts: The size, dtype and samples of each frame.
        is_camera_raw: Whether the frames are sensor data, which other formats get through `develop`.
        native_only_content: A noun phrase for content that prevents conversion to any other format, or "".
        dtype_specific_content: A noun phrase for calibration that an output of another dtype loses, or "".
        format_specific_content: Noun phrases, such as "the gain map", for what a conversion drops.
        frame_order: The indices in the order in which `frames` yields them, or None for file order.
        notes: What was copied without denoising, changed or dropped, for the file's result line. The list
            is complete once the output is written.
    """

    layouts: list[FrameHeader]
    is_camera_raw = False
    native_only_content = ""
    dtype_specific_content = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self.format_specific_content: list[str] = []
        self.frame_order: list[int] | None = None

    def configure(self, options: ReadOptions) -> None:
        """Apply `options`. `open_image` calls this once, after construction."""

    def add_note(self, note: str) -> None:
        """Append `note`, such as "dropped the audio track", to `notes` unless it is there already."""
        if note not in self.notes:
            self.notes.append(note)

    @cached_property
    def positions(self) -> list[FramePosition | None]:
        """The position of each frame in its stack."""
        return [None] * len(self.layouts)

    @cached_property
    def metadata(self) -> Metadata:
        """The color profile, EXIF and other metadata that a conversion carries over."""
        return Metadata()

    def decode(self) -> Iterator[np.ndarray]:
        """Yield each frame's pixels, in any shape that reshapes to its layout."""
        raise NotImplementedError

    def frames(self) -> Iterator[Frame]:
        """Decode the frames one at a time.

        Yields:
            One frame for each entry of `layouts`.

        Raises:
            FileError: If the pixel data is corrupt.
        """
        with wrap_file_errors(self.path):
            for index, pixels in zip(
                self.frame_order or range(len(self.layouts)), self.decode(), strict=True
            ):
                yield self._create_frame(index, pixels)

    def _create_frame(self, index: int, pixels: np.ndarray) -> Frame:
        layout = self.layouts[index]
        return Frame(
            pixels.reshape(layout.height, layout.width, layout.samples).astype(layout.dtype, copy=False),
            layout.rgb,
            layout.alpha,
            layout.premultiplied,
            layout.nodata,
            layout.mosaic,
            self.positions[index],
        )

    def keep_format(self) -> None:
        """Prepare for output in the same format, which may add frames that conversions omit."""

    def develop(self, frames: Iterator[Frame], bits: int) -> ImageReader:
        """Return a reader of the RGB image, with `bits` per sample, that camera raw `frames` render to."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class RandomAccessReader(ImageReader):
    """A reader of stacks, whose frames can be decoded in any order."""

    options = ReadOptions()

    def decode_frame(self, index: int) -> np.ndarray:
        """Return the pixels of one frame, in any shape that reshapes to its layout."""
        raise NotImplementedError

    def read_frame(self, index: int) -> Frame:
        """Decode the frame of `layouts[index]`.

        Raises:
            FileError: If the pixel data is corrupt.
        """
        with wrap_file_errors(self.path):
            return self._create_frame(index, self.decode_frame(index))

    def decode(self) -> Iterator[np.ndarray]:
        return map(self.decode_frame, self.frame_order or range(len(self.layouts)))

    def configure(self, options: ReadOptions) -> None:
        self.options = options
        if options.axes:
            self._relabel_axes(options.axes.upper())
        if options.neighbors != "none":
            sizes = [layout.bytes for layout in self.layouts]
            self.frame_order = order_by_sequence(self.positions, sizes, options.neighbors)

    def _relabel_axes(self, axes: str) -> None:
        """Apply `axes` to each series with that many dimensions. One such series is required."""
        outer_axes = "".join(axis for axis in axes if axis not in "YXS")
        match_count = 0
        for index, (layout, position) in enumerate(zip(self.layouts, self.positions, strict=True)):
            has_channel_samples = layout.samples > 1 and "S" not in axes
            if position and (
                relabeled := relabel_position(position, outer_axes[: len(outer_axes) - has_channel_samples])
            ):
                self.positions[index] = relabeled
                match_count += 1
                if has_channel_samples:
                    self.layouts[index] = replace(layout, rgb=False, alpha=(), premultiplied=False)
        layout, position = self.layouts[0], self.positions[0]
        if position and not (match_count and axes.isalpha() and axes.count("Y") == axes.count("X") == 1):
            shape = [*(size for size in position.shape if size > 1), layout.height, layout.width]
            shape += [layout.samples] * (layout.samples > 1)
            raise InputError(
                f"axes={axes!r} must have one letter, with one Y and one X, for each axis of {tuple(shape)}"
            )
