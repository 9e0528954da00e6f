"""Measure what `adapt-pairs` and `adapt-noisy` gain on simulated noise that the presets were not trained on.

python scripts/adaptation.py --data CID22 --test Set5 --out adaptation
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from scipy import ndimage

import tfwave
from tfwave.images import find_images, read_frames, to_float32, to_gray
from tfwave.metrics import psnr
from tfwave.training import load_recipe, train

# The impulse response of a detector that rings along its scan line.
RINGING = [0, 0, 0, 0, 1, 0.6, -0.3, -0.45, -0.1]


def add_ringing_noise(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return H x W (x C) `clean` plus Gaussian noise of sigma 20, filtered along rows by `RINGING`."""
    return clean + ndimage.convolve1d(rng.normal(0, 20 / 255, clean.shape), RINGING, axis=1)


def add_telegraph_noise(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `clean` plus Gaussian noise of sigma 5, with a tenth of the pixels offset by 0.4 either way."""
    offsets = rng.choice([-0.4, 0, 0.4], clean.shape, p=[0.05, 0.9, 0.05])
    return clean + rng.normal(0, 5 / 255, clean.shape) + offsets


def add_ringing_shot_noise(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return T x H x W `clean` plus the shot noise of 16 photons at 1, filtered along rows by `RINGING`."""
    return clean + ndimage.convolve1d(rng.poisson(16 * clean) / 16 - clean, RINGING, axis=2)


def simulate_calcium_movie(frame_count: int, rng: np.random.Generator, size: int = 96) -> np.ndarray:
    """Return `frame_count` frames of ring-shaped cells that fire and decay, on a textured background."""
    rows, columns = np.mgrid[:size, :size]
    movie = 0.15 + 0.4 * np.abs(ndimage.gaussian_filter(rng.normal(size=(size, size)), 1.5))
    for row, column in rng.uniform(5, size - 5, (25, 2)):
        cell = 0.3 * np.exp(-((np.hypot(rows - row, columns - column) - 3) ** 2) / 3)
        activity = np.convolve(rng.random(frame_count) < 0.04, 0.8 ** np.arange(20))[:frame_count]
        movie = movie + cell * (1 + activity[:, None, None])
    return movie


class Case(NamedTuple):
    """A recipe, the axes of its images, and the noise that is added to them."""

    recipe: str
    axes: str
    add_noise: Callable[[np.ndarray, np.random.Generator], np.ndarray]


CASES = {
    "color-pairs": Case("adapt-pairs", "YXS", add_ringing_noise),
    "gray-pairs": Case("adapt-pairs", "YX", add_ringing_noise),
    "gray-noisy": Case("adapt-noisy", "YX", add_telegraph_noise),
    "stack-noisy": Case("adapt-noisy", "TYX", add_ringing_shot_noise),
}


def load_scenes(directory: Path, axes: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Return 256-pixel crops of up to 20 images in `directory`, or one simulated movie if `axes` has T."""
    if "T" in axes:
        return [simulate_calcium_movie(60, rng)]
    crops = (next(read_frames(path)).pixels[:256, :256] for path in find_images(directory)[:20])
    return [to_float32(crop if "S" in axes else to_gray(crop)[..., 0]) for crop in crops]


def evaluate_case(case: Case, data: Path, test: Path, output_directory: Path, steps: int) -> str:
    """Adapt on `data` for `steps` steps in `output_directory`, and return table cells of scores on `test`."""
    rng, images = np.random.default_rng(0), output_directory / "images"
    for index, clean in enumerate(load_scenes(data, case.axes, rng)):
        for name, pixels in (("noisy", case.add_noise(clean, rng)), ("clean", clean)):
            (images / name).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(
                images / name / f"{index}.tif", pixels.astype("float32"), metadata={"axes": case.axes}
            )
    start_time, recipe = time.process_time(), load_recipe(case.recipe, {"steps": steps})
    model = train(
        recipe, images if recipe.data.kind == "pairs" else images / "noisy", output_directory / "run"
    )
    seconds, scores = time.process_time() - start_time, []
    for clean in load_scenes(test, case.axes, rng):
        noisy = case.add_noise(clean, rng).astype("float32")
        scores.append(
            [psnr(clean, tfwave.denoise(noisy, name, axes=case.axes)) for name in ("gwnet-fast", model)]
        )
    before, after = np.transpose(scores)
    return f"{before.mean():.2f} | {after.mean():.2f} | {(after - before).min():.2f} | {seconds:.0f}"


def main(argv: list[str] | None = None) -> None:
    """Run the cases that the command-line arguments `argv` select, and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for directory in ("data", "test", "out"):
        parser.add_argument(f"--{directory}", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args(argv)
    print("| Case | Before, dB | After, dB | Smallest gain, dB | CPU seconds |\n|---|--:|--:|--:|--:|")
    for name in options.only:
        cells = evaluate_case(CASES[name], options.data, options.test, options.out / name, options.steps)
        print(f"| `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
