"""Write the figure of docs/photographs.md: python scripts/photographs_image.py

The top row is real film grain, in NASA's public-domain portrait of Eileen Collins. The bottom row is the
README's sample, whose noise is simulated.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

import tfwave

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
CROP_SIZE, ZOOM, GAP, TITLE_HEIGHT = 150, 2, 6, 26
COLUMNS: dict[str, dict[str, Any]] = {
    "Input": {"strength": 0},
    "Default": {},
    "--strength 0.5 --chroma-strength 1": {"strength": 0.5, "chroma_strength": 1},
}


def main() -> None:
    """Denoise each sample with each column's settings, and save the enlarged crops as one image."""
    samples = [(data.astronaut(), 60, 200), (np.asarray(Image.open(IMAGE_DIRECTORY / "noisy.jpg")), 60, 100)]
    size = CROP_SIZE * ZOOM
    pitch = size + GAP
    figure = Image.new(
        "RGB", (len(COLUMNS) * pitch - GAP, TITLE_HEIGHT + len(samples) * pitch - GAP), "white"
    )
    for column, (title, settings) in enumerate(COLUMNS.items()):
        ImageDraw.Draw(figure).text((column * pitch + 2, 4), title, "black", font_size=15)
        for row, (noisy, top, left) in enumerate(samples):
            crop = tfwave.denoise(noisy, **settings)[top : top + CROP_SIZE, left : left + CROP_SIZE]
            enlarged = Image.fromarray(crop).resize((size, size), Image.Resampling.NEAREST)
            figure.paste(enlarged, (column * pitch, TITLE_HEIGHT + row * pitch))
    figure.save(IMAGE_DIRECTORY / "photographs.jpg", quality=95, subsampling=0)


if __name__ == "__main__":
    main()
