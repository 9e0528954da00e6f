"""The estimated rounding loss, against the loss measured on simulated images."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import tfwave
from tests.sample_images import photograph, psnr, with_noise
from tfwave.images.frame import Frame
from tfwave.inference.axes import split_frames

CELL = data.cell()[330:458, 360:488] / 255


def create_spots():
    """Return blurred spots with a peak of 1 in one corner of a background of exactly 0."""
    spots = np.zeros((128, 128))
    spots[tuple(np.random.default_rng(0).integers(8, 56, (2, 12)))] = 1
    spots = ndimage.gaussian_filter(spots, 2.5)
    return spots / spots.max()


def check_decision(clean, noisy, expected, **settings):
    """Assert that the true and the estimated loss are both over 1 dB if `expected`, and else both under."""
    noisy, axes = noisy.astype("uint16"), "TYX"[-noisy.ndim :]
    denoiser = tfwave.Denoiser(**settings)
    true_loss = psnr(denoiser.replace(dtype="float32")(noisy, axes), clean) - psnr(
        denoiser(noisy, axes), clean
    )
    estimated_loss = denoiser.estimate_rounding_loss(split_frames(noisy, axes))
    assert (true_loss > 1, estimated_loss > 1) == (expected, expected), (true_loss, estimated_loss)


@pytest.mark.parametrize(
    ("photons", "expected"), [(0.3, True), (3, True), (15, True), (300, False), (3000, False)]
)
def test_estimate_agrees_with_true_loss_for_photon_noise(photons, expected):
    check_decision(CELL * photons + 100, np.random.default_rng(0).poisson(CELL * photons) + 100, expected)


@pytest.mark.parametrize(("sigma", "expected"), [(1, True), (12, False)])
def test_estimate_agrees_with_true_loss_for_read_noise(sigma, expected):
    clean = create_spots() * 100 + 100.3
    check_decision(clean, np.rint(np.random.default_rng(0).normal(clean, sigma)), expected)


def test_bright_signal_on_zero_background_is_not_dim():
    """A deconvolved or background-subtracted image has a sigma near 0 except in its bright parts."""
    clean = create_spots() * 4000
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), 0.8)
    check_decision(clean, np.rint(clean + noise / noise.std() * np.sqrt(clean)).clip(0), False)


def test_estimate_accounts_for_strength():
    check_decision(CELL * 15, np.random.default_rng(0).poisson(CELL * 15), False, strength=0.2)


def test_estimate_agrees_with_true_loss_for_stack():
    clean = np.stack([CELL[:64, :64] * 10] * 5)
    check_decision(clean, np.random.default_rng(0).poisson(clean), True)


def test_estimate_ignores_nodata():
    noisy = np.random.default_rng(0).poisson(CELL * 3).astype("int16")
    noisy[:50] = -9999
    assert tfwave.Denoiser().estimate_rounding_loss(Frame(noisy[..., None], nodata=-9999)) > 1


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 40, 1), (33, 47, 3), (20, 20, 2)])
@pytest.mark.parametrize("mosaic", ["auto", "RGGB", "CMYG"])
def test_estimate_is_finite_for_any_layout(shape, mosaic):
    frame = Frame(np.random.default_rng(0).poisson(2, shape).astype("uint16"), rgb=shape[-1] == 3)
    assert 0 <= tfwave.Denoiser(mosaic=mosaic).estimate_rounding_loss(frame) < 40


def test_estimate_is_zero_for_floats_and_clean_images():
    drawing = (np.indices((64, 64, 1)).sum(0) // 16 % 2).astype("uint8")
    smooth = ndimage.gaussian_filter(photograph(96, 96, gray=True) * 255, 3).round().astype("uint16")
    frames = [Frame(with_noise(photograph(64, 64)), True), Frame(drawing), Frame(smooth[..., None])]
    assert tfwave.Denoiser().estimate_rounding_loss(frames) == 0


def test_estimate_denoises_small_fraction_of_image(monkeypatch):
    denoiser, pixel_counts = tfwave.Denoiser(), []
    run_network = denoiser.engine.run

    def count_pixels(tiles, context):
        pixel_counts.append(tiles.size)
        return run_network(tiles, context)

    monkeypatch.setattr(denoiser.engine, "run", count_pixels)
    noisy = np.random.default_rng(0).poisson(np.tile(CELL, (2, 2)) * 3).astype("uint16")
    assert denoiser.estimate_rounding_loss(Frame(noisy[..., None])) > 1
    assert sum(pixel_counts) <= noisy.size / 8
