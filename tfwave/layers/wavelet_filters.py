"""Two-dimensional filter banks of PyWavelets' orthogonal wavelets."""

import numpy as np
import pywt


def get_analysis_filters(wavelet: str) -> np.ndarray:
    """Return the orthonormal filters of the approximation band and the three detail bands.

    Args:
        wavelet: The PyWavelets name of an orthogonal wavelet.

    Returns:
        A float64 array of 4 x taps x taps.

    Raises:
        ValueError: If `wavelet` is unknown or not orthogonal.
    """
    if wavelet not in pywt.wavelist(kind="discrete") or not pywt.Wavelet(wavelet).orthogonal:
        raise ValueError(
            f"`wavelet` must be orthogonal, such as 'haar', 'db3', 'sym4' or 'coif2'; got {wavelet!r}"
        )
    _, _, low, high = pywt.Wavelet(wavelet).filter_bank
    return np.stack([np.outer(rows, columns) for columns in (low, high) for rows in (low, high)])


def compute_synthesis_filters(analysis: np.ndarray) -> np.ndarray:
    """Express the transposed transform as four filters, one for each pixel of a 2x2 output cell.

    Args:
        analysis: The result of `get_analysis_filters`.

    Returns:
        4 x taps x taps filters that apply, at stride 2, to the four bands interleaved in space.
    """
    taps = analysis.shape[-1]
    # Axes: band row, band column, row shift, corner row, column shift, corner column.
    parts = analysis.reshape(2, 2, taps // 2, 2, taps // 2, 2)[:, :, ::-1, :, ::-1]
    return parts.transpose(3, 5, 2, 0, 4, 1).reshape(4, taps, taps)
