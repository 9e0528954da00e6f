"""Classical denoisers. Each takes an image in 0..1 and the noise's standard deviation on that scale."""

import importlib.util
from collections.abc import Callable

import numpy as np
from skimage import restoration

from tfwave.errors import InputError


def _denoise_wavelet(noisy: np.ndarray, stddev: float) -> np.ndarray:
    return restoration.denoise_wavelet(
        noisy, stddev, wavelet="sym4", channel_axis=-1, convert2ycbcr=noisy.shape[-1] == 3
    )


def _denoise_non_local_means(noisy: np.ndarray, stddev: float) -> np.ndarray:
    # These are the settings of scikit-image's own example.
    return restoration.denoise_nl_means(
        noisy, patch_size=5, patch_distance=6, h=0.6 * stddev, sigma=stddev, channel_axis=-1
    )


def _denoise_bm3d(noisy: np.ndarray, stddev: float) -> np.ndarray:
    import bm3d

    return bm3d.bm3d_rgb(noisy, stddev) if noisy.shape[-1] == 3 else bm3d.bm3d(noisy[..., 0], stddev)


CLASSICAL_METHODS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "wavelet": _denoise_wavelet,
    "nlm": _denoise_non_local_means,
    "bm3d": _denoise_bm3d,
}


def list_installed_methods() -> list[str]:
    """Return the names in `CLASSICAL_METHODS` whose libraries are installed."""
    return [name for name in CLASSICAL_METHODS if name != "bm3d" or importlib.util.find_spec("bm3d")]


def load_classical_method(name: str) -> Callable[[np.ndarray, float | None], np.ndarray]:
    """Load a classical denoiser.

    Args:
        name: A key of `CLASSICAL_METHODS`.

    Returns:
        A function of an image and its sigma (0..255). It estimates sigma when that is None.

    Raises:
        InputError: If the method's library is not installed.
    """
    if name not in list_installed_methods():
        raise InputError(
            "BM3D is for non-commercial use only, so tfwave does not install it: run pip install bm3d"
        )

    def denoise(noisy: np.ndarray, sigma: float | None) -> np.ndarray:
        stddev = get_noise_stddev(noisy, sigma)
        return CLASSICAL_METHODS[name](noisy, stddev).reshape(noisy.shape) if stddev > 0 else noisy

    return denoise


def get_noise_stddev(noisy: np.ndarray, sigma: float | None) -> float:
    """Return `sigma` on the 0..1 scale or, if it is None, scikit-image's estimate from `noisy`."""
    if sigma is not None:
        return sigma / 255
    # A constant image gives an estimate of NaN.
    return float(np.nan_to_num(restoration.estimate_sigma(noisy, average_sigmas=True, channel_axis=-1)))
