"""The steps around a network that make it valid for any image: normalization, masks and flux conservation.

Every function takes `ops`, which is `keras.ops` in a model or an export and `NUMPY` in the tiler. The
safeguards are therefore written once, and the tiler needs no Keras. Images here are N x C x H x W.
"""

from tfwave.safeguards.arrays import NUMPY
from tfwave.safeguards.mean_correction import compute_dither
from tfwave.safeguards.normalization import denormalize, normalize
from tfwave.safeguards.pipeline import compute_correction, get_denoised_channels, measure_images
from tfwave.safeguards.statistics import ImageStatistics, compute_finite_range, compute_statistics

__all__ = [
    "NUMPY",
    "ImageStatistics",
    "compute_correction",
    "compute_dither",
    "compute_finite_range",
    "compute_statistics",
    "denormalize",
    "get_denoised_channels",
    "measure_images",
    "normalize",
]
