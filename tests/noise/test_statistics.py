import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage import data as samples

from tfwave import noise


def create_flat_batch(level=0.5, count=8, size=96, channels=1):
    return np.full((count, size, size, channels), level, "float32")


def sample_noise(layer, clean):
    """Return only the noise, on the 0-255 scale."""
    return (np.asarray(layer(clean, seed=0)) - clean) * 255


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_gaussian_is_white_normal_and_unclipped():
    values = sample_noise(noise.Gaussian(25), create_flat_batch(0, channels=3))
    assert stats.kstest(values.ravel(), stats.norm(0, 25).cdf).pvalue > 0.001
    for axis in range(4):
        assert abs(compute_correlation(values, np.roll(values, 1, axis))) < 0.01


def test_gaussian_clip_saturates():
    noisy = np.asarray(noise.Gaussian(51, clip=True)(create_flat_batch(0.2), seed=0))
    assert (noisy.min(), noisy.max() <= 1) == (0, True)
    assert (noisy == 0).mean() == pytest.approx(stats.norm.cdf(-1), abs=0.005)


@pytest.mark.parametrize(
    ("logarithmic", "expected"), [(False, stats.uniform(5, 50)), (True, stats.loguniform(5, 55))]
)
def test_gaussian_samples_sigma_per_image(logarithmic, expected):
    sigmas = sample_noise(
        noise.Gaussian((5, 55), logarithmic=logarithmic), create_flat_batch(count=400, size=32)
    ).std((1, 2, 3))
    assert stats.kstest(sigmas, expected.cdf).pvalue > 0.001


@pytest.mark.parametrize("photons", [0, 0.05, 0.4, 2.9, 3.1, 12, 900])
def test_poisson_counts_match_distribution(photons):
    counts = (
        np.asarray(noise.PoissonGaussian(peak=10)(create_flat_batch(photons / 10, count=32), seed=0)).ravel()
        * 10
    )
    np.testing.assert_allclose(counts, counts.round(), atol=1e-3)
    assert counts.mean() == pytest.approx(photons, abs=4 * np.sqrt(photons / counts.size))
    assert counts.var() == pytest.approx(photons, rel=0.02)
    values, frequencies = np.unique(counts.round(), return_counts=True)
    assert abs(frequencies.cumsum() / counts.size - stats.poisson.cdf(values, photons)).max() < 0.005


def test_poisson_read_noise_adds_variance():
    values = sample_noise(noise.PoissonGaussian(peak=100, read=5), create_flat_batch(0.25)) / 255
    assert values.var() == pytest.approx(0.25 / 100 + 0.05**2, rel=0.02)


def test_grain_has_sigma_and_correlation_length():
    values = sample_noise(noise.Grain(10, 2), create_flat_batch(count=64, channels=3))
    assert values.std() == pytest.approx(10, rel=0.02)
    assert values[:, 0].std() == pytest.approx(10, rel=0.06)
    assert compute_correlation(values[:, :, 3:], values[:, :, :-3]) == pytest.approx(
        np.exp(-9 / 16), abs=0.02
    )
    assert np.ptp(values, axis=-1).max() == 0
    colored = sample_noise(noise.Grain(10, 2, colored=1), create_flat_batch(channels=3))
    assert abs(compute_correlation(colored[..., 0], colored[..., 1])) < 0.1


def test_camera_has_sigma_correlation_and_8_bit_levels():
    clean = create_flat_batch(128 / 255, count=16, channels=3)
    values = sample_noise(noise.Camera(sigma=8, chroma=0.5, jpeg=0), clean)
    brightness, blue = values @ [0.299, 0.587, 0.114], values @ [-0.168736, -0.331264, 0.5]
    assert (brightness.std(), blue.std()) == pytest.approx((8, 4), rel=0.03)
    assert (
        compute_correlation(blue[:, 1:], blue[:, :-1])
        > compute_correlation(brightness[:, 1:], brightness[:, :-1])
        > 0.2
    )
    np.testing.assert_allclose(values, values.round(), atol=1e-3)
    compressed = sample_noise(noise.Camera(sigma=8, chroma=0.5, jpeg=1, quality=20), clean)
    assert np.diff(compressed, axis=1).std() < 0.7 * np.diff(values, axis=1).std()


@pytest.mark.parametrize(("mode", "subsampling"), [("L", 0), ("RGB", 0), ("RGB", 2)])
@pytest.mark.parametrize("quality", [10, 75])
def test_jpeg_matches_libjpeg(mode, subsampling, quality):
    photo, file = Image.fromarray(samples.astronaut()[40:133, 170:271]).convert(mode), io.BytesIO()
    photo.save(file, "JPEG", quality=quality, subsampling=subsampling)
    clean, expected = (np.atleast_3d(image)[None] / np.float32(255) for image in (photo, Image.open(file)))
    coded = np.asarray(noise.JPEG(quality, subsampled=subsampling / 2)(clean, seed=0))
    assert np.mean((coded - expected) ** 2) < 0.1 * np.mean((clean - expected) ** 2)


