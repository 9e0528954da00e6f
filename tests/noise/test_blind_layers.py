"""The statistics of the layers that the blind mixtures add."""

import numpy as np
import pytest
from scipy import stats

from tfwave import noise
from tfwave.noise.filters import TO_YCC

RANDOM = np.random.default_rng(0).random((16, 32, 32, 3), "float32")
FLAT = np.full_like(RANDOM, 0.5)


def apply_layers(images, *layers):
    return tuple(map(np.asarray, noise.Chain(layers).pair(images, seed=0)))


def compute_correlation(values, lag=1):
    return np.corrcoef(values[:, :, lag:].ravel(), values[:, :, :-lag].ravel())[0, 1]


def test_camera_pipeline_noise_grows_with_shot_and_is_correlated():
    weak, strong = (apply_layers(FLAT, noise.CameraPipeline(shot))[0] - FLAT for shot in (1e-4, 4e-4))
    assert strong.std() / weak.std() == pytest.approx(2, rel=0.03)
    assert abs(strong.mean()) < 0.1 * strong.std()
    assert compute_correlation(strong) > 0.2


def test_chroma_blotches_leave_luma_unchanged():
    values = (apply_layers(FLAT, noise.ChromaBlotches(5, 2))[0] - FLAT) @ TO_YCC * 255
    assert np.abs(values[..., 0]).max() < 1e-3
    assert values[..., 1:].std() == pytest.approx(5, rel=0.1)
    assert compute_correlation(values[..., 1:], 3) == pytest.approx(np.exp(-9 / 16), abs=0.08)


def test_photomultiplier_preserves_mean_and_gain_adds_variance():
    plain, excess = (apply_layers(FLAT, noise.Photomultiplier(200, e, crosstalk=0))[0] for e in (0, 1))
    assert (plain.mean(), excess.mean()) == pytest.approx((0.5, 0.5), rel=0.005)
    assert plain.var((1, 2, 3)).min() == pytest.approx(0.5 / 200, rel=0.08)
    assert 1.1 < excess.var() / plain.var() < 2


def test_readout_defects_scale_with_existing_noise():
    def sample_defects(sigma, **fractions):
        layers = noise.Gaussian(sigma), noise.ReadoutDefects(**fractions)
        return apply_layers(FLAT, *layers)[0] - apply_layers(FLAT, layers[0])[0]

    bands = sample_defects(5, banding=1, hot_pixels=0)
    np.testing.assert_allclose(sample_defects(10, banding=1, hot_pixels=0), 2 * bands, atol=1e-5)
    assert np.minimum(np.ptp(bands, axis=1).max((1, 2)), np.ptp(bands, axis=2).max((1, 2))).max() < 1e-6
    hot = sample_defects(5, banding=0, hot_pixels=1)
    assert 0 < (hot > 0).mean() < 0.01
    assert hot[hot > 0].min() > 5 * 5 / 255


def test_digitize_rounds_only_images_with_enough_noise():
    noisy, _ = apply_layers(FLAT, noise.Gaussian(7), noise.Digitize())
    assert max(len(np.unique(image)) for image in noisy) < 64
    np.testing.assert_array_equal(apply_layers(RANDOM, noise.Digitize())[0], RANDOM)


def test_pseudo_color_has_images_of_a_single_hue():
    noisy, clean = apply_layers(np.tile(RANDOM, (2, 1, 1, 1)), noise.PseudoColor())
    is_empty = (clean == 0).all((1, 2))
    assert 0.03 < (is_empty.sum(-1) == 2).mean() < 0.5
    np.testing.assert_array_equal((noisy == 0).all((1, 2)), is_empty)
    assert (noisy != clean).any((1, 2, 3)).all()


def test_modulate_noise_varies_sigma_with_brightness_and_adds_tails():
    steps = np.where(np.arange(32)[:, None] % 2, FLAT, 0.01).astype("float32")
    noisy, clean = apply_layers(steps, noise.Gaussian(10), noise.ModulateNoise())
    np.testing.assert_array_equal(clean, steps)
    values = noisy - clean
    ratios = values[:, :, 1::2].std((1, 2, 3)) / values[:, :, ::2].std((1, 2, 3))
    assert ratios.min() < 0.8 < 1.5 < ratios.max()
    assert stats.kurtosis(values[:, :, ::2].reshape(16, -1), 1).max() > 1


