"""The robustness suite's clean images. They share no code with the synthetic training images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

IMAGE_SIZE = 384
# Star fields have this many photons at the value 1, and this many in the sky.
STAR_PHOTONS, SKY_PHOTONS = 1000, 100


def load_blurred_photograph(color: bool = False) -> np.ndarray:
    """Return scikit-image's camera (CC0) or astronaut (public domain), blurred like a full-size photo."""
    pixels = np.atleast_3d(data.astronaut() if color else data.camera()) / 255
    return ndimage.gaussian_filter(pixels, (1.5, 1.5, 0))[32 : 32 + IMAGE_SIZE, 64 : 64 + IMAGE_SIZE]


def draw_star_field(count: int, min_peak: float, max_peak: float, width: float) -> np.ndarray:
    """Return Gaussian spots on a flat background. Peaks are in standard deviations of its photon noise."""
    rng = np.random.default_rng(0)
    peaks = min_peak * (max_peak / min_peak) ** (np.linspace(0, 1, count) ** 3) * np.sqrt(SKY_PHOTONS)
    rows, columns = np.exp(
        -0.5 * ((np.arange(IMAGE_SIZE) - rng.uniform(0, IMAGE_SIZE, (2, count, 1))) / width) ** 2
    )
    return (SKY_PHOTONS + (rows.T * peaks) @ columns)[..., None] / STAR_PHOTONS


def draw_text() -> np.ndarray:
    """Return black text on white, in font sizes 8 to 26."""
    canvas = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE), 255)
    draw, top = ImageDraw.Draw(canvas), 4
    for size in range(8, 27):
        line = "Sphinx of black quartz, judge my vow: 0123456789 (x + y) / 2 = 47%. " * 2
        draw.text((4, top), line, 0, ImageFont.load_default(size))
        top += size + 3
    return np.asarray(canvas)[..., None] / 255


def draw_line_art() -> np.ndarray:
    """Return black lines and circles on white, antialiased by 4x supersampling."""
    rng, canvas_size = np.random.default_rng(0), 4 * IMAGE_SIZE
    canvas = Image.new("L", (canvas_size, canvas_size), 255)
    draw = ImageDraw.Draw(canvas)
    for width in range(3, 13):
        draw.line(rng.uniform(0, canvas_size, 10).tolist(), 0, width)
        draw.circle(
            rng.uniform(0, canvas_size, 2).tolist(), rng.uniform(20, IMAGE_SIZE), outline=0, width=width
        )
    return np.asarray(canvas.reduce(4))[..., None] / 255


def draw_checkerboards() -> np.ndarray:
    """Return quadrants with cells of 1, 2, 4 and 8 pixels, aligned with the wavelet grid."""
    rows, columns = np.indices((IMAGE_SIZE // 2, IMAGE_SIZE // 2))
    boards = [0.1 + 0.8 * ((rows // cell + columns // cell) % 2) for cell in (1, 2, 4, 8)]
    return np.block([boards[:2], boards[2:]])[..., None]
