"""Conversions of pixel values."""

import numpy as np

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def to_float32(pixels: np.ndarray) -> np.ndarray:
    """Convert pixels to float32.

    Args:
        pixels: Integers or floats of any shape.

    Returns:
        A new array. The range of an integer dtype is mapped onto 0..1; floats keep their values.
    """
    values = pixels.astype(np.float32)
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        values -= np.float32(limits.min)
        values /= np.float32(limits.max - limits.min)
    return values


def to_gray(pixels: np.ndarray) -> np.ndarray:
    """Convert pixels to BT.601 luma.

    Args:
        pixels: Channels-last gray or RGB pixels. Alpha is discarded.

    Returns:
        One channel of the same dtype. Integers are rounded, as in the gray benchmark datasets.
    """
    if pixels.shape[-1] < 3:
        return pixels[..., :1]
    luma = pixels[..., :3] @ _LUMA_WEIGHTS
    return (np.rint(luma) if pixels.dtype.kind in "iu" else luma).astype(pixels.dtype)[..., None]


def change_depth(pixels: np.ndarray, bits: int, new_bits: int) -> np.ndarray:
    """Rescale unsigned pixels of up to 16 bits to `new_bits`. A round trip via more bits is exact."""
    if bits == new_bits:
        return pixels
    table = np.rint(np.linspace(0, 2**new_bits - 1, 2**bits))
    return table.astype(np.uint8 if new_bits <= 8 else np.uint16)[pixels]


def as_c_contiguous(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` with C strides on every axis, even of length 1, as imagecodecs requires."""
    return pixels.ravel().reshape(pixels.shape)


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of stored `pixels` as displayed under the EXIF `orientation`."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def unorient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Invert `orient`."""
    return orient(pixels, {6: 8, 8: 6}.get(orientation, orientation))
