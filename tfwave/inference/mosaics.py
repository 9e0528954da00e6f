"""Choosing the mosaic pattern of frames, and denoising a mosaic of any pattern with a gray network."""

import math
import re

import numpy as np

from tfwave.errors import InputError
from tfwave.images.frame import Frame
from tfwave.safeguards import NUMPY
from tfwave.safeguards.mosaics import BAYER_PATTERNS, detect_bayer

# The rows of a repeating cell of color filters, as in `Mosaic.pattern`. It is empty for any other image.
type Pattern = tuple[str, ...]

# The sigma and the radius of the filter that estimates each color's local mean.
COLOR_SIGMA, COLOR_RADIUS = 3, 9
# `limit_correction` measures DCT spectra in blocks of this size, and averages them over 3 x 3 blocks.
BLOCK_SIZE, BLOCK_NEIGHBORHOOD = 8, 3
# The noise is measured in bins of brightness, each from its smoothest blocks.
MAX_BIN_COUNT, MIN_BIN_SIZE, MIN_SMOOTH_BLOCK_COUNT = 8, 300, 16
# Two bands of the 63 AC coefficients, in order of the image's power in them.
LOW_POWER_BAND, HIGH_POWER_BAND = slice(0, 21), slice(31, 52)
# The power ratio of those bands up to which a spectrum is white noise, and from which it is only texture.
WHITE_POWER_RATIO, TEXTURE_POWER_RATIO = 1.3, 1.7
# A correction's scale, relative to the least-squares scale. Any value under 2 lowers the expected error.
MAX_RELATIVE_SCALE = 1.3


def parse_pattern(letters: str) -> Pattern:
    """Return the rows of a square pattern, such as "RGGB" or the 36 letters of X-Trans.

    Raises:
        InputError: If `letters` is not a square number, 4 or more, of color letters.
    """
    size = math.isqrt(len(letters))
    if size < 2 or size**2 != len(letters) or not re.fullmatch("[RGBCMYWE]+", letters.upper()):
        raise InputError(
            "mosaic must be auto, none, or the letters R, G, B, C, M, Y, W or E of a square cell row by row, "
            f"such as RGGB; got {letters!r}"
        )
    return tuple(letters.upper()[start : start + size] for start in range(0, size**2, size))


def select_patterns(frame: Frame, planes: np.ndarray, mosaic: str) -> list[Pattern]:
    """Return the pattern of each of the N x H x W x 1 `planes`.

    Args:
        frame: A frame of their batch. Only a frame with one sample is searched for an undeclared mosaic.
        planes: One gray plane of each frame.
        mosaic: "auto", "none" or the letters of a pattern.
    """
    if mosaic != "auto":
        return [() if mosaic == "none" else parse_pattern(mosaic)] * len(planes)
    if frame.mosaic or frame.pixels.shape[-1] > 1:
        return [frame.mosaic.pattern if frame.mosaic else ()] * len(planes)
    patterns = {offset: parse_pattern(name) for name, offset in BAYER_PATTERNS.items()}
    with np.errstate(all="ignore"):
        detections = zip(*detect_bayer(NUMPY, planes), strict=True)
    return [patterns[row, column] if is_mosaic else () for is_mosaic, row, column in detections]


