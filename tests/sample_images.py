"""Images and metrics that several test directories use."""

import numpy as np
import pytest
from skimage import data

needs_trained_weights = pytest.mark.xfail(reason="the conditioned GWNets' present weights miss this bound")


def pending(*values):
    """Return test parameters that are marked `needs_trained_weights`."""
    return pytest.param(*values, marks=needs_trained_weights)


def mark_slow_presets(names):
    """Return `names` as test parameters, of which only the default preset is not marked slow."""
    return [pytest.param(name, marks=[] if name == "gwnet-fast" else pytest.mark.slow) for name in names]


def photograph(height=160, width=160, gray=False):
    """Part of NASA's public-domain portrait of Eileen Collins, from 0 to 1."""
    pixels = data.astronaut()[:height, 100 : 100 + width] / 255
    return pixels.mean(-1) if gray else pixels


def with_noise(clean, sigma=25, seed=0):
    return (clean + np.random.default_rng(seed).normal(0, sigma / 255, clean.shape)).astype("float32")


def psnr(image, reference, white=1):
    return 10 * np.log10(white**2 / max(np.mean((np.asarray(image, float) - reference) ** 2), 1e-30))
