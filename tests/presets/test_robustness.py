"""What the GWNets' weights must keep doing."""

import numpy as np
import pytest

import tfwave
from tests.sample_images import mark_slow_presets, needs_trained_weights, photograph, with_noise
from tfwave.evaluation import evaluate_robustness

pytestmark = pytest.mark.parametrize("model", mark_slow_presets(["gwnet-fast", "gwnet-base"]))

MIN_GAINS = {
    "Coarse grain: sigma 10, 2 px": 5.4,
    "White 5 + 0.2% hot by 0.6": 15,
    "Salt and pepper: 5%": 12,
    "White 5 + row banding 5": 9.6,
    "White 5 + column banding 5": 9.6,
    "Crowded stars: 3 to 10,000 sigma": 0.5,
}


@pytest.mark.slow
def test_preset_improves_every_robustness_case_and_conserves_flux(model, request):
    if model == "gwnet-fast":
        request.applymarker(needs_trained_weights)
    for result in evaluate_robustness(model):
        assert result.psnr >= result.input_psnr + MIN_GAINS.get(result.case, 0), result.case
        assert result.light == pytest.approx(1, abs=0.02), result.case


@pytest.mark.parametrize("period", [2.5, 3.3, 5])
def test_preset_preserves_periodic_structure(model, period):
    clean, wave = photograph(), np.sin(2 * np.pi * np.arange(160) / period)[:, None]
    clean[50:120] = 0.6 + 0.08 * wave
    result = tfwave.denoise(with_noise(clean), model)[55:115]
    assert np.mean((result - 0.6) * wave) / np.mean(wave**2) == pytest.approx(0.08, rel=0.15)


def test_preset_preserves_stars_among_hot_pixels(model):
    rng, positions = np.random.default_rng(0), np.arange(16, 160, 32)
    profile = np.exp(-0.5 * ((np.arange(160) - positions[:, None] - 0.25) / 0.6) ** 2).sum(0)
    stars, hot = 300 * np.outer(profile, profile), np.ix_(positions + 12, positions + 9)
    noisy = rng.poisson(100 + stars).astype("float32")
    noisy[hot] += 300
    result = tfwave.denoise(noisy, model) - 100
    assert result[stars > 3].sum() == pytest.approx(stars[stars > 3].sum(), rel=0.1)
    assert result[hot].mean() < 30