def find_red_offset(pattern: Pattern) -> tuple[int, int] | None:
    """Return the row and the column of red if `pattern` is, or repeats, a Bayer cell, and otherwise None."""
    colors = np.array([list(row) for row in pattern])
    if colors.shape[0] % 2 or colors.shape[1] % 2:
        return None
    cell = colors[:2, :2]
    is_repeated = (colors == np.tile(cell, np.array(colors.shape) // 2)).all()
    return BAYER_PATTERNS.get("".join(cell.flat)) if is_repeated else None


def remove_pattern(planes: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Return N x H x W x 1 `planes` as floats, with each color's local mean replaced by that of all colors.

    The result looks like a gray image and has the mosaic's noise, so its correction applies to the mosaic.
    """
    pixels = planes.astype(np.result_type(planes.dtype, np.float32))
    colors = np.array([list(row) for row in pattern], "S1")
    colors = np.pad(colors, [(0, size) for size in planes.shape[1:3]], "wrap")[
        None, : planes.shape[1], : planes.shape[2], None
    ]
    is_finite = np.isfinite(pixels)
    total_sums, total_weights = np.zeros_like(pixels), np.zeros_like(pixels)
    for color in sorted(set("".join(pattern))):
        mask = is_finite & (colors == color.encode())
        sums = _blur(np.where(mask, pixels, 0))
        weights = (
            _blur_periodic_mask(mask, pattern, pixels.dtype)
            if is_finite.all()
            else _blur(mask.astype(pixels.dtype))
        )
        total_sums += sums
        total_weights += weights
        np.subtract(pixels, np.divide(sums, weights, out=sums, where=mask), out=pixels, where=mask)
    return np.add(pixels, total_sums / total_weights, out=pixels, where=is_finite)


def _blur(planes: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(planes, COLOR_SIGMA, radius=COLOR_RADIUS, axes=(1, 2))


def _blur_periodic_mask(mask: np.ndarray, pattern: Pattern, dtype: np.dtype) -> np.ndarray:
    """Return `_blur` of a mask that repeats like `pattern`, from its borders and one interior cell."""
    source_indices, result_indices = [], []
    for length, period in zip(mask.shape[1:3], (len(pattern), len(pattern[0])), strict=True):
        omitted_count = max((length - 2 * COLOR_RADIUS) // period - 1, 0) * period
        indices = np.arange(length)
        first_repeat = np.minimum(indices, COLOR_RADIUS + (indices - COLOR_RADIUS) % period)
        source_indices.append(slice(length - omitted_count))
        result_indices.append(
            np.where(indices < length - COLOR_RADIUS, first_repeat, indices - omitted_count)
        )
    weights = _blur(mask[:1, *source_indices].astype(np.float64)).astype(dtype)
    return weights.take(result_indices[1], 2).take(result_indices[0], 1)


def limit_correction(change: np.ndarray, flattened: np.ndarray, strength: float, noise_scale: float) -> None:
    """Scale a correction down, in place, wherever it would raise the expected squared error.

    Along color edges `remove_pattern` leaves a pattern, which a gray network takes for noise. A Wiener filter
    gives an estimate `n` of the noise that does not depend on the network. Adding `t * change` alters the
    squared error by `t^2 |change|^2 + 2 t <change, n>`, which is negative for `t` up to twice the
    least-squares scale `-<change, n> / |change|^2`.

    Args:
        change: The H x W correction of `flattened`, which is zero at pixels that must not change.
        flattened: The H x W result of `remove_pattern`.
        strength, noise_scale: The settings that `change` was computed with.
    """
    from scipy.fft import dctn
    from scipy.ndimage import zoom

    if not (unit := np.abs(change).mean(dtype=np.float64).item()):
        return
    is_finite = np.isfinite(flattened)
    is_measured = _split_blocks((change != 0) | ~is_finite).mean((2, 3)) > 0.95
    # The units of `change` keep the squares within the range of float32.
    image = np.where(is_finite, flattened - flattened.mean(where=is_finite), 0) / unit
    image = _split_blocks(image.clip(-1e9, 1e9).astype(np.float32))
    is_missing = _split_blocks(~is_finite)
    levels = image.sum((2, 3)) / np.maximum((~is_missing).sum((2, 3)), 1)
    np.copyto(image, levels[..., None, None], where=is_missing)
    spectra = dctn(image, axes=(2, 3), norm="ortho", overwrite_x=True).reshape(*levels.shape, -1)[..., 1:]
    del image
    power = _average_blocks(spectra**2) + 1e-12
    variance = _estimate_noise_variance(spectra, power, levels, is_measured, noise_scale)

    noise = spectra * np.minimum(variance[..., None] / power, 1)
    del spectra, power
    correction = dctn(_split_blocks(change / (unit * strength)), axes=(2, 3), norm="ortho", overwrite_x=True)
    correction = correction.reshape(*levels.shape, -1)
    covariance = _average_blocks(-np.vecdot(correction[..., 1:], noise))
    energy = _average_blocks(np.vecdot(correction, correction))
    scale = np.clip(MAX_RELATIVE_SCALE * covariance / (energy + 1e-12), 0, 1)
    change *= zoom(scale, BLOCK_SIZE, order=1, grid_mode=True, mode="nearest")[
        : len(change), : change.shape[1]
    ]


def _split_blocks(image: np.ndarray) -> np.ndarray:
    """Return `image` as block rows x block columns x `BLOCK_SIZE` x `BLOCK_SIZE`, with reflected edges."""
    padded = np.pad(image, [(0, -size % BLOCK_SIZE) for size in image.shape], "reflect")
    return padded.reshape(len(padded) // BLOCK_SIZE, BLOCK_SIZE, -1, BLOCK_SIZE).swapaxes(1, 2).copy()


def _average_blocks(values: np.ndarray) -> np.ndarray:
    from scipy.ndimage import convolve1d

    # The running sum of `uniform_filter` would lose the precision of small values that follow large ones.
    weights = np.full(BLOCK_NEIGHBORHOOD, 1 / BLOCK_NEIGHBORHOOD)
    return convolve1d(convolve1d(values, weights, 0), weights, 1)


def _estimate_noise_variance(
    spectra: np.ndarray, power: np.ndarray, levels: np.ndarray, is_measured: np.ndarray, noise_scale: float
) -> np.ndarray:
    """Return each block's noise variance, which is 0 if noise cannot be distinguished from texture.

    Args:
        spectra: The AC coefficients of each block.
        power: Their squares, averaged over neighboring blocks.
        levels: The mean of each block.
        is_measured: Whether a block is free of saturated and masked pixels.
        noise_scale: The factor on the noise's sigma. It also scales the limits on the power ratio.
    """
    indices = np.flatnonzero(is_measured)
    if len(indices) < 2:
        return np.zeros_like(levels)
    indices = indices[np.argsort(levels.flat[indices])]
    roughness, spectra = np.log(power).mean(-1).ravel(), spectra.reshape(levels.size, -1)
    bin_levels, variances = [], []
    for members in np.array_split(indices, np.clip(len(indices) // MIN_BIN_SIZE, 1, MAX_BIN_COUNT)):
        smooth_count = min(max(2 * math.isqrt(len(members)), MIN_SMOOTH_BLOCK_COUNT), len(members) // 2)
        smooth, rough = np.split(members[np.argsort(roughness[members])], [smooth_count])
        # Sorting by the smooth blocks' own power would make white noise look colored.
        order = np.argsort((spectra[rough] ** 2).mean(0))
        smooth_power = (spectra[smooth] ** 2).mean(0)[order]
        low, high = smooth_power[LOW_POWER_BAND].mean(), smooth_power[HIGH_POWER_BAND].mean()
        ratio = high / (low * max(noise_scale, 1) ** 2 + 1e-12)
        variances.append(np.interp(ratio, (WHITE_POWER_RATIO, TEXTURE_POWER_RATIO), ((low + high) / 2, 0)))
        bin_levels.append(levels.flat[members].mean())
    # Noise does not fall as the level rises, so a darker bin is a lower bound for a brighter one.
    return np.interp(levels, bin_levels, np.maximum.accumulate(variances) * noise_scale**2).astype(np.float32)
