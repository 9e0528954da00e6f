"""The unit that passes between files and the denoiser."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Mosaic:
    """The color filter array (CFA) of an undemosaiced frame.

    Attributes:
        pattern: One string per row of the repeating cell, starting at `pixels[0, 0]`, with one letter
            (R, G, B, C, M, Y, W or E) per photosite. Bayer RGGB is `("RG", "GB")`.
        black_levels: The value of no light, in pixel units: one for all photosites, or one per photosite
            of the cell in row-major order. Empty if unknown.
        white_level: The saturation value, in pixel units, or None if unknown.
    """

    pattern: tuple[str, ...]
    black_levels: tuple[float, ...] = ()
    white_level: float | None = None


@dataclass(frozen=True)
class FramePosition:
    """The index of a frame in a stack.

    Attributes:
        series: The index of the stack in its file. Frames of different series are unrelated.
        axes: One tifffile letter per axis other than Y, X and S, such as "TZC". I and Q mark an axis that
            the file does not label.
        indices: The frame's index along each axis.
        shape: The length of each axis.
    """

    series: int
    axes: str
    indices: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def from_index(cls, series: int, axes: str, shape: tuple[int, ...], index: int) -> FramePosition:
        """Return the position of the frame at row-major `index` in a stack of `shape`."""
        indices = []
        for length in reversed(shape):
            index, remainder = divmod(index, length)
            indices.append(remainder)
        return cls(series, axes, tuple(reversed(indices)), shape)

    def find_neighbor_axis(self, neighbors: str = "auto") -> int | None:
        """Return the index in `axes` of the axis along which frames are neighbors.

        Args:
            neighbors: "T", "Z", "none", or "auto" for T, else Z. An unlabeled axis stands in for a missing
                one. Axes of length 1 are ignored.

        Returns:
            The axis index, or None if the frame has no neighbors.
        """
        letters = {"AUTO": "TZIQ", "T": "TIQ", "Z": "ZIQ", "NONE": ""}[neighbors.upper()]
        axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        return next((axis for letter in letters for axis in axes if self.axes[axis] == letter), None)

    def get_sequence_key(self, axis: int) -> Hashable:
        """Return a key that is equal for exactly the frames that differ only in `indices[axis]`."""
        return self.series, self.indices[:axis], self.indices[axis + 1 :]


@dataclass(frozen=True)
class Frame:
    """One image of a file or stack.

    Attributes:
        pixels: Height x width x samples, in the dtype and units of the source.
        rgb: Whether the first three samples are red, green and blue. All others are unrelated channels.
        alpha: The indices of the alpha samples, which are never denoised.
        premultiplied: Whether the other samples are multiplied by the first alpha sample.
        nodata: The value that marks a missing pixel, if any.
        mosaic: The color filter array, if the file declares one.
        position: The index in a stack, or None for an independent image.
    """

    pixels: np.ndarray
    rgb: bool = False
    alpha: tuple[int, ...] = ()
    premultiplied: bool = False
    nodata: float | None = None
    mosaic: Mosaic | None = None
    position: FramePosition | None = None

    def planes(self) -> list[slice]:
        """Return the sample ranges that are denoised together: one RGB triple, and each other sample."""
        first = 3 if self.rgb else 0
        singles = [slice(i, i + 1) for i in range(first, self.pixels.shape[-1]) if i not in self.alpha]
        return [slice(0, 3), *singles] if self.rgb else singles
