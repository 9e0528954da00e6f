"""Structural similarity (Wang, Bovik, Sheikh and Simoncelli, 2004)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfwave.metrics.inputs import as_pair

WINDOW_SIZE = 11
_MARGIN = WINDOW_SIZE - 1
_C1, _C2 = 0.01**2, 0.03**2
# A strip of this many rows and columns of windows fits the cache, and is too small to start BLAS threads.
_BLOCK, _COLUMNS = 16, 256


def _build_blur_matrix() -> np.ndarray:
    """The banded matrix that takes `_BLOCK + _MARGIN` samples to `_BLOCK` Gaussian means."""
    taps = np.exp(-0.5 * ((np.arange(WINDOW_SIZE) - WINDOW_SIZE // 2) / 1.5) ** 2)
    rows = [np.pad(taps / taps.sum(), (i, _BLOCK - 1 - i)) for i in range(_BLOCK)]
    return np.array(rows, np.float32)


_BLUR = _build_blur_matrix()
_BLUR_TRANSPOSED = np.ascontiguousarray(_BLUR.T)


def ssim(reference: np.ndarray, image: np.ndarray) -> float:
    """Compute the mean SSIM over channels and all complete 11 x 11 Gaussian windows (sigma 1.5).

    This equals `tf.image.ssim`, and scikit-image's with `gaussian_weights=True, use_sample_covariance=False`.

    Args:
        reference: The clean float image in 0..1, height x width or height x width x channels.
        image: The image to score, of the same shape.

    Returns:
        The SSIM, which is 1 for equal images.

    Raises:
        InputError: If an image is not float, is smaller than 11 x 11, or the shapes differ.
    """
    reference, image = as_pair(reference, image, "SSIM", min_size=WINDOW_SIZE)
    height, width, channels = image.shape
    bands = [np.s_[:, left : left + _COLUMNS + _MARGIN] for left in range(0, width - _MARGIN, _COLUMNS)]
    total = sum(_sum_over_windows(reference[band], image[band]) for band in bands)
    return total / ((height - _MARGIN) * (width - _MARGIN) * channels)


def _sum_over_windows(x: np.ndarray, y: np.ndarray) -> float:
    """With s = x + y and d = x - y, SSIM needs four blurs and not five: those of s, d, s² and d².

    Both of its factors then have the form (a - b) / (a + b). For luminance a = mean(s)² + 2 C1 and
    b = mean(d)²; for structure a = var(s) + 2 C2 and b = var(d).
    """
    height, width, channels = x.shape
    blocks = -(-(width - _MARGIN) // _BLOCK)
    padded = blocks * _BLOCK + _MARGIN
    strip = np.zeros((4, _BLOCK + _MARGIN, padded, channels), np.float32)
    # The first blur also transposes, so the second runs along long rows and channels never need separating.
    columns = strip.reshape(4, _BLOCK + _MARGIN, -1).swapaxes(1, 2)
    vertical_blur = np.empty((4, padded * channels, _BLOCK), np.float32)
    windows = sliding_window_view(vertical_blur.reshape(4, padded, -1), _BLOCK + _MARGIN, axis=1)[:, ::_BLOCK]
    blurred = np.empty((4, blocks, _BLOCK, channels * _BLOCK), np.float32)
    moments = blurred.reshape(4, blocks * _BLOCK, channels, _BLOCK)
    means, variances = moments[:2], moments[2:]
    luminance, structure = factors = np.empty_like(means)

    total = 0.0
    for top in range(0, height - _MARGIN, _BLOCK):
        rows = min(_BLOCK + _MARGIN, height - top)
        np.add(x[top : top + rows], y[top : top + rows], out=strip[0, :rows, :width])
        np.subtract(x[top : top + rows], y[top : top + rows], out=strip[1, :rows, :width])
        np.square(strip[:2], out=strip[2:])
        np.matmul(columns, _BLUR_TRANSPOSED, out=vertical_blur)
        np.matmul(_BLUR, windows.swapaxes(2, 3), out=blurred)
        variances -= np.square(means, out=means)
        for factor, (a, b), constant in zip(factors, (means, variances), (_C1, _C2), strict=True):
            a += 2 * constant
            np.subtract(a, b, out=factor)
            factor /= np.add(a, b, out=a)
        luminance *= structure
        total += float(luminance[: width - _MARGIN, :, : rows - _MARGIN].sum())
    return total