def test_jpeg_unaligned_does_not_shift_image():
    clean = samples.astronaut()[None, 40:104, 170:240] / np.float32(255)
    for seed in range(4):
        assert (
            abs(noise.JPEG(100, subsampled=0, aligned=False)(clean, seed=seed) - clean).numpy().max() < 0.02
        )


def test_hot_pixels_have_density_and_amplitude():
    values = sample_noise(noise.HotPixels(0.02, 0.6, dead=0.25), create_flat_batch(0.3, count=32)) / 255
    assert np.isclose(values, 0.6).mean() == pytest.approx(0.015, rel=0.06)
    assert np.isclose(values, -0.3).mean() == pytest.approx(0.005, rel=0.1)
    assert (values == 0).mean() == pytest.approx(0.98, abs=0.001)


def test_salt_and_pepper_are_equally_likely():
    noisy = np.asarray(noise.SaltAndPepper(0.1)(create_flat_batch(channels=3), seed=0))
    assert [(noisy == level).all(-1).mean() for level in (0, 1)] == pytest.approx([0.05, 0.05], rel=0.06)


@pytest.mark.parametrize(("direction", "along"), [("rows", 2), ("columns", 1)])
def test_banding_is_constant_along_lines(direction, along):
    values = sample_noise(noise.Banding(5, direction), create_flat_batch(count=32))
    assert np.ptp(values, axis=along).max() == 0
    assert values.std() == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_enlarge_matches_pillow(method):
    clean = np.random.default_rng(0).random((1, 16, 24, 1), "float32")
    noisy, target = noise.Chain([noise.Gaussian(25), noise.Enlarge(2, method)]).pair(clean, seed=0)
    expected = Image.fromarray(clean[0, :8, :12, 0]).resize((24, 16), Image.Resampling[method.upper()])
    np.testing.assert_allclose(target[0, ..., 0], expected, atol=1e-5)
    values = np.asarray(noisy - target)
    assert compute_correlation(values[:, 1:], values[:, :-1]) > 0.4


def test_flat_mask_is_noise_free():
    noisy, clean = map(
        np.asarray, noise.Chain([noise.Gaussian(25), noise.FlatMask()]).pair(create_flat_batch(0.37), seed=0)
    )
    covered = clean != np.float32(0.37)
    assert 0.1 < covered.mean() < 0.7
    assert (noisy == clean)[covered].all()
    assert (noisy - clean)[~covered].std() == pytest.approx(25 / 255, rel=0.02)


def test_stars_have_flux_and_width():
    scene = np.asarray(
        noise.Stars(5e-4, brightest=1e4, faintest=1e4, width=0.55)(create_flat_batch(0, count=64), seed=0)
    )
    assert scene.mean() == pytest.approx(5e-4 * 1e4 * 2 * np.pi * 0.55**2, rel=0.2)
    ring = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])[None, ..., None]
    brightest_neighbor = ndimage.maximum_filter(scene, footprint=ring)
    assert (brightest_neighbor / scene)[scene > 5e3].min() > 0.19


def test_fluorescence_is_dark_with_bright_structure():
    photos = np.repeat(samples.camera()[None, 100:196, 150:246, None] / np.float32(255), 8, 0)
    scene = np.asarray(noise.Fluorescence(background=0.01)(photos, seed=0))
    assert scene.min() == pytest.approx(0.01, abs=1e-3)
    assert np.median(scene) < 0.25 * scene.max()


def test_blocks_align_with_wavelet_grid():
    scene = np.asarray(noise.Blocks(size=8, aligned=1)(create_flat_batch(count=16), seed=0)).reshape(
        16, 12, 8, 12, 8
    )
    assert np.ptp(scene, axis=(2, 4)).max() == 0
    assert all(len(np.unique(image)) == 2 for image in scene)


def test_print_has_uniform_background():
    for page in np.asarray(noise.Print()(create_flat_batch(size=192), seed=0)):
        assert 0.5 < (page == np.median(page)).mean() < 0.99


def test_sharpen_adds_detail_and_preserves_mean():
    photos = np.repeat(samples.grass()[None, :96, :96, None] / np.float32(510) + 0.25, 8, 0)
    scene = np.asarray(noise.Sharpen()(photos, seed=0))
    assert (np.diff(scene, axis=1).std((1, 2, 3)) > 1.05 * np.diff(photos, axis=1).std()).all()
    assert scene.mean() == pytest.approx(photos.mean(), abs=2e-3)


def test_stripes_are_periodic_unlike_banding():
    def compute_peak_power_fraction(images):
        power = np.abs(np.fft.rfft2(images[..., 0], axes=(1, 2))) ** 2
        profiles = power.sum(1)[:, 5:], power.sum(2)[:, 5:48]
        return np.median(np.max([p.max(1) / (p.sum(1) + 1e-3) for p in profiles], 0))

    stripes, bands = (
        np.asarray(layer(create_flat_batch(count=32), seed=0)) for layer in (noise.Stripes(), noise.Banding())
    )
    assert compute_peak_power_fraction(stripes) > 3 * compute_peak_power_fraction(bands)
