import math

import numpy as np
import pytest

from tfwave.evaluation import Method, evaluate_robustness, robustness

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def suite():
    return {case.name: case for case in robustness.generate_cases()}


def compute_expected_psnr(*sigmas):
    return 20 * math.log10(255 / math.hypot(*sigmas))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Coarse grain: sigma 10, 2 px", compute_expected_psnr(10)),
        ("White 5 + correlated 10, 1.5 px", compute_expected_psnr(5, 10)),
        ("White 5 + 0.2% hot by 0.6", compute_expected_psnr(5, 255 * 0.6 * 0.002**0.5)),
        ("White 5 + row banding 5", compute_expected_psnr(5, 5)),
        ("16 px beside a white mask: sigma 25", compute_expected_psnr(25)),
        # The root of a Poisson count has a variance of a quarter.
        ("Crowded stars: 3 to 10,000 sigma", 10 * math.log10(4 * 1000)),
        ("Clean text", math.inf),
    ],
)
def test_case_input_psnr_matches_noise_level(suite, name, expected):
    assert suite[name].compute_psnr(suite[name].noisy) == pytest.approx(expected, abs=0.5)


def test_low_count_case_has_expected_photon_rate(suite):
    noisy = suite["Under one photon: 0.4 a pixel"].noisy
    assert noisy.mean() / noisy[noisy > 0.01].min() == pytest.approx(0.4, rel=0.03)


def test_point_source_case_penalizes_removal(suite):
    case = suite["On point sources: 10 to 50 sigma, 0.7 px"]
    sky = np.full_like(case.clean, np.median(case.clean))
    assert case.compute_psnr(sky) < case.compute_psnr(case.noisy) - 10
    assert case.compute_flux_ratio(sky) < 0.7


def test_evaluate_robustness_is_deterministic_and_reports_flux(suite):
    methods = [Method("unchanged", lambda noisy, _: noisy), Method("dim", lambda noisy, _: noisy / 2)]
    results = evaluate_robustness(methods)
    assert [result.psnr for result in results[::2]] == [
        case.compute_psnr(case.noisy) for case in suite.values()
    ]
    assert [result.light for result in results] == pytest.approx([1, 0.5] * len(suite), abs=0.02)
