"""Write the figure of docs/raw.md: python scripts/raw_image.py iss042e297200.NEF

The argument is NASA's public-domain photograph ISS042-E-297200 (Nikon D4, ISO 6400). It is not in this
repository; rawpy's has a copy, as test/iss042e297200.NEF.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rawpy
from PIL import Image, ImageDraw

from tfwave import Denoiser
from tfwave.batch import denoise_file

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "raw.jpg"
CROP_HEIGHT, CROP_WIDTH, GAP, TITLE_HEIGHT = 300, 450, 6, 26
# The top and the left of each crop in the developed image.
CROP_ORIGINS = [(2020, 1080), (290, 2790)]
# The linear exposure gain, two stops, for both columns.
BRIGHTNESS = 4


def develop_raw(path: Path) -> np.ndarray:
    """Return the 8-bit sRGB image that LibRaw develops from `path`, with no noise reduction."""
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            bright=BRIGHTNESS,
            gamma=(2.4, 12.92),
        )


def main() -> None:
    """Denoise the raw file to a DNG, develop both files, and save their 1:1 crops as one image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw_path", type=Path)
    raw_path = parser.parse_args().raw_path
    with tempfile.TemporaryDirectory() as directory:
        denoise_file(raw_path, dng_path := Path(directory) / "denoised.dng", Denoiser())
        columns = {"Original NEF": develop_raw(raw_path), "Denoised DNG": develop_raw(dng_path)}

    row_pitch, column_pitch = CROP_HEIGHT + GAP, CROP_WIDTH + GAP
    size = len(columns) * column_pitch - GAP, TITLE_HEIGHT + len(CROP_ORIGINS) * row_pitch - GAP
    figure = Image.new("RGB", size, "white")
    for column, (title, pixels) in enumerate(columns.items()):
        ImageDraw.Draw(figure).text((column * column_pitch + 2, 4), title, "black", font_size=15)
        for row, (top, left) in enumerate(CROP_ORIGINS):
            crop = Image.fromarray(pixels[top : top + CROP_HEIGHT, left : left + CROP_WIDTH])
            figure.paste(crop, (column * column_pitch, TITLE_HEIGHT + row * row_pitch))
    figure.save(OUTPUT_PATH, quality=92, subsampling=0)


if __name__ == "__main__":
    main()
