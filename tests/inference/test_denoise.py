import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data as samples

import tfwave
from tests.sample_images import mark_slow_presets, photograph, psnr, with_noise
from tfwave.errors import InputError
from tfwave.images.frame import Frame
from tfwave.models import GWNet
from tfwave.presets import PRESETS


@pytest.mark.parametrize("model", mark_slow_presets(PRESETS))
@pytest.mark.parametrize("gray", [False, True])
def test_denoise_supports_gray_and_color_with_every_preset(model, gray):
    clean = photograph(77, 91, gray)
    assert psnr(tfwave.denoise(with_noise(clean), model), clean) > 29


def compress_jpeg(image):
    file = io.BytesIO()
    Image.fromarray((image.clip(0, 1) * 255).round().astype("uint8")).save(file, "JPEG", quality=85)
    return np.asarray(Image.open(file)) / 255


NOISE_GENERATORS = {
    "poisson": lambda clean: np.random.default_rng(0).poisson(clean * 30) / 30,
    "correlated": lambda clean: clean + gaussian_filter(with_noise(0 * clean, 40), (1, 1, 0)),
    "compressed": lambda clean: compress_jpeg(with_noise(clean, 15)),
}


@pytest.mark.parametrize("kind", NOISE_GENERATORS)
def test_denoise_reduces_realistic_noise(kind):
    clean = photograph()
    noisy = NOISE_GENERATORS[kind](clean)
    assert psnr(tfwave.denoise(noisy), clean) > psnr(noisy, clean) + 3


@pytest.mark.parametrize("name", ["brick", "gravel"])
def test_denoise_preserves_clean_and_nearly_clean_texture(name):
    clean = getattr(samples, name)()[:256, :256] / 255
    assert psnr(tfwave.denoise(clean), clean) > 40
    for sigma in (2, 5):
        noisy = with_noise(clean, sigma)
        assert psnr(tfwave.denoise(noisy), clean) >= psnr(noisy, clean)


def test_strength_interpolates_input_and_result():
    noisy = with_noise(photograph(40, 40))
    np.testing.assert_array_equal(tfwave.denoise(noisy, strength=0), noisy)
    full = tfwave.denoise(noisy)
    np.testing.assert_allclose(tfwave.denoise(noisy, strength=0.3), 0.7 * noisy + 0.3 * full, atol=1e-6)


@given(
    sizes=st.fixed_dictionaries(
        {"Y": st.integers(1, 45), "X": st.integers(1, 45)},
        optional={"T": st.integers(1, 3), "C": st.integers(1, 3), "S": st.integers(1, 5)},
    ),
    dtype=st.sampled_from(["u1", "u2", ">i2", "i4", "f2", "f4", "f8"]),
    tile=st.sampled_from([None, 16, 29]),
    order=st.randoms(),
)
@pytest.mark.slow
def test_denoise_matches_single_images_for_any_axes(sizes, dtype, tile, order):
    full = {"T": 1, "C": 1, "Y": 1, "X": 1, "S": 1} | sizes
    stack = np.random.default_rng(0).normal(100, 8, list(full.values())).astype(dtype)
    expected = stack.copy()
    for index in np.ndindex(stack.shape[:2]):
        for run in [slice(3)] if full["S"] in (3, 4) else range(full["S"]):
            expected[index][..., run] = tfwave.denoise(stack[index][..., run], precision="float32")
    axes = "".join(order.sample(sorted(sizes), len(sizes)))
    noisy = np.einsum(f"TCYXS->{axes}", stack).astype(dtype)
    before = noisy.copy()
    result = tfwave.denoise(noisy, axes=axes, neighbors="none", tile=tile, precision="float32")
    assert (result.shape, result.dtype) == (noisy.shape, noisy.dtype)
    np.testing.assert_array_equal(noisy, before)
    expected = np.einsum(f"TCYXS->{axes}", expected.astype(float))
    np.testing.assert_allclose(result, expected, atol=0.2 if result.dtype.kind == "f" else 1)


def test_denoise_accepts_empty_arrays():
    assert tfwave.denoise(np.zeros((0, 5))).shape == (0, 5)
    assert tfwave.denoise(np.zeros((0, 5, 5)), axes="ZYX").shape == (0, 5, 5)


@pytest.mark.parametrize(
    ("noisy", "arguments", "cause"),
    [
        (np.zeros((5, 8, 8)), {}, 'axes="ZYX"'),
        (np.zeros(8), {}, "axes="),
        (np.zeros((8, 8)), {"axes": "ZYX"}, "one letter for each"),
        (np.zeros((8, 8)), {"axes": "YY"}, "one Y, one X"),
        (np.zeros((8, 8), complex), {}, "complex"),
        ("photo.jpg", {}, "not a file's name"),
        (Image.new("P", (8, 8)), {}, "palette"),
        (np.zeros((8, 8)), {"model": Path(__file__).parent}, "holds no model.keras"),
        (np.ma.zeros((8, 8)), {}, "mask"),
        (np.zeros((8, 8)), {"strength": 1.5}, "strength"),
        (np.zeros((8, 8)), {"strength": np.nan}, "strength"),
        (np.zeros((8, 8)), {"noise_scale": 0}, "noise_scale"),
        (np.zeros((8, 8)), {"noise_scale": 2, "model": GWNet((8,), (1,))}, "noise estimator"),
        (np.zeros((8, 8)), {"chroma_strength": "1"}, "chroma_strength"),
        (np.zeros((8, 8)), {"dtype": "int8"}, "dtype must be"),
        (np.zeros((8, 8)), {"dtype": "uint16"}, "cannot hold float64"),
        (np.zeros((8, 8)), {"tile": 0}, "tile"),
        (np.zeros((8, 8)), {"precision": "int8"}, "precision"),
        (np.zeros((8, 8)), {"model": "gwnet"}, "gwnet-fast"),
        (np.zeros((8, 8)), {"model": 3}, "model"),
    ],
)
def test_denoise_rejects_invalid_arguments(noisy, arguments, cause):
    with pytest.raises(InputError, match=cause):
        tfwave.denoise(noisy, **arguments)


def test_stream_is_lazy_ordered_and_reports_noise():
    consumed, counts = [], []

    def frames():
        for level in range(400):
            consumed.append(level)
            yield Frame(np.random.default_rng(level).normal(100 * level, 5, (100, 100, 1)))

    for level, result in zip(range(20), tfwave.Denoiser().stream(frames(), counts.append), strict=False):
        assert result.frame.pixels.mean() == pytest.approx(100 * level, abs=0.5)
        assert result.noise == pytest.approx(5, rel=0.1)
        assert result.removed == pytest.approx(5, rel=0.1)
    assert len(consumed) < 250
    assert 20 * 100 * 100 <= sum(counts) <= len(consumed) * 100 * 100


@pytest.mark.slow
def test_denoise_reaches_cc15_psnr(data):
    scores = []
    for path in sorted((data / "test" / "CC15").glob("*_real.png")):
        reference = np.asarray(Image.open(path.with_name(path.name.replace("_real", "_mean"))))
        scores.append(psnr(tfwave.denoise(np.asarray(Image.open(path))), reference, 255))
    assert len(scores) == 15
    assert np.mean(scores) >= 37.9
