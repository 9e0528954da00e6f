import numpy as np
import pytest

import tfwave
from tests.sample_images import mark_slow_presets, photograph, psnr, with_noise
from tfwave.safeguards import NUMPY
from tfwave.safeguards.masks import detect_outliers

PRESETS = mark_slow_presets(["gwnet-fast", "gwnet-base", "mwdcnn", "mwrdcnn"])


@pytest.mark.parametrize("model", PRESETS)
@pytest.mark.parametrize(("photons", "offset", "dtype"), [(0.3, 0, "f4"), (0.3, 0, "u2"), (2.4, 100, "u2")])
def test_denoise_conserves_flux(model, photons, offset, dtype):
    counts = np.random.default_rng(0).poisson(photons, (128, 128))
    result = tfwave.denoise((counts + offset).astype(dtype), model)
    assert result.mean() - offset == pytest.approx(counts.mean(), rel=0.02)


@pytest.mark.parametrize("photons", [0.02, 0.3])
def test_denoise_smooths_sparse_counts(photons):
    counts = np.random.default_rng(0).poisson(photons, (160, 160)).astype("float32")
    assert tfwave.denoise(counts).std() < 0.15 * counts.std()


@pytest.mark.parametrize("model", PRESETS)
def test_denoise_adds_no_artifacts_around_bright_star(model):
    radius = np.hypot(*(np.mgrid[:128, :128] - 60.4))
    flux = 100 + 1e5 * np.exp(-0.5 * (radius / 1.3) ** 2)
    result = tfwave.denoise(np.random.default_rng(0).poisson(flux).astype("float32"), model)
    assert np.sqrt(np.mean((result - flux)[(radius > 7) & (radius < 20)] ** 2)) < 0.6 * 10
    assert (result - 100)[radius < 6].sum() == pytest.approx((flux - 100)[radius < 6].sum(), rel=0.05)


@pytest.mark.parametrize("model", PRESETS)
@pytest.mark.parametrize("dark_columns", [30, 100])
def test_denoise_improves_high_dynamic_range_step(model, dark_columns):
    clean = (photograph(128, 128, gray=True) + 0.1) * np.where(np.arange(128) < dark_columns, 1, 1e4)
    noisy = clean * np.random.default_rng(0).normal(1, 0.1, clean.shape)
    assert psnr(tfwave.denoise(noisy, model) / clean, 1) > psnr(noisy / clean, 1) + 1


@pytest.mark.parametrize("model", PRESETS)
@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (3000, 1000, "u2"),
        (1000, 30000, ">u2"),
        (3000, -20000, "i2"),
        (1e4, 2e9, "i4"),
        (1, 0, "f2"),
        (255, -300, "f4"),
        (1e-20, 0, "f4"),
        (1e30, 0, "f4"),
        (1, 1e9, "f8"),
        (1e200, 0, "f8"),
    ],
)
def test_denoise_preserves_dtype_and_units(model, scale, offset, dtype):
    clean = photograph(64, 64, gray=True)
    noisy = with_noise(clean, 15)
    result = tfwave.denoise((noisy.astype(float) * scale + offset).astype(dtype), model)
    assert result.dtype == dtype
    assert (
        psnr((result.astype(float) - offset) / scale, clean) > psnr(tfwave.denoise(noisy, model), clean) - 0.5
    )


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4", "i8", "u8"])
def test_denoise_does_not_overflow_integers(dtype):
    limits = np.iinfo(dtype)
    clean = np.tile(np.linspace(-0.1, 1.1, 96).clip(0, 1), (64, 1))
    span = float(limits.max) - limits.min
    noisy = (with_noise(clean, 20).clip(0, 1).astype(float) * span * (1 - 1e-15) + limits.min).astype(dtype)
    assert np.abs((tfwave.denoise(noisy).astype(float) - limits.min) / span - clean).max() < 0.2


