"""Write the before-and-after image of docs/microscopy.md: python scripts/microscopy_image.py

The movie is synthetic. The galaxy field is NASA's Hubble eXtreme Deep Field (public domain), from
scikit-image. The noise of both is simulated.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import tfwave

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "microscopy.png"
SIZE, FRAME_COUNT, CELL_COUNT, LABEL_HEIGHT, GAP = 256, 9, 45, 24, 6


def simulate_movie(rng: np.random.Generator) -> np.ndarray:
    """Return the expected photon counts of ring-shaped cells with slowly varying activity, as T x Y x X."""
    rows, columns = np.mgrid[:SIZE, :SIZE]
    neuropil = ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), 6)
    movie = np.tile(0.8 + 0.12 * neuropil / neuropil.std(), (FRAME_COUNT, 1, 1))
    for row, column in rng.uniform(0, SIZE, (CELL_COUNT, 2)):
        distance = np.hypot(rows - row, (columns - column) * rng.uniform(0.8, 1.25))
        activity = rng.uniform(0.7, 3) * np.exp(rng.normal(0, 0.05) * np.arange(FRAME_COUNT))
        movie += activity[:, None, None] * np.exp(-(((distance - rng.uniform(5, 8)) / 2.5) ** 2))
    return movie


def draw_row(panels: dict[str, np.ndarray], black: float, white: float) -> np.ndarray:
    """Return labeled panels side by side, with one display range."""
    row = Image.new("L", (len(panels) * (SIZE + GAP) - GAP, SIZE + LABEL_HEIGHT), 255)
    for index, (label, pixels) in enumerate(panels.items()):
        levels = np.rint(np.interp(pixels, (black, white), (0, 255))).astype(np.uint8)
        row.paste(Image.fromarray(levels), (index * (SIZE + GAP), LABEL_HEIGHT))
        ImageDraw.Draw(row).text((index * (SIZE + GAP), 5), label, 0, ImageFont.load_default(14))
    return np.asarray(row)


if __name__ == "__main__":
    generator, center = np.random.default_rng(0), FRAME_COUNT // 2
    movie = simulate_movie(generator)
    noisy_movie = generator.poisson(movie).astype(np.float32)
    movie_panels = {
        "Input, about 1 photon per pixel": noisy_movie[center],
        "Denoised": tfwave.denoise(noisy_movie, axes="TYX")[center],
        "Noise-free": movie[center],
    }
    field = 100 + data.hubble_deep_field()[420 : 420 + SIZE, 620 : 620 + SIZE].mean(axis=-1)
    noisy_field = generator.poisson(field).astype(np.float32)
    field_panels = {
        "Input, one exposure": noisy_field,
        "Denoised": tfwave.denoise(noisy_field),
        "Original": field,
    }
    rows = [draw_row(movie_panels, 0, 5), draw_row(field_panels, 95, 220)]
    Image.fromarray(np.vstack(rows)).save(OUTPUT_PATH, optimize=True)
