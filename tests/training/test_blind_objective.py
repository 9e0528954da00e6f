import numpy as np
import pytest

from tfwave.training.blind_objective import compute_scaled_target, detect_clean_drawings

RNG = np.random.default_rng(0)
DRAWING = np.kron(RNG.random((4, 4)), np.ones((8, 8))).astype("float32")[None, ..., None]
TEXTURE = RNG.random(DRAWING.shape, "float32")
NOISE = RNG.normal(0, 2 / 255, DRAWING.shape).astype("float32")


def test_detect_clean_drawings_allows_rounding_but_no_noise_or_texture():
    clean = np.concatenate([DRAWING, DRAWING, DRAWING, TEXTURE])
    noisy = np.concatenate([DRAWING, np.round(DRAWING * 255) / 255, DRAWING + NOISE, TEXTURE])
    assert np.asarray(detect_clean_drawings(noisy, clean)).tolist() == [True, True, False, False]


def compute_target(clean, noise_scale):
    sigma, noise_scale = (np.full((1, 1, 1, 1), value, "float32") for value in (2 / 255, noise_scale))
    return np.asarray(compute_scaled_target(clean + NOISE, clean, sigma, noise_scale))


@pytest.mark.parametrize(("noise_scale", "remaining_fraction"), [(1, 0), (0.5, 0.75)])
def test_scaled_target_keeps_noise_below_scale_one(noise_scale, remaining_fraction):
    expected = TEXTURE + remaining_fraction * NOISE
    np.testing.assert_allclose(compute_target(TEXTURE, noise_scale), expected, atol=1e-6)


def test_scaled_target_removes_only_faint_detail_above_scale_one():
    faint = TEXTURE / 100
    assert compute_target(faint, 4).std() < 0.3 * faint.std()
    assert compute_target(TEXTURE, 4).std() > 0.97 * TEXTURE.std()
