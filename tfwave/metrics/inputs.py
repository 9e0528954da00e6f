"""Input validation for the metrics."""

import numpy as np

from tfwave.errors import InputError


def as_image(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` as float32 height x width x channels.

    Raises:
        InputError: If `pixels` is not one non-empty float image.
    """
    pixels = np.asarray(pixels)
    if pixels.dtype.kind != "f":
        raise InputError(
            f"metrics take floats with white at 1, not {pixels.dtype}: see tfwave.images.to_float32"
        )
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise InputError(f"metrics take one image, height x width (x channels), not shape {pixels.shape}")
    return np.atleast_3d(pixels.astype(np.float32, copy=False))


def as_pair(
    reference: np.ndarray, image: np.ndarray, metric: str, min_size: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return both images converted by `as_image`.

    Raises:
        InputError: If their shapes differ, or the height or width is below `min_size`.
    """
    reference, image = as_image(reference), as_image(image)
    if reference.shape != image.shape:
        raise InputError(f"{metric} compares images of one shape, not {reference.shape} and {image.shape}")
    height, width, _ = image.shape
    if min(height, width) < min_size:
        raise InputError(f"{metric} needs at least {min_size} x {min_size} pixels, not {width} x {height}")
    return reference, image


def require_gray_or_rgb(image: np.ndarray, metric: str) -> None:
    """Raise InputError naming `metric` unless `image` has 1 or 3 channels."""
    if image.shape[-1] not in (1, 3):
        raise InputError(f"{metric} takes gray or RGB images, not {image.shape[-1]} channels")
