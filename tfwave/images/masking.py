"""Keeping nodata values and premultiplied alpha valid across denoising."""

from dataclasses import replace

import numpy as np

from tfwave.images.frame import Frame


def mask_nodata(frame: Frame) -> Frame:
    """Return `frame` as floats with NaN at its nodata pixels, or `frame` itself if it has none."""
    if frame.nodata is None or not (mask := _find_nodata(frame)).any():
        return frame
    pixels = frame.pixels.astype(np.result_type(frame.pixels.dtype, np.float32))
    pixels[mask] = np.nan
    return replace(frame, pixels=pixels)


def restore_constraints(noisy: Frame, denoised: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """Restore nodata values, move valid pixels off the nodata value, and limit premultiplied color.

    Args:
        noisy: The frame as it was read, before `mask_nodata`.
        denoised: Its denoised pixels, in the same units. They may be modified in place.
        dtype: The dtype of the result. Defaults to that of `noisy`.

    Returns:
        The pixels to store.
    """
    dtype = np.dtype(dtype or noisy.pixels.dtype)
    pixels = denoised
    if pixels.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pixels = np.rint(np.nan_to_num(pixels), dtype=np.float64)
        pixels = pixels.clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    pixels = pixels.astype(dtype, copy=False)
    if noisy.premultiplied and noisy.alpha:
        alpha = noisy.pixels[..., noisy.alpha[0], None]
        # Emissive and HDR pixels exceed alpha in the input; only those may exceed it in the result.
        np.minimum(pixels, alpha, out=pixels, where=noisy.pixels <= alpha, casting="unsafe")
        np.copyto(pixels, noisy.pixels, where=alpha == 0, casting="unsafe")
        pixels[..., noisy.alpha] = noisy.pixels[..., noisy.alpha]
    if noisy.nodata is not None:
        mask = _find_nodata(noisy)
        collisions = _find_nodata(replace(noisy, pixels=pixels)) & ~mask
        values, original = pixels[collisions], noisy.pixels[collisions]
        if dtype.kind == "f":
            pixels[collisions] = np.nextafter(values, original.astype(dtype))
        else:
            pixels[collisions] = np.where(original > values, values + 1, values - 1)
        pixels[mask] = noisy.pixels[mask]
    return pixels


def _find_nodata(frame: Frame) -> np.ndarray:
    with np.errstate(over="ignore"):
        mask = frame.pixels == frame.nodata
    mask[..., frame.alpha] = False
    return mask
