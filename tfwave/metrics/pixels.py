"""Peak signal-to-noise ratio."""

import numpy as np
from skimage import metrics

from tfwave.metrics.inputs import as_pair


def psnr(reference: np.ndarray, image: np.ndarray) -> float:
    """Compute the PSNR over all channels, with a peak of 1.

    Args:
        reference: The clean float image in 0..1, height x width or height x width x channels.
        image: The image to score, of the same shape.

    Returns:
        The PSNR in dB, which is infinite for equal images.

    Raises:
        InputError: If an image is not float, or the shapes differ.
    """
    with np.errstate(divide="ignore"):
        return float(metrics.peak_signal_noise_ratio(*as_pair(reference, image, "PSNR"), data_range=1))
