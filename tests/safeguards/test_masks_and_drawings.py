import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import distance_transform_edt
from skimage import data

import tfwave
from tests.sample_images import (
    mark_slow_presets,
    needs_trained_weights,
    pending,
    photograph,
    psnr,
    with_noise,
)

PRESETS = mark_slow_presets(["gwnet-fast", "gwnet-base", "mwdcnn", "mwrdcnn"])
ROWS, COLUMNS = np.mgrid[:160, :160]
REGIONS = {
    "letterbox": COLUMNS < 45,
    "thin-bar": ROWS >= 157,
    "disc": np.hypot(ROWS - 70, COLUMNS - 90) <= 25,
}


def draw_text(size):
    page = Image.new("RGB", (300, 200), "white")
    for line, top in enumerate(range(0, 200, size + 2)):
        words = "Sphinx of black quartz, judge my vow. "[line % 9 :] * 3
        ImageDraw.Draw(page).text((2, top), words, (0, 0, 6 * line), ImageFont.load_default(size))
    return np.asarray(page)


def draw_modules(size, tones):
    values = np.random.default_rng(0).integers(0, tones, (160 // size,) * 2) * (255 // (tones - 1))
    return np.kron(values, np.ones((size, size))).astype("uint8")


DRAWINGS = {
    "small-text": lambda: draw_text(10),
    "large-text": lambda: draw_text(50),
    "checkerboard-1": lambda: ((ROWS + COLUMNS) % 2 * 255).astype("uint8"),
    "checkerboard-8": lambda: ((ROWS // 8 + COLUMNS // 8) % 2).astype("float32"),
    "qr-1": lambda: draw_modules(1, 2),
    "qr-2": lambda: draw_modules(2, 2),
    "labels": lambda: draw_modules(4, 6),
    "dither": lambda: np.asarray(Image.fromarray(data.camera()[:160, 200:360]).convert("1").convert("L")),
    "bits": lambda: draw_modules(1, 2) > 0,
    "ramp": lambda: COLUMNS.astype("uint8"),
    "gradients": lambda: (np.dstack([ROWS, COLUMNS, ROWS + COLUMNS])[:32, :32] * 1000.3).astype("uint16"),
    "dark-color": lambda: np.full((40, 9, 3), (33, 25, 23), "uint8"),
    "white": lambda: np.ones((33, 47), "float32"),
    "one-pixel": lambda: np.float32([[[0.2, 5, -1]]]),
    "all-missing": lambda: np.full((20, 20), np.nan),
}


@pytest.mark.parametrize("model", mark_slow_presets(["gwnet-fast", "mwrdcnn"]))
@pytest.mark.parametrize("name", DRAWINGS)
def test_denoise_preserves_clean_drawings(name, model, request):
    if model == "gwnet-fast" and name == "labels":
        request.applymarker(needs_trained_weights)
    image = DRAWINGS[name]()
    level = {"uint8": 1, "uint16": 257, "float32": 1 / 255}.get(image.dtype.name, 0)
    tolerance = level if model == "gwnet-fast" else 0
    np.testing.assert_allclose(tfwave.denoise(image, model).astype(float), image, atol=tolerance, rtol=0)


@pytest.mark.parametrize("sigma", [pending(5), 25])
def test_denoise_improves_noisy_text(sigma):
    clean = draw_text(14)
    noisy = (with_noise(clean / 255, sigma).clip(0, 1) * 255).round().astype("uint8")
    assert psnr(tfwave.denoise(noisy), clean, 255) > psnr(noisy, clean, 255) + 0.5


@pytest.mark.parametrize("value", [0, 1, -9999, np.nan, np.inf])
@pytest.mark.parametrize("region", REGIONS)
def test_denoise_preserves_mask_and_cleans_adjacent_pixels(region, value, request):
    clean, mask = photograph(), REGIONS[region]
    noisy = with_noise(clean)
    adjacent = ~mask & (distance_transform_edt(~mask) <= 16)
    unmasked_psnr = psnr(tfwave.denoise(noisy)[adjacent], clean[adjacent])
    noisy[mask] = value
    result = tfwave.denoise(noisy)
    np.testing.assert_array_equal(result[mask], noisy[mask])
    if region == "letterbox" and value in (0, 1):
        request.applymarker(needs_trained_weights)
    assert psnr(result[adjacent], clean[adjacent]) > unmasked_psnr - 1


@pytest.mark.parametrize("model", PRESETS)
def test_denoise_preserves_nonfinite_values(model):
    clean = photograph(96, 96, gray=True)
    noisy = with_noise(clean)
    expected = psnr(tfwave.denoise(noisy, model), clean)
    missing = np.random.default_rng(1).random(clean.shape) < 0.02
    noisy[missing] = np.resize([np.nan, np.inf, -np.inf], missing.sum())
    result = tfwave.denoise(noisy, model)
    np.testing.assert_array_equal(result[missing], noisy[missing])
    assert psnr(result[~missing], clean[~missing]) > expected - 0.4


@pytest.mark.parametrize("model", PRESETS)
def test_denoise_cleans_next_to_wide_mask(model):
    clean, adjacent = photograph(96, 200, gray=True), np.s_[:, 128:144]
    noisy = with_noise(clean)
    unmasked_psnr = psnr(tfwave.denoise(noisy, model)[adjacent], clean[adjacent])
    noisy[:, :128] = 1
    assert psnr(tfwave.denoise(noisy, model)[adjacent], clean[adjacent]) > unmasked_psnr - 1


@pytest.mark.parametrize("size", [14, 50])
def test_denoise_preserves_text_next_to_noisy_photograph(size):
    clean = photograph(200, 200)
    noisy = (with_noise(clean).clip(0, 1) * 255).round()
    page = np.hstack([draw_text(size), np.full((200, 12, 3), 255), noisy]).astype("uint8")
    result = tfwave.denoise(page)
    assert psnr(result[:, :300], page[:, :300], 255) > 45
    assert psnr(result[:, 312:] / 255, clean) > 30


def test_denoise_preserves_zero_channel():
    clean = photograph() * [1, 1, 0]
    result = tfwave.denoise(with_noise(clean) * np.float32([1, 1, 0]))
    assert not result[..., 2].any()
    assert psnr(result, clean) > 32
