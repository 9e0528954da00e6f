"""Write the README's sample photograph and its before-and-after image: python scripts/readme_image.py

The photograph is "Chelsea the cat" by Stefan van der Walt (CC0), from scikit-image. Its noise is simulated.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import tfwave
from tfwave.noise import Camera

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"

if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    noisy = np.asarray(Camera(sigma=11, chroma=0.5, jpeg=0)(data.chelsea()[None] / np.float32(255), seed=1))[
        0
    ]
    Image.fromarray(np.rint(noisy * 255).astype("uint8")).save(
        OUTPUT_DIRECTORY / "noisy.jpg", quality=95, subsampling=0
    )
    before = np.asarray(Image.open(OUTPUT_DIRECTORY / "noisy.jpg"))
    gap = np.full((len(before), 8, 3), 255, "uint8")
    image = Image.fromarray(np.hstack([before, gap, tfwave.denoise(before)]))
    image.save(OUTPUT_DIRECTORY / "before-after.jpg", quality=95, subsampling=0)
