"""Ordinary images that are hard for a blind denoiser. Each function returns (noisy, clean, scored pixels)."""

import numpy as np
from scipy import ndimage
from skimage import data

ALL = ...


def add_white_noise(rng, clean, sigma):
    return (clean + rng.normal(0, sigma, clean.shape)).clip(0, 255)


def compute_distances(size, centers):
    rows, columns = np.mgrid[:size, :size]
    return np.array([np.hypot(rows - row, columns - column) for row, column in centers])


def create_pseudocolor(rng):
    clean, yellow = data.camera()[60:316, 150:406] * 0.7 + 35, [1, 1, 0]
    noisy = add_white_noise(rng, clean, 15).round()
    return (noisy[..., None] * yellow).astype("uint8"), clean[..., None] * yellow, ALL


def create_cells_on_zero(rng):
    distance = compute_distances(384, rng.uniform(0, 384, (34, 2))).min(0)
    photons = 40 / (1 + np.exp(np.minimum((distance - 5) * 1.2, 50)))
    return (rng.poisson(photons) * 3).astype("uint8"), photons * 3, photons > 4


def create_binary_counts(rng):
    probability = data.camera()[:384, :384] / 255 * 0.05
    return (rng.random(probability.shape) < probability).astype("uint8") * 200, probability * 200, ALL


def create_nearest_enlarged(rng):
    clean = data.astronaut()[:128, 150:278].astype(float)
    noisy = add_white_noise(rng, clean, 15).astype("uint8")
    return noisy.repeat(3, 0).repeat(3, 1), clean.repeat(3, 0).repeat(3, 1), ALL


def create_posterized(rng):
    clean = data.astronaut()[:256, 100:356].astype(float)
    return add_white_noise(rng, clean, 15).astype("uint8") // 32 * 32 + 16, clean, ALL


def create_screenshot_inset(rng):
    clean, inset = np.full((1080, 1920, 3), 240.0), np.s_[410:560, 1060:1210]
    clean[::24, 100:900], clean[inset] = 30, data.chelsea()[80:230, 150:300]
    noisy = clean.copy()
    noisy[inset] = add_white_noise(rng, clean, 15)[inset]
    return noisy.astype("uint8"), clean, inset


def create_high_snr(rng):
    clean = ndimage.gaussian_filter(data.camera().astype(float), 0.7) * 200 + 500
    return np.rint(clean + rng.normal(0, 20, clean.shape)).astype("uint16"), clean, ALL


def create_lawn(rng):
    clean = data.camera().astype(float)
    return (clean + rng.normal(0, 2, clean.shape)).astype("float32"), clean, ALL


def create_dim_counts(rng):
    cell = data.cell()[200:520, 200:520].astype(float)
    photons = 5 * (cell - cell.min()) / np.ptp(cell)
    noisy = np.rint(rng.poisson(photons) + rng.normal(100, 1.5, photons.shape))
    return noisy.astype("uint16"), photons + 100, ALL


def create_bright_stars(rng):
    centers = np.mgrid[48:384:96, 48:384:96].reshape(2, -1).T + rng.uniform(-20, 20, (16, 2))
    clean = 100 + 5e4 * np.exp(-0.5 * (compute_distances(384, centers) / 1.06) ** 2).sum(0)
    return rng.poisson(clean).astype("float32"), clean, ALL


def create_chroma_blotches(rng):
    clean = ndimage.gaussian_filter(data.astronaut()[:384, :384].astype(float), (1, 1, 0)) * 0.8 + 25
    chroma = ndimage.gaussian_filter(rng.normal(0, 1, (384, 384, 2)), (6, 6, 0))
    to_rgb = np.array([[0, -0.344, 1.772], [1.402, -0.714, 0]])
    noise = chroma / chroma.std() * 4 @ to_rgb + rng.normal(0, 2, (384, 384, 1))
    return (clean + noise).round().astype("uint8"), clean, ALL


def create_untagged_bayer(rng):
    color = data.astronaut()[:384, :384].astype(float)
    channel = (np.indices(color.shape[:2]) % 2).sum(0)
    clean = np.take_along_axis(color, channel[..., None], -1)[..., 0] * 16 + 512
    return np.rint(clean + rng.normal(0, 80, clean.shape)).astype("uint16"), clean, ALL
