"""The controls of `denoise`, the noise estimate, and the properties that frames declare."""

import numpy as np
import pytest

import tfwave
from tests.sample_images import photograph, psnr, with_noise
from tfwave.images.frame import Frame
from tfwave.inference import get_local_engine

CLEAN = photograph(64, 64)
NOISY = with_noise(CLEAN)
NOISY_BYTES = (NOISY.clip(0, 1) * 255).round().astype("uint8")
LUMA = [0.299, 0.587, 0.114]


@pytest.mark.parametrize("sigma", [5, 15, 50])
@pytest.mark.parametrize("gray", [False, True])
def test_estimate_noise_returns_sigma_in_pixel_units(sigma, gray):
    noisy = with_noise(photograph(gray=gray), sigma) * 2550 + 1000
    assert tfwave.estimate_noise(noisy) == pytest.approx(10 * sigma, rel=0.15)


def test_estimate_noise_returns_rms_of_frames():
    stack = np.stack([with_noise(np.zeros((64, 64)), sigma) for sigma in (3, 12)]) * 255
    assert tfwave.estimate_noise(stack, "CYX") == pytest.approx(np.hypot(3, 12) / 2**0.5, rel=0.1)


def test_noise_scale_multiplies_sigma_of_context_only(monkeypatch):
    engine, contexts = get_local_engine(), []
    monkeypatch.setattr(engine, "run", lambda tiles, context: contexts.append(context) or tiles)
    noises = [next(tfwave.Denoiser(noise_scale=k).stream([Frame(NOISY, True)])).noise for k in (1, 3)]
    assert contexts[1][0, 0] == pytest.approx(3 * contexts[0][0, 0], rel=1e-5)
    assert noises[1] == pytest.approx(noises[0], rel=1e-5)


@pytest.mark.parametrize(("strength", "chroma_strength"), [(0, 1), (0.3, 1), (1, 0)])
def test_chroma_strength_is_independent_of_luma(strength, chroma_strength):
    full = tfwave.denoise(NOISY) - NOISY
    change = tfwave.denoise(NOISY, strength=strength, chroma_strength=chroma_strength) - NOISY
    np.testing.assert_allclose(change @ LUMA, strength * (full @ LUMA), atol=1e-5)
    np.testing.assert_allclose(np.diff(change), chroma_strength * np.diff(full), atol=1e-5)


def test_dtype_float32_keeps_units_and_uint16_scales_bytes():
    rgba = np.dstack([NOISY_BYTES, NOISY_BYTES[..., 0]])
    floats, words = (tfwave.denoise(rgba, dtype=dtype) for dtype in ("float32", np.uint16))
    assert (floats.dtype, words.dtype) == (np.float32, np.uint16)
    np.testing.assert_allclose(floats.clip(0, 255), tfwave.denoise(rgba), atol=0.5)
    np.testing.assert_allclose(floats.clip(0, 255) * 257, words, atol=0.51)
    np.testing.assert_array_equal(words[..., 3], rgba[..., 3].astype(int) * 257)
    np.testing.assert_array_equal(tfwave.denoise(rgba, strength=0, dtype="uint16"), rgba.astype(int) * 257)


@pytest.mark.parametrize(("dtype", "gain"), [(None, 1), ("float32", 1), ("uint16", 257)])
def test_stream_preserves_nodata(dtype, gain):
    pixels, missing = NOISY_BYTES[..., :1].clip(1), np.random.default_rng(0).random((64, 64, 1)) < 0.02
    frames = [Frame(np.where(missing, 0, pixels), nodata=0), Frame(pixels, nodata=0)]
    masked, complete = (result.frame.pixels for result in tfwave.Denoiser(dtype=dtype).stream(frames))
    assert masked.dtype == complete.dtype == (dtype or "uint8")
    np.testing.assert_array_equal(masked == 0, missing)
    assert complete.all()
    assert psnr(masked[~missing] / gain, complete[~missing] / gain, 255) > 40


def test_stream_limits_premultiplied_color_to_alpha():
    alpha = np.random.default_rng(0).choice(np.uint8([100, 150]), (64, 64, 1))
    frame = Frame(np.dstack([np.minimum(NOISY_BYTES, alpha), alpha]), True, (3,), premultiplied=True)
    (result,) = tfwave.Denoiser().stream([frame])
    assert (result.frame.pixels <= alpha).all()
    assert result.removed > 5


def test_replace_changes_settings_and_shares_engine():
    denoiser = tfwave.Denoiser("GWNet_fast", strength=0.5)
    other = denoiser.replace(dtype=np.float32)
    assert (other.strength, other.dtype, other.model_name, denoiser.dtype) == (
        0.5,
        "float32",
        "gwnet-fast",
        None,
    )
    assert other.engine is denoiser.engine
