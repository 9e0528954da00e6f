import itertools
import math
import sys
from dataclasses import replace

import numpy as np
import pytest

from tfwave import metrics
from tfwave.errors import InputError, TfwaveError
from tfwave.evaluation import PROTOCOLS, Method, evaluate
from tfwave.evaluation.classical_methods import list_installed_methods
from tfwave.evaluation.tables import build_group_table

UNCHANGED = Method("unchanged", lambda noisy, sigma: noisy)


def get_image_scores(results):
    return [[replace(image, seconds=0) for image in result.images] for result in results]


def test_standard_protocol_neither_clips_noise_nor_rounds():
    protocol = PROTOCOLS["standard"]
    noisy = protocol.add_noise(np.zeros((300, 300, 1), np.float32), 25, seed=0)
    assert (noisy.std() * 255, noisy.mean() * 255) == pytest.approx((25, 0), abs=0.3)
    assert protocol.postprocess(np.array([-1, 0.001, 2])) == pytest.approx([0, 0.001, 1])


def test_mwdcnn_protocol_clips_noise_and_rounds():
    protocol, clean = PROTOCOLS["mwdcnn"], np.zeros((30, 30, 1), np.float32)
    assert np.array_equal(
        protocol.add_noise(clean, 25, 0), PROTOCOLS["standard"].add_noise(clean, 25, 0).clip(0, 1)
    )
    assert protocol.postprocess(np.array([-1, 0.001, 0.003, 2])) == pytest.approx([0, 0, 1 / 255, 1])


def test_evaluate_covers_every_combination(photos, pairs):
    calls = []
    results = evaluate(
        [photos, pairs], [UNCHANGED, "wavelet"], [15, 50, 15.0], progress=lambda *n: calls.append(n)
    )
    assert [(result.dataset, result.sigma, result.model) for result in results] == [
        (dataset, sigma, model)
        for dataset, sigma in (("photos", 15), ("photos", 50), ("pairs", None))
        for model in ("unchanged", "wavelet")
    ]
    assert calls == [(done, 16) for done in range(1, 17)]
    for result, sigma in zip(results[::2], (15, 50, 10), strict=True):
        assert result.compute_mean("input_psnr") == pytest.approx(20 * math.log10(255 / sigma), abs=0.3)
    assert results[2].psnr > results[2].compute_mean("input_psnr") + 0.2, "outputs are clipped before scoring"


def test_evaluate_noise_depends_on_seed_and_pixels_only(photos):
    first = get_image_scores(evaluate(photos, "wavelet", seed=3))
    assert get_image_scores(evaluate(photos, ["nlm", "wavelet"], [15, 25], seed=3))[-1:] == first
    assert get_image_scores(evaluate(photos, "wavelet", seed=4)) != first
    (photos / "a.png").unlink()
    (photos / "b.PNG").rename(photos / "z.png")
    assert evaluate(photos, "wavelet", seed=3)[0].images[-1].psnr == first[0][1].psnr


@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize("name", ["wavelet", "nlm", "bm3d"])
def test_classical_method_denoises_with_and_without_sigma(photos, pairs, name, gray):
    if name not in list_installed_methods():
        pytest.skip("BM3D is not installed")
    added, real = evaluate([photos, pairs], name, gray=gray)
    assert added.psnr > added.compute_mean("input_psnr") + 4
    assert real.psnr > real.compute_mean("input_psnr") + 0.5


def test_classical_method_is_identity_at_sigma_zero(photos):
    assert evaluate(photos, "nlm", 0)[0].psnr == math.inf


def test_bm3d_requires_its_package(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "bm3d", None)
    assert list_installed_methods() == ["wavelet", "nlm"]
    with pytest.raises(InputError, match="pip install bm3d"):
        evaluate(photos, "bm3d")


def test_evaluate_computes_extra_metrics_on_request(photos):
    assert evaluate(photos, "wavelet")[0].to_summary()["fsim"] is None
    low_noise, high_noise = evaluate(photos, "wavelet", [5, 50], extra_metrics=["fsim"])
    assert 1 > low_noise.compute_mean("fsim") > high_noise.compute_mean("fsim") > 0.5


def test_evaluate_computes_perceptual_metrics_per_result(photos, monkeypatch):
    """With doubles for the two networks: black images share a class, and every other has its own."""
    classes = itertools.count(1)

    def classify(image):
        return 1000 * np.eye(9)[next(classes) if image.any() else 0]

    class FakeLPIPS:
        def __init__(self, network):
            self.backbone = f"fake-{network}"

        def __call__(self, reference, image):
            return float(np.abs(reference - image).max())

    monkeypatch.setattr(metrics, "LPIPS", FakeLPIPS)
    monkeypatch.setattr(metrics, "InceptionLogits", lambda: classify)
    black = Method("black", lambda noisy, sigma: 0 * noisy)
    exact, blank = evaluate(photos, [UNCHANGED, black], 0, extra_metrics=["lpips", "lpips-vgg", "inception"])
    assert (exact.compute_mean("lpips"), exact.inception_score, blank.inception_score) == pytest.approx(
        (0, 3, 1)
    )
    summary = blank.to_summary()
    assert summary["lpips"] == summary["lpips_vgg"] > 0.5
    assert (summary["lpips_backbone"], summary["lpips_vgg_backbone"]) == ("fake-alex", "fake-vgg")
    assert "LPIPS-VGG backbone: fake-vgg." in build_group_table([blank]).note


def test_evaluate_disambiguates_dataset_names(tmp_path, write_image):
    directories = [write_image(tmp_path / parent / "test" / "a.png").parent for parent in "xy"]
    assert [result.dataset for result in evaluate(directories, UNCHANGED)] == [
        str(directory) for directory in directories
    ]


def test_evaluate_rejects_nan_output(photos):
    with pytest.raises(TfwaveError, match=r"broken on photos/a\.png: the output contains NaN"):
        evaluate(photos, Method("broken", lambda noisy, sigma: noisy * np.nan))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigmas": -1}, "sigmas from 0 to 255"),
        ({"sigmas": math.nan}, "sigmas from 0 to 255"),
        ({"sigmas": []}, "sigmas from 0 to 255"),
        ({"seed": -1}, "seed"),
        ({"protocol": "mine"}, "standard or mwdcnn"),
        ({"extra_metrics": ["vif"]}, "unknown metric 'vif'"),
        ({"models": []}, "one or more models"),
    ],
)
def test_evaluate_rejects_invalid_arguments(photos, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(photos, **{"models": UNCHANGED, **arguments})
