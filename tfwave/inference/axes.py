"""Interpretation of an array's axes."""

from collections.abc import Iterator

import numpy as np

from tfwave.errors import InputError
from tfwave.images.frame import Frame, FramePosition


def resolve_axes(shape: tuple[int, ...], axes: str | None) -> str:
    """Return one upper-case tifffile letter for each axis of `shape`.

    Args:
        shape: The array's shape.
        axes: The caller's letters, or None for a gray, RGB or RGBA image.

    Raises:
        InputError: If `axes` does not match `shape`, or is None and `shape` is ambiguous.
    """
    if axes is None:
        if len(shape) != 2 and not (len(shape) == 3 and shape[2] in (1, 3, 4)):
            example = "TZCYX"[-len(shape) :] if len(shape) > 3 else "ZYX"
            raise InputError(
                f"an array of shape {shape} is not H x W, or H x W x 1, 3 or 4. Name its axes with "
                f'letters as in tifffile, such as axes="{example}"; S is RGB, and C is unrelated channels'
            )
        axes = "YXS"[: len(shape)]
    letters = str(axes).upper()
    if len(letters) != len(shape) or not letters.isalpha():
        raise InputError(f"axes={axes!r} must have one letter for each axis of the shape {shape}")
    if letters.count("Y") != 1 or letters.count("X") != 1 or letters.count("S") > 1:
        raise InputError(f"axes={axes!r} must have one Y, one X, and at most one S")
    return letters


def to_channels_last(array: np.ndarray, axes: str | None) -> np.ndarray:
    """Return a view of `array` whose last three axes are Y, X and S. `resolve_axes` describes `axes`."""
    letters = resolve_axes(array.shape, axes)
    last = [letters.index(letter) for letter in "YXS" if letter in letters]
    view = array.transpose(*(axis for axis in range(array.ndim) if axis not in last), *last)
    return view if "S" in letters else view[..., None]


def split_frames(array: np.ndarray, axes: str | None) -> Iterator[Frame]:
    """Return the frames of `array` as views, in C order. `resolve_axes` describes `axes`."""
    images, letters = to_channels_last(array, axes), resolve_axes(array.shape, axes)
    stack_axes = "".join(letter for letter in letters if letter not in "YXS")
    shape, samples = images.shape[:-3], images.shape[-1]
    rgb, alpha = samples in (3, 4), (3,) if samples == 4 else ()
    return (
        Frame(images[index], rgb, alpha, position=FramePosition(0, stack_axes, index, shape))
        for index in np.ndindex(shape)
    )
