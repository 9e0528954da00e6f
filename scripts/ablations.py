"""Train MWDCNN's ablations and losses, and print them as a Markdown table. Run it again to resume.

    python scripts/ablations.py --data BSD432 --test Set12 --out ablations --steps 400 --width 16

Without --steps and --width, every row is a full run of the paper's recipe.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfwave.images import find_images, read_frames, to_float32, to_gray
from tfwave.metrics import psnr
from tfwave.models import count_macs, load_model
from tfwave.training import load_recipe, train

Overrides = dict[str, Any]

SINGLE_ABLATIONS: dict[str, Overrides] = {
    "Without layer 3": {"refine": False},
    "Without both wavelet blocks": {"wavelet_blocks": 0},
    "Without ReLUs": {"relu": False},
    "Without layers 6 to 8": {"residual_blocks": 0, "merge": False},
}
CUMULATIVE_ABLATIONS: dict[str, Overrides] = {
    "layers 2 and 3": {"second_layer": "none", "refine": False},
    "one wavelet block": {"wavelet_blocks": 1},
    "the other's wavelet": {"wavelet": "none"},
    "its dense block": {"wavelet_blocks": 0},
    "the ReLUs of layers 6 and 7": {"residual_relu": False},
    "the skips": {"skips": False},
    "one dense block": {"residual_blocks": 1},
    "layer 8": {"merge": False},
}
SHALLOW = {"wavelet_blocks": 0, "residual_blocks": 0, "merge": False}


def iter_variants() -> Iterator[tuple[str, Overrides]]:
    """Yield each row's label and its recipe overrides."""
    yield "MWDCNN, MSE", {}
    yield "The same with another seed", {"seed": 1}
    yield "Charbonnier loss", {"loss.kind": "charbonnier"}
    yield "MSE with a Pearson term", {"loss.kind": "pearson-mse"}
    yield "Log-MSE", {"loss.kind": "log-mse"}
    for label, arguments in SINGLE_ABLATIONS.items():
        yield label, {"model": arguments}
    removed: Overrides = {}
    for part, arguments in CUMULATIVE_ABLATIONS.items():
        label = f"... and {part}" if removed else f"Without {part}"
        removed = removed | arguments
        yield label, {"model": removed}
    yield "Three convolutions and a dynamic one", {"model": SHALLOW}
    yield "Six plain convolutions", {"model": SHALLOW | {"second_layer": "plain"}}


def evaluate_row(label: str, path: Path, images: list[np.ndarray], sigma: float) -> str:
    """Score the model at `path` on `images` with clipped noise of `sigma`, and return a Markdown row."""
    model, rng, scores, seconds = load_model(path), np.random.default_rng(0), [], []
    for clean in images:
        noisy = (clean + rng.normal(0, sigma / 255, clean.shape)).clip(0, 1).astype("float32")
        start = time.process_time()
        denoised = model.predict_on_batch(noisy[None])[0]
        seconds.append((time.process_time() - start) / clean.size * 1e6)
        scores.append(psnr(clean, denoised.clip(0, 1)))
    cost = f"{model.count_params():,} | {count_macs(model) / 1e3:,.0f} k | {np.median(seconds):.1f}"
    return f"| {label} | {np.mean(scores):.2f} | {cost} |"


def main(argv: list[str] | None = None) -> None:
    """Train and print the rows that the command-line arguments `argv` select."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for directory in ("data", "test", "out"):
        parser.add_argument(f"--{directory}", type=Path, required=True)
    for size in ("steps", "batch", "patch"):
        parser.add_argument(f"--{size}", type=int)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rate", type=float, default=1e-4, help="the first learning rate")
    parser.add_argument("--sigma", type=float, default=25)
    parser.add_argument("--only", type=int, nargs="+", help="the rows to run, from 0")
    options = parser.parse_args(argv)
    sizes = {key: value for key in ("steps", "batch", "patch") if (value := getattr(options, key))}
    common = sizes | {"optimizer.rate": options.rate, "noise.sigma": options.sigma}
    images = [to_float32(to_gray(next(read_frames(path)).pixels)) for path in find_images(options.test)]
    if not images:
        parser.error(f"{options.test} contains no images")

    print("| Network | PSNR, dB | Parameters | Multiply-adds a pixel | CPU seconds a megapixel |")
    print("|---|--:|--:|--:|--:|")
    for index, (label, overrides) in enumerate(iter_variants()):
        if options.only is None or index in options.only:
            model = {"channels": 1, "width": options.width, **overrides.get("model", {})}
            recipe = load_recipe("mwdcnn", common | overrides | {"model": model})
            path = train(recipe, options.data, options.out / f"{index:02}")
            print(evaluate_row(label, path, images, options.sigma), flush=True)


if __name__ == "__main__":
    main()