def test_raise_contrast_clips_noise_and_target_together():
    noisy, clean = apply_layers(RANDOM, noise.Gaussian(1), noise.RaiseContrast())
    assert (clean.std((1, 2, 3)) > RANDOM.std((1, 2, 3))).all()
    assert (noisy[clean == 1] == 1).mean() > 0.95


def test_posterize_rounds_to_levels():
    np.testing.assert_allclose(
        apply_layers(RANDOM, noise.Posterize(8))[0], np.round(RANDOM * 8) / 8, atol=1e-6
    )


def test_screenshot_region_is_noise_free():
    noisy, clean = apply_layers(FLAT, noise.Gaussian(25), noise.Screenshot())
    is_covered = clean != 0.5
    assert 0.3 < is_covered.mean() < 0.8
    np.testing.assert_array_equal(noisy[is_covered], clean[is_covered])


def test_labels_are_flat_regions_of_several_colors():
    scene = apply_layers(np.zeros((8, 192, 192, 3), "float32"), noise.Labels())[1]
    assert (scene[:, 1:] == scene[:, :-1]).all(-1).mean((1, 2)).min() > 0.5
    assert min(len(np.unique(image.reshape(-1, 3), axis=0)) for image in scene) > 2
    assert 0 <= scene.min() < scene.max() <= 1


def test_blur_and_wings_preserve_flux():
    point = np.zeros_like(FLAT)
    point[:, 16, 16] = 1
    blurred, winged = (apply_layers(point, layer)[1] for layer in (noise.Blur(1.5), noise.Wings(2)))
    np.testing.assert_allclose([blurred.sum((1, 2)), winged.sum((1, 2))], 1, atol=1e-3)
    np.testing.assert_allclose(blurred[:, 16, 16], 1 / (2 * np.pi * 1.5**2), rtol=1e-3)
    assert 0.65 < winged[:, 16, 16].min() < 0.8


def test_linearize_applies_gamma_and_channel_gains():
    gains = apply_layers(RANDOM, noise.Linearize())[1] / (RANDOM**2.2 + 1e-3)
    assert np.ptp(gains, axis=(1, 2)).max() < 1e-4
    assert 0.4 <= gains.min() < gains.max() <= 1


def test_splice_joins_adjacent_images():
    scene = apply_layers(FLAT * np.arange(0, 32, 2, "float32")[:, None, None, None], noise.Splice())[1]
    offsets = (scene - np.arange(16)[:, None, None, None])[1:]
    assert (offsets.min(), offsets.max()) == (-1, 0)
    assert 0.1 < -offsets.mean() < 0.5


def test_select_detail_prefers_textured_image():
    images = np.stack([FLAT[0], RANDOM[0], FLAT[0], FLAT[0]])
    np.testing.assert_array_equal(apply_layers(images, noise.SelectDetail(2))[1], images[[1, 1, 2, 3]])


def test_random_texture_is_in_target_and_covers_part_of_image():
    noisy, clean = apply_layers(FLAT, noise.RandomTexture(20))
    np.testing.assert_array_equal(noisy, clean)
    untouched = (clean == 0.5).mean((1, 2, 3))
    assert 0.15 < untouched.min() < untouched.max() < 0.85


def test_clutter_covers_every_region_with_smooth_texture():
    scene = apply_layers(FLAT, noise.Clutter())[1]
    assert scene.reshape(16, 2, 16, 2, 16, 3).std((2, 4)).min() > 0.01
    assert compute_correlation(scene) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shapes"), [(noise.blind_stack, (32, 5, 1)), (noise.blind_bayer, (16, 4, 4))]
)
def test_stack_and_bayer_mixtures_have_network_shapes(layer, shapes):
    size, input_channels, target_channels = shapes
    noisy, clean = map(np.asarray, layer().pair(RANDOM, seed=0))
    assert (noisy.shape, clean.shape) == ((16, size, size, input_channels), (16, size, size, target_channels))
    error = (noisy[..., 2:3] if input_channels == 5 else noisy) - clean
    assert np.isfinite(noisy).all()
    assert np.median(np.abs(error.mean((1, 2, 3))) / (error.std((1, 2, 3)) + 1e-9)) < 0.1
