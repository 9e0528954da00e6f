"""Denoising and detecting color filter mosaics."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from PIL import Image
from scipy import ndimage
from skimage import data

import tfwave
from tests.sample_images import photograph, psnr, with_noise
from tfwave.errors import InputError
from tfwave.images.frame import Frame, Mosaic
from tfwave.inference.mosaics import find_red_offset, limit_correction, parse_pattern, remove_pattern
from tfwave.models import GWNet, Safeguarded
from tfwave.models.safeguarded import denoise_mosaic
from tfwave.safeguards import NUMPY
from tfwave.safeguards.mosaics import BAYER_PATTERNS, detect_bayer, pack_bayer, unpack_bayer

X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"
FILTERS = {"R": (2, 0, 0), "G": (0, 2, 0), "B": (0, 0, 2), "C": (0, 1, 1), "M": (1, 0, 1), "Y": (1, 1, 0)}


def create_mosaic(image, letters):
    """Return the 12-bit mosaic, with a black level of 512, of an RGB image from 0 to 1."""
    cell = np.array([[FILTERS[color] for color in row] for row in parse_pattern(letters)])
    rows, columns = np.indices(image.shape[:2]) % len(cell)
    return (image * cell[rows, columns]).sum(-1) * 2040 + 512


def add_noise(clean, sigma):
    return (clean + np.random.default_rng(0).normal(0, sigma, clean.shape)).round().astype("uint16")


def detect(image):
    with np.errstate(all="ignore"):
        is_mosaic, row, column = (value.item() for value in detect_bayer(NUMPY, image[None, ..., None]))
    return (row, column) if is_mosaic else None


@given(height=st.integers(2, 9), width=st.integers(2, 9), name=st.sampled_from(list(BAYER_PATTERNS)))
def test_pack_bayer_sorts_colors_and_is_inverted_by_unpack(height, width, name):
    colors = create_mosaic(np.tile([1, 2, 3], (height, width, 1)), name)[None, ..., None]
    offset, indices = BAYER_PATTERNS[name], np.arange(colors.size).reshape(colors.shape)
    assert ((pack_bayer(NUMPY, colors, offset) - 512) / 4080 == [1, 2, 2, 3]).all()
    restored = unpack_bayer(NUMPY, pack_bayer(NUMPY, indices, offset), offset, (height, width))
    np.testing.assert_array_equal(restored, indices)


@pytest.mark.parametrize("name", BAYER_PATTERNS)
@pytest.mark.parametrize("sigma", [0, 200])
def test_detect_bayer_finds_every_phase(name, sigma):
    clean = create_mosaic(data.chelsea() / 255, name) + 1000
    assert detect(add_noise(clean, sigma)) == BAYER_PATTERNS[name]


def test_detect_bayer_finds_green_diagonal_of_neutral_scene():
    clean = create_mosaic(photograph(gray=True)[..., None] * [0.5, 1, 0.5], "GRBG")
    assert detect(add_noise(clean, 30)) in (BAYER_PATTERNS["GRBG"], BAYER_PATTERNS["GBRG"])


GRAY, ROWS, COLUMNS = with_noise(photograph(gray=True), 5), *np.mgrid[:160, :160]
GRAY_IMAGES = {
    "photograph": GRAY,
    "odd-rows": GRAY + ROWS % 2,
    "odd-columns": GRAY + COLUMNS % 2,
    "odd-rows-and-columns": GRAY + ROWS % 2 + COLUMNS % 2 / 4,
    "enlarged": GRAY.repeat(2, 0).repeat(2, 1),
    "rotated": ndimage.rotate(GRAY, 45),
    "diagonal-wave": np.sin((ROWS + COLUMNS) / 2),
    "counts": np.random.default_rng(0).poisson(0.002, (400, 400)),
    "grass": data.grass(),
    "missing": np.full((64, 64), np.nan),
}


@pytest.mark.parametrize("name", GRAY_IMAGES)
def test_detect_bayer_rejects_gray_image(name):
    assert detect(GRAY_IMAGES[name]) is None


@pytest.mark.parametrize("size", [32, 64, 96])
def test_detect_bayer_finds_small_mosaic_with_neutral_patches(size):
    clean = create_mosaic(data.astronaut()[200 : 200 + size, 100 : 100 + size] / 255, "RGGB")
    assert detect(add_noise(clean, 160)) == BAYER_PATTERNS["RGGB"]


@pytest.mark.parametrize("size", [1, 8, 16, 32, 48, 64])
def test_detect_bayer_rejects_small_noise_frames(size):
    with np.errstate(all="ignore"):
        assert not detect_bayer(NUMPY, np.random.default_rng(0).normal(size=(200, size, size, 1)))[0].any()


@pytest.mark.slow
def test_detect_bayer_rejects_benchmark_images(data):
    paths = sorted((data / "test").rglob("*.png"))
    assert paths
    assert [path.name for path in paths if detect(np.asarray(Image.open(path).getchannel(0)))] == []


@pytest.mark.parametrize("letters", [*BAYER_PATTERNS, X_TRANS, "GMYC", "RRGGRRGGGGBBGGBB"])
@pytest.mark.parametrize(("sigma", "min_gain"), [(50, 0), (150, 3)])
def test_denoise_lowers_error_of_any_mosaic_and_keeps_color_means(letters, sigma, min_gain):
    clean = create_mosaic(photograph(97, 103), letters)
    noisy = add_noise(clean, sigma)
    result = tfwave.denoise(noisy, mosaic=letters.lower())
    assert psnr(result, clean) > psnr(noisy, clean) + min_gain
    labels = create_mosaic(np.tile([1, 2, 4], (97, 103, 1)), letters)
    for label in np.unique(labels):
        assert result[labels == label].mean() - 512 == pytest.approx(
            noisy[labels == label].mean() - 512, rel=0.01
        )


@given(height=st.integers(1, 45), width=st.integers(1, 45), letters=st.sampled_from([X_TRANS, "GMYC"]))
def test_remove_pattern_is_not_affected_by_missing_pixels_of_other_frames(height, width, letters):
    planes = np.random.default_rng(0).uniform(0, 100, (2, height, width, 1))
    planes[1, 0, 0] = np.nan
    pattern = parse_pattern(letters)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(remove_pattern(planes[:1], pattern), remove_pattern(planes, pattern)[:1])


def create_textured_mosaic(letters):
    """Return a mosaic of colored texture that has no noise of its own, with a smooth area at its top."""
    rng = np.random.default_rng(1)
    texture = sum(ndimage.gaussian_filter(rng.normal(size=(120, 120, n)), (1, 1, 0)) for n in (1, 3))
    return create_mosaic(0.5 + 0.2 * texture * np.linspace(-0.5, 1, 120).clip(0)[:, None, None], letters)


@pytest.mark.parametrize("letters", [X_TRANS, "GMYC"])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[60:]], ids=["partly-smooth", "textured"])
@pytest.mark.parametrize("sigma", [1, 10, 100])
def test_limit_correction_prevents_higher_error_for_any_network(letters, rows, sigma):
    clean = create_textured_mosaic(letters)[rows]
    noisy = add_noise(clean, sigma)
    flattened = remove_pattern(noisy[None, ..., None], parse_pattern(letters))[0, ..., 0]
    changes = {
        "blur": ndimage.gaussian_filter(flattened, 2) - flattened,
        "sharpen": flattened - ndimage.gaussian_filter(flattened, 2),
        "random": np.random.default_rng(2).normal(0, 3 * sigma, clean.shape),
        "overshoot": 3 * (clean - noisy),
    }
    gains = {}
    for name, change in changes.items():
        limit_correction(change, flattened, strength=1, noise_scale=1)
        gains[name] = psnr(noisy + change, clean) - psnr(noisy, clean)
    assert min(gains.values()) > -0.01, gains
    assert gains["blur"] > 0.5 or rows.start


@pytest.mark.parametrize("letters", [X_TRANS, "GMYC"])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[60:]], ids=["partly-smooth", "textured"])
@pytest.mark.parametrize("sigma", [1, 10])
def test_denoise_does_not_raise_error_of_mosaic_with_low_noise(letters, rows, sigma):
    clean = create_textured_mosaic(letters)[rows]
    noisy = add_noise(clean, sigma).astype("float32")
    assert psnr(tfwave.denoise(noisy, mosaic=letters), clean) >= psnr(noisy, clean)


def test_denoise_lowers_error_of_bayer_mosaic_without_bayer_network():
    clean = create_mosaic(photograph(96, 96), "RGGB")
    noisy = add_noise(clean, 60)
    assert psnr(tfwave.denoise(noisy, "gwnet-gray", mosaic="RGGB"), clean) > psnr(noisy, clean) + 0.5


def test_mosaic_setting_overrides_declared_pattern_which_overrides_detection():
    noisy = add_noise(create_mosaic(photograph(128, 128), "GRBG"), 80)

    def denoise(declared, mosaic):
        frame = Frame(noisy[..., None], mosaic=declared and Mosaic(parse_pattern(declared)))
        return next(tfwave.Denoiser(mosaic=mosaic).stream([frame])).frame.pixels

    np.testing.assert_array_equal(denoise(None, "auto"), denoise("RGGB", "GRBG"))
    np.testing.assert_array_equal(denoise("RGGB", "auto"), denoise(None, "RGGB"))
    np.testing.assert_array_equal(denoise("RGGB", "none"), denoise(None, "none"))
    assert np.abs(denoise(None, "none").astype(int) - denoise(None, "auto")).max() > 80


@pytest.mark.parametrize("letters", ["BGGR", X_TRANS])
def test_denoise_preserves_missing_and_saturated_photosites(letters):
    noisy = add_noise(create_mosaic(photograph(96, 96), letters), 100).astype("float32")
    noisy[30:, 40:], noisy[5:20:7, 5:90:11] = 4095, np.nan
    result = tfwave.denoise(noisy, mosaic=letters)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(noisy))
    np.testing.assert_array_equal(result[30:, 40:], 4095)
    assert np.nanstd((result - noisy)[:24]) > 50
    np.testing.assert_array_equal(tfwave.denoise(noisy, strength=0, mosaic=letters), noisy)


@pytest.mark.parametrize("letters", ["GBRG", X_TRANS])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (3, 2)])
def test_denoise_accepts_mosaic_smaller_than_pattern(letters, shape):
    np.testing.assert_array_equal(
        tfwave.denoise(np.full(shape, 7, "uint8"), mosaic=letters), np.full(shape, 7)
    )


def test_find_red_offset_recognizes_repeated_bayer_cell():
    assert find_red_offset(("GBGB", "RGRG")) == (1, 0)
    assert find_red_offset(("GBGB", "RGGR")) is find_red_offset(("RGB",)) is None


@pytest.mark.parametrize("mosaic", ["", "R", "RGB", "RGGX", 4])
def test_denoise_rejects_invalid_pattern(mosaic):
    with pytest.raises(InputError, match="such as RGGB"):
        tfwave.denoise(np.zeros((8, 8)), mosaic=mosaic)


@pytest.mark.slow
def test_denoise_mosaic_with_detection_matches_denoise():
    model = Safeguarded(GWNet((8,), (1,), 4, conditioned=True))
    noisy = add_noise(create_mosaic(photograph(131, 130), "GBRG"), 80).astype("float32")

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 1])], autograph=False)
    def denoise(image):
        is_mosaic, rows, columns = detect_bayer(ops, image)
        return is_mosaic, denoise_mosaic(image, (rows[0], columns[0]), model)

    is_mosaic, actual = denoise(noisy[None, ..., None])
    assert is_mosaic.numpy().all()
    np.testing.assert_allclose(actual[0, ..., 0], tfwave.denoise(noisy, model, precision="float32"), atol=0.1)
