"""Only LPIPS on VGG is tested with downloaded weights; the other networks get random ones."""

import sys
from urllib.error import URLError

import numpy as np
import pytest
from skimage import data

from tfwave.errors import InputError, MissingExtraError, TfwaveError
from tfwave.metrics import LPIPS, InceptionLogits, inception_score


@pytest.fixture
def torch(monkeypatch, tmp_path):
    for name in ("torchvision", "torchmetrics", "torch_fidelity"):
        pytest.importorskip(name, reason="needs the 'perceptual' extra")
    import torch

    def reject_download(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", reject_download)
    return torch


def test_inception_score_counts_distinct_confident_classes():
    assert inception_score(1000 * np.eye(10)[[0, 3, 4, 7]]) == pytest.approx(4)
    assert inception_score(1000 * np.eye(10)[[3, 3, 3]]) == pytest.approx(1)
    assert inception_score(np.zeros((5, 10))) == pytest.approx(1)


@pytest.mark.parametrize("metric", [LPIPS, InceptionLogits])
def test_perceptual_metric_names_missing_extra(metric, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match="'perceptual' extra"):
        metric()


@pytest.mark.parametrize("metric", [LPIPS, InceptionLogits])
def test_perceptual_metric_fails_without_weights(metric, torch):
    with pytest.raises(TfwaveError, match=r"could not get its weights.*no network"):
        metric()


def test_lpips_accepts_gray_and_color(torch, monkeypatch):
    from torchvision import models

    monkeypatch.setattr(
        models.AlexNet_Weights, "get_state_dict", lambda *_, **__: models.AlexNet().state_dict()
    )
    lpips = LPIPS()
    first, second = np.random.default_rng(0).random((2, 31, 40, 1))
    assert lpips(first, first) == pytest.approx(0, abs=1e-6)
    assert 0 < lpips(first, second) == pytest.approx(lpips(first.repeat(3, 2), second.repeat(3, 2)))


def test_inception_logits_shape(torch, monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as library

    monkeypatch.setattr(library, "load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(library.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
    assert InceptionLogits()(np.random.default_rng(0).random((40, 50))).shape == (1008,)


def test_lpips_rejects_unknown_network():
    with pytest.raises(InputError, match="alex, vgg; got 'squeeze'"):
        LPIPS("squeeze")


def test_lpips_vgg_fails_without_weights(torch, monkeypatch):
    def reject_download(*args):
        raise FileNotFoundError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", reject_download)
    with pytest.raises(TfwaveError, match=r"timm/vgg16.tv_in1k.*no network"):
        LPIPS("vgg")


@pytest.mark.slow
def test_lpips_vgg_equals_reference_implementation(torch):
    """The expected values are from the authors' `lpips` 0.1.4, with the backbone loaded by timm."""
    lpips, clean = LPIPS("vgg"), data.chelsea()[50:178, 100:260] / np.float32(255)
    noise = np.random.default_rng(0).standard_normal(clean.shape)
    distances = [lpips(clean, clean + sigma / 255 * noise) for sigma in (0, 5, 25)]
    assert distances == pytest.approx([0.0, 0.05016, 0.42728], abs=1e-4)
    assert lpips.backbone == "timm/vgg16.tv_in1k"
