import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, metrics

from tfwave.errors import InputError
from tfwave.metrics import fsim, psnr, ssim


def load_photograph(name):
    return np.atleast_3d(getattr(data, name)() / np.float32(255))


def add_noise(image, sigma):
    return np.clip(image + np.random.default_rng(0).normal(0, sigma, image.shape), 0, 1).astype(np.float32)


def compute_reference_ssim(reference, image):
    return metrics.structural_similarity(
        reference.astype(float),
        image.astype(float),
        gaussian_weights=True,
        use_sample_covariance=False,
        data_range=1,
        channel_axis=-1,
    )


@given(st.integers(11, 70), st.integers(11, 800), st.integers(1, 4), st.floats(0.002, 0.5))
@example(11, 11, 1, 0.1)
@example(26, 266, 3, 0.1)
@example(27, 267, 3, 0.1)
def test_ssim_equals_scikit_image_at_any_size(height, width, channels, sigma):
    clean = np.resize(load_photograph("camera")[100:], (height, width, channels))
    noisy = add_noise(clean, sigma)
    # A lone window has float32's rounding, which a whole photograph averages away.
    assert ssim(clean, noisy) == pytest.approx(compute_reference_ssim(clean, noisy), abs=2e-4)


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_ssim_keeps_its_precision_on_flat_images(level):
    clean = np.full((64, 64, 1), level, np.float32)
    noisy = add_noise(clean, 0.02)
    assert ssim(clean, noisy) == pytest.approx(compute_reference_ssim(clean, noisy), abs=1e-4)


@pytest.mark.slow
def test_psnr_and_ssim_equal_tensorflow():
    import tensorflow as tf

    clean = load_photograph("chelsea")
    noisy = add_noise(clean, 0.1)
    assert ssim(clean, noisy) == pytest.approx(float(tf.image.ssim(clean, noisy, 1.0)), abs=2e-5)
    assert psnr(clean, noisy) == pytest.approx(float(tf.image.psnr(clean, noisy, 1.0)), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "blurred", "noisy"), [("astronaut", 0.91792, 0.90194), ("camera", 0.90129, 0.80851)]
)
def test_fsim_equals_piq(name, blurred, noisy):
    """The expected values are those of `piq.fsim`, version 0.8.0."""
    clean = load_photograph(name)
    assert fsim(clean, ndimage.gaussian_filter(clean, (2, 2, 0))) == pytest.approx(blurred, abs=1e-4)
    assert fsim(clean, add_noise(clean, 0.1)) == pytest.approx(noisy, abs=1e-4)


@pytest.mark.parametrize(
    "image", [load_photograph("chelsea")[:45, :31], np.zeros((20, 20)), np.ones((20, 20))]
)
def test_metrics_are_maximal_for_equal_images(image):
    assert (psnr(image, image), ssim(image, image)) == (math.inf, 1)
    assert fsim(image, image) == pytest.approx(1)


@pytest.mark.parametrize("metric", [psnr, ssim, fsim])
def test_metrics_ignore_memory_layout_and_keep_inputs(metric):
    clean = load_photograph("camera")[100:160, 200:250, 0]
    noisy = add_noise(clean, 0.1)
    clean.flags.writeable = noisy.flags.writeable = False
    assert metric(np.asfortranarray(clean, float), noisy[..., None]) == pytest.approx(metric(clean, noisy))


@pytest.mark.parametrize(
    ("metric", "reference", "image", "message"),
    [
        (psnr, np.zeros((12, 12)), np.zeros((12, 12, 3)), "one shape"),
        (psnr, np.zeros((12, 12), np.uint8), np.zeros((12, 12)), "not uint8"),
        (psnr, np.zeros((2, 12, 12, 3)), np.zeros((2, 12, 12, 3)), "one image"),
        (ssim, np.zeros((10, 40)), np.zeros((10, 40)), "at least 11 x 11 pixels, not 40 x 10"),
        (fsim, np.zeros((12, 12, 2)), np.zeros((12, 12, 2)), "gray or RGB"),
    ],
)
def test_metrics_reject_invalid_images(metric, reference, image, message):
    with pytest.raises(InputError, match=message):
        metric(reference, image)
