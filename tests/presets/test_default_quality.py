"""What the default preset must achieve with no settings, on single images, stacks and mosaics."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data as samples

import tfwave
from tests.presets import pixel_cases
from tests.presets.pixel_cases import compute_distances
from tests.sample_images import pending, psnr

pytestmark = pytest.mark.slow

SCENE = samples.camera().astype(float)
CELL_DISTANCE = compute_distances(192, np.mgrid[24:192:48, 24:192:48].reshape(2, -1).T).min(0)


@pytest.mark.parametrize(
    ("name", "min_gain"),
    [
        ("pseudocolor", 8),
        ("cells_on_zero", 9),
        ("binary_counts", 15),
        ("nearest_enlarged", 7),
        ("posterized", 6),
        ("screenshot_inset", 7),
        ("bright_stars", 0),
        ("lawn", -0.5),
        ("chroma_blotches", 3),
        ("dim_counts", 24),
        pending("high_snr", -12),
        ("untagged_bayer", 3),
    ],
)
def test_denoise_reaches_gain(name, min_gain):
    noisy, clean, scored = getattr(pixel_cases, f"create_{name}")(np.random.default_rng(0))
    result = tfwave.denoise(noisy, dtype="float32" if name == "dim_counts" else None)
    assert psnr(result[scored], clean[scored]) - psnr(noisy[scored], clean[scored]) >= min_gain


@pytest.mark.parametrize(
    ("name", "min_psnr"),
    [("camera", 44), ("grass", 38), ("gravel", 50), ("immunohistochemistry", 40)],
)
def test_denoise_preserves_clean_texture(name, min_psnr):
    clean = getattr(samples, name)()
    assert psnr(tfwave.denoise(clean), clean, 255) >= min_psnr


@pytest.mark.parametrize("corner", [(0, 0), (130, 1700), (850, 2850)])
def test_estimate_noise_finds_small_inset(corner):
    image, (top, left) = np.full((1000, 3000), 240, "uint8"), corner
    image[::24, :90] = 30
    image[top : top + 96, left : left + 96] = np.random.default_rng(0).normal(128, 15, (96, 96))
    assert tfwave.estimate_noise(image) == pytest.approx(15, rel=0.1)


@pytest.mark.parametrize("peak", [30, 300, 3000, 30_000])
def test_denoise_conserves_star_flux(peak):
    """`peak` is in units of the sky's sigma, which is 10."""
    rng = np.random.default_rng(0)
    distances = compute_distances(
        256, np.mgrid[16:256:32, 16:256:32].reshape(2, -1).T + rng.uniform(-4, 4, (64, 2))
    )
    stars, aperture = 10 * peak * np.exp(-0.5 * (distances / 1.3) ** 2).sum(0), distances.min(0) < 8
    result = tfwave.denoise(rng.poisson(100 + stars).astype("float32"))
    assert (result - 100)[aperture].sum() == pytest.approx(stars[aperture].sum(), rel=0.01)


def test_noise_scale_orders_removed_noise():
    noisy = pixel_cases.create_pseudocolor(np.random.default_rng(0))[0][:96, :96, 0].astype("float32")
    less, default, more = (np.std(tfwave.denoise(noisy, noise_scale=k) - noisy) for k in (0.5, 1, 2))
    assert less < 0.9 * default
    assert more > 1.01 * default


MOTIONS = {
    "static": lambda t: SCENE,
    "drift": lambda t: np.roll(SCENE, t, 1),
    "subpixel-drift": lambda t: ndimage.shift(SCENE, (t / 2, -t / 2)),
    "pan": lambda t: np.roll(SCENE, 20 * t, 1),
    "rotation": lambda t: ndimage.rotate(SCENE, 3 * t, reshape=False),
    "unrelated": lambda t: np.rot90(SCENE, t),
}


def denoise_center_frame(noisy):
    return tfwave.Denoiser()(noisy.astype("float32"), "TYX", frame_range=slice(2, 3))[0]


@pytest.mark.parametrize(
    ("motion", "min_gain"),
    [
        ("static", 2.5),
        ("drift", 1),
        ("subpixel-drift", 1),
        ("pan", -0.1),
        ("rotation", -0.1),
        ("unrelated", -0.1),
    ],
)
def test_neighbors_gain_over_single_frame(motion, min_gain):
    clean = np.array([MOTIONS[motion](t)[100:356, 100:356] for t in range(-2, 3)])
    noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    assert psnr(denoise_center_frame(noisy), clean[2]) - psnr(tfwave.denoise(noisy[2]), clean[2]) >= min_gain


@pytest.mark.parametrize(("delay", "low", "high"), [(0, 0.9, 1.1), pending(1, -0.08, 0.08)])
def test_one_frame_spot_stays_in_its_frame(delay, low, high):
    noisy = SCENE[100:292, 100:292] / 2 + np.random.default_rng(0).normal(0, 25, (5, 192, 192))
    spots, aperture = 120 * np.exp(-0.5 * (CELL_DISTANCE / 2) ** 2), CELL_DISTANCE < 7
    background = denoise_center_frame(noisy)
    noisy[2 - delay] += spots
    assert low <= (denoise_center_frame(noisy) - background)[aperture].sum() / spots[aperture].sum() <= high


@pytest.mark.parametrize("photons", [pending(1), 10])
def test_stack_preserves_relative_fluorescence_change(photons):
    """Sampling alone moves dF/F by several percent at one photon, so the reference is the input's."""
    cells, time = 1 / (1 + np.exp(np.minimum((CELL_DISTANCE - 6) * 1.5, 50))), np.arange(-12, 6)
    response = np.where(time >= 0, 0.8 * np.exp(-time / 8), 0)[:, None, None]
    noisy = np.random.default_rng(0).poisson(photons * (0.6 * (1 - cells) + 1.4 * cells * (1 + response)))

    def measure(movie):
        trace = movie[:, CELL_DISTANCE < 4].mean(1)
        return trace[12:15].mean() / trace[:9].mean() - 1

    assert measure(tfwave.denoise(noisy, axes="TYX", dtype="float32")) == pytest.approx(
        measure(noisy), rel=0.05
    )


@pytest.mark.parametrize(("electrons", "min_psnr"), [(30, 27.5), pending(300, 34.2), pending(3000, 42.0)])
def test_bayer_reaches_kodak_psnr(data, electrons, min_psnr):
    rng, scores = np.random.default_rng(0), []
    channel = (np.indices((496, 496)) % 2).sum(0)[..., None]
    for path in sorted((data / "test" / "Kodak24").iterdir())[::3]:
        linear = (np.asarray(Image.open(path))[:496, :496] / 255) ** 2.2
        raw = (0.6 * linear + 0.4 * linear.mean(-1, keepdims=True)) / (2, 1, 1.6)
        clean = np.take_along_axis(raw, channel, -1)[..., 0]
        noisy = (rng.poisson(clean * electrons) + rng.normal(0, 2, clean.shape)) / electrons
        scores.append(psnr(tfwave.denoise(noisy, mosaic="RGGB").clip(0, 1) ** (1 / 2.2), clean ** (1 / 2.2)))
    assert np.mean(scores) >= min_psnr