def test_denoise_adds_no_color_to_shadows_or_highlights():
    for low, high in ((0, 20), (235, 255)):
        ramp = np.tile(np.linspace(low, high, 128)[:, None] / 255, (96, 1, 3))
        result = tfwave.denoise((with_noise(ramp, 10).clip(0, 1) * 255).round().astype("uint8"))
        assert np.ptp(result, axis=-1).max() <= 6


@pytest.mark.parametrize(("value", "is_preserved"), [(1e4, False), (-1e4, True), (1e7, True)])
def test_outlier_is_isolated_and_removed_only_if_hot(value, is_preserved):
    clean = photograph()
    noisy = with_noise(clean)
    expected = psnr(tfwave.denoise(noisy), clean)
    noisy[80, 80] = value
    result = tfwave.denoise(noisy)
    np.testing.assert_allclose(result[80, 80], value if is_preserved else clean[80, 80], atol=0.25, rtol=0)
    result[80, 80] = clean[80, 80]
    assert psnr(result, clean) > expected - 0.1


@pytest.mark.parametrize("model", PRESETS)
def test_denoise_removes_hot_pixels_and_preserves_sharp_star(model):
    rng, radius = np.random.default_rng(0), np.hypot(*(np.mgrid[:96, :96] - 30))
    flux = 100 + 6e4 * np.exp(-0.5 * (radius / 0.5) ** 2)
    noisy, hot = rng.poisson(flux).astype("uint16"), np.s_[60::9, 5::11]
    noisy[hot] = 65535
    result = tfwave.denoise(noisy, model)
    np.testing.assert_allclose(result[hot], 100, atol=15)
    assert result[radius < 3].sum() == pytest.approx(flux[radius < 3].sum(), rel=0.15)


def test_detect_outliers_ignores_smooth_bright_border():
    ramp = np.tile(np.linspace(100, 200, 64).round(), (1, 1, 64, 1))
    assert not detect_outliers(NUMPY, ramp, 50)[0].any()


@pytest.mark.parametrize("sentinel", [-3.4028235e38, 1e20])
def test_denoise_preserves_scattered_nodata(sentinel):
    clean = photograph(gray=True)
    noisy, marked = with_noise(clean), np.random.default_rng(1).random(clean.shape) < 0.01
    expected = psnr(tfwave.denoise(noisy), clean)
    noisy[marked] = sentinel
    result = tfwave.denoise(noisy)
    np.testing.assert_array_equal(result[marked], noisy[marked])
    assert psnr(result[~marked], clean[~marked]) > expected - 0.3


@pytest.mark.parametrize("value", [-9999, 65535])
@pytest.mark.parametrize("index", [np.s_[80, 80:82], np.s_[40:48, 90:98], np.s_[:, 77]])
def test_denoise_preserves_clustered_nodata(value, index):
    clean, marked = photograph(gray=True), np.zeros((160, 160), bool)
    noisy, marked[index] = with_noise(clean), True
    expected = psnr(tfwave.denoise(noisy)[~marked], clean[~marked])
    noisy[marked] = value
    result = tfwave.denoise(noisy)
    assert (result[marked] == value).all()
    assert psnr(result[~marked], clean[~marked]) > expected - 0.2


def test_denoise_handles_unequal_channel_gains():
    """The measured loss is 0.95 dB, since each faint channel gets a separately estimated scale."""
    clean, gains = photograph(), np.float32([1, 0.1, 0.01])
    noisy = with_noise(clean)
    assert psnr(tfwave.denoise(noisy * gains) / gains, clean) > psnr(tfwave.denoise(noisy), clean) - 1


@pytest.mark.parametrize("step", [100, 1e4])
def test_denoise_improves_shadows_next_to_bright_region(step):
    clean = (photograph(128, 192, gray=True) + 0.1) * np.where(np.arange(192) < 96, 1, step)
    noisy = clean * np.random.default_rng(0).normal(1, 0.1, clean.shape)
    before, after = (psnr((image / clean)[:, :96], 1) for image in (noisy, tfwave.denoise(noisy)))
    assert after > before + 3
