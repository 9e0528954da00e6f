"""Feature similarity (Zhang, Zhang, Mou and Zhang, 2011), on Kovesi's phase congruency (1999)."""

import functools

import numpy as np
from scipy import fft, ndimage

from tfwave.metrics.inputs import as_pair, require_gray_or_rgb

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], np.float32)
_SCHARR = np.outer([3, 10, 3], [1, 0, -1]) / 16
_WAVELENGTHS = (6, 12, 24, 48)
_ORIENTATIONS = 4


def fsim(reference: np.ndarray, image: np.ndarray) -> float:
    """Compute FSIM (gray) or FSIMc (RGB), with the paper's constants and downsampling to 256 pixels.

    Args:
        reference: The clean float image in 0..1, height x width or height x width x channels.
        image: The image to score, of the same shape.

    Returns:
        The FSIM, which is 1 for equal images.

    Raises:
        InputError: If an image is not float, is neither gray nor RGB, or the shapes differ.
    """
    reference, image = as_pair(reference, image, "FSIM", min_size=2)
    require_gray_or_rgb(image, "FSIM")
    planes = np.stack([_downsample_planes(reference), _downsample_planes(image)], axis=1)
    congruency = np.stack([_compute_phase_congruency(luma) for luma in planes[0]])
    gradients = np.hypot(
        *(ndimage.convolve(planes[0], k[None], mode="constant") for k in (_SCHARR, _SCHARR.T))
    )
    similarity = _compute_similarity(congruency, 0.85) * _compute_similarity(gradients, 160)
    if len(planes) == 3:
        chroma = _compute_similarity(planes[1], 200) * _compute_similarity(planes[2], 200)
        similarity *= (chroma.astype(np.complex64) ** 0.03).real
    weights = congruency.max(axis=0)
    # Flat images have no features to weight by.
    return float(np.average(similarity, weights=weights if weights.any() else None))


def _compute_similarity(pair: np.ndarray, constant: float) -> np.ndarray:
    return (2 * pair[0] * pair[1] + constant) / (pair[0] ** 2 + pair[1] ** 2 + constant)


def _downsample_planes(image: np.ndarray) -> np.ndarray:
    """Y, or Y, I and Q, on the 0..255 scale, averaged over blocks so that the shorter side is near 256."""
    factor = max(1, int(min(image.shape[:2]) / 256 + 0.5))
    height, width = (size // factor for size in image.shape[:2])
    blocks = image[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    reduced = 255 * blocks.mean(axis=1).mean(axis=2)
    return np.moveaxis(reduced @ _YIQ.T if reduced.shape[-1] == 3 else reduced, -1, 0)


@functools.lru_cache(maxsize=2)
def _build_filter_bank(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Log-Gabor filters, orientations x scales x frequencies, and each orientation's noise factor.

    That factor takes the median amplitude at the finest scale to the threshold on the energy.
    """
    v, u = np.meshgrid(*(fft.fftfreq(n) * n / (n - n % 2) for n in (height, width)), indexing="ij")
    radius = np.hypot(u, v)
    radius[0, 0] = 1
    radial = np.exp(-0.5 * (np.log(np.multiply.outer(_WAVELENGTHS, radius)) / np.log(0.55)) ** 2)
    radial /= 1 + (radius / 0.45) ** 30
    radial[:, 0, 0] = 0
    step = np.pi / _ORIENTATIONS
    angles = np.angle(np.exp(1j * (np.arctan2(-v, u) - step * np.arange(_ORIENTATIONS)[:, None, None])))
    filters = np.exp(-0.5 * (angles * 1.2 / step) ** 2)[:, None] * radial

    summed_power = (fft.ifft2(filters.sum(axis=1), norm="ortho").real ** 2).sum(axis=(1, 2))
    rayleigh = np.sqrt(summed_power / (filters[:, 0] ** 2).sum(axis=(1, 2)) / np.log(2))
    # Two deviations above the Rayleigh mean; 1.7 is Kovesi's correction for this form of the energy.
    factors = rayleigh * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
    return filters.astype(np.float32), factors.astype(np.float32)


def _compute_phase_congruency(luma: np.ndarray) -> np.ndarray:
    spectrum = fft.fft2(luma - luma.mean())
    energy, amplitude = np.zeros_like(luma), np.zeros_like(luma)
    for filters, noise_factor in zip(*_build_filter_bank(*luma.shape), strict=True):
        responses = fft.ifft2(spectrum * filters)
        amplitudes = np.abs(responses)
        total = responses.sum(axis=0)
        aligned = responses * np.conj(total / (np.abs(total) + 1e-4))
        agreement = (aligned.real - np.abs(aligned.imag)).sum(axis=0)
        energy += np.maximum(agreement - noise_factor * np.median(amplitudes[0]), 0)
        amplitude += amplitudes.sum(axis=0)
    return energy / (amplitude + 1e-4)
