"""The steps that add records to the results file."""

import functools
import hashlib
import json
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from skimage import data as sample_images

from benchmarks.tools import describe_machine
from results_page.grid import CONDITIONS, MODELS, PROTOCOL, SEED, TIMED_CONDITION, Condition
from results_page.pages import write_figure
from tfwave.atomic import write_atomic
from tfwave.errors import InputError
from tfwave.evaluation import PROTOCOLS, Dataset, evaluate, evaluate_robustness, figures
from tfwave.evaluation.methods import load_methods
from tfwave.evaluation.published import get_benchmark_sizes
from tfwave.evaluation.results import to_json
from tfwave.evaluation.stored_results import (
    HEADLINE_BENCHMARKS,
    Record,
    StoredResults,
    compute_weights_checksums,
)
from tfwave.images import find_images, to_float32
from tfwave.metrics import psnr

TIMED_MODELS = (*MODELS, "wavelet", "nlm")
PREVIEW_SIGMA = 50


def load_benchmark(data_directory: Path, name: str, channels: int) -> Dataset:
    """Return the benchmark `name` from `data_directory`.

    Raises:
        InputError: If it is missing or incomplete.
    """
    dataset, expected_count = Dataset(data_directory / name, gray=channels == 1), get_benchmark_sizes()[name]
    if len(dataset) != expected_count:
        raise InputError(
            f"{dataset.directory} has {len(dataset)} images, but the benchmark has {expected_count}"
        )
    return dataset


def compute_cache_key(directory: Path, model: str, condition: Condition) -> str:
    """Return a digest of the weights, the images in `directory`, the protocol and the seed."""
    weights = compute_weights_checksums([model], [condition.channels])
    digest = hashlib.sha256(repr((weights, condition, PROTOCOL, SEED)).encode())
    for path in find_images(directory):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


def score_models(
    stored: StoredResults, data_directory: Path, models: Sequence[str], cache: Path, quick: bool, force: bool
) -> None:
    """Score `models`: the robustness suite, the headline benchmarks, sigma 25, then the rest.

    Args:
        stored: Receives each result as soon as it is complete.
        data_directory: Contains the benchmarks' directories. Missing benchmarks are skipped.
        models: Names of presets or families.
        cache: The directory for each result's per-image rows. A cached result is not recomputed.
        quick: Whether to stop after the headline benchmarks.
        force: Whether to ignore the cache.

    Raises:
        InputError: If there is no benchmark, or one is incomplete.
    """
    conditions = [item for item in CONDITIONS if (data_directory / item.benchmark).is_dir()]
    if not conditions:
        raise InputError(f"{data_directory} contains no benchmark, such as a directory named Set12")
    conditions.sort(
        key=lambda item: (item not in HEADLINE_BENCHMARKS, item.sigma is not None, item.sigma != 25)
    )
    load_dataset = functools.cache(functools.partial(load_benchmark, data_directory))
    for model in (model for model in models if model in MODELS):
        if force or not any(record["model"] == model for record in stored.get_records("robustness")):
            rows = json.loads(to_json(map(asdict, evaluate_robustness(model, seed=SEED))))
            stored.add_records("robustness", [_create_robustness_record(row, model) for row in rows])
    for condition in (item for item in conditions if item in HEADLINE_BENCHMARKS or not quick):
        name, channels, sigma = condition
        for model in models:
            key = compute_cache_key(data_directory / name, model, condition)
            path = cache / f"{name}-{channels}-{sigma}-{model}-{key}.json"
            if force or not path.exists():
                (result,) = evaluate(
                    load_dataset(name, channels), model, sigma or 0, protocol=PROTOCOL, seed=SEED
                )
                write_atomic(path, to_json([result.to_record()]).encode())
            (row,) = json.loads(path.read_bytes())
            stored.add_records("scores", [_create_score_record(row, model, condition)])
            print(f"{model} on {name}, sigma {sigma}: {row['psnr']:.2f} dB", file=sys.stderr, flush=True)


def _create_score_record(row: Record, model: str, condition: Condition) -> Record:
    weights = compute_weights_checksums([model], [condition.channels])
    (preset,) = weights
    scores = {key: round(row[key], 6) for key in ("psnr", "ssim", "input_psnr")}
    return {"preset": preset, **condition._asdict(), "mode": row["mode"], **scores, "weights": weights}


def _create_robustness_record(row: Record, model: str) -> Record:
    scores = {key: row[key] and round(row[key], 4) for key in ("input_psnr", "psnr", "light")}
    weights = compute_weights_checksums([model])
    return {"model": model, "case": row["case"], "mode": row["mode"], **scores, "weights": weights}


def merge_files(stored: StoredResults, paths: Sequence[Path], as_model: str | None) -> None:
    """Add the rows of `tfwave evaluate --json` files. Nothing is added unless every row is valid.

    Args:
        stored: Receives the records.
        paths: The files.
        as_model: The preset to attribute rows of a model file to, which asserts that it has the same
            weights. Without it, only rows that name a preset are added.

    Raises:
        InputError: If a row has other weights, another protocol or seed, or is not of a complete benchmark.
    """
    scores, robustness = [], []
    for path in paths:
        for row in json.loads(path.read_bytes()):
            description = f"{path}: {row['model']} on {row['dataset']}"
            is_preset = bool(compute_weights_checksums([row["model"]]))
            if not (model := row["model"] if is_preset else row.get("mode") and as_model):
                print(f"{description}: skipped, not a preset", file=sys.stderr)
                continue
            weights = compute_weights_checksums([model], [row["channels"]] if "channels" in row else (1, 3))
            if is_preset and row.get("weights") != weights:
                raise InputError(f"{description} used the weights {row.get('weights')}; expected {weights}")
            if (row.get("protocol", PROTOCOL), row["seed"]) != (PROTOCOL, SEED):
                raise InputError(f"{description} must use --protocol {PROTOCOL} and --seed {SEED}")
            if "case" in row:
                robustness.append(_create_robustness_record(row, model))
                continue
            condition = Condition(row["dataset"], row["channels"], row["sigma"])
            if condition not in CONDITIONS or len(row["images"]) != get_benchmark_sizes()[row["dataset"]]:
                raise InputError(f"{description}: {condition} is incomplete or not on the results page")
            scores.append(_create_score_record(row, model, condition))
    stored.add_records("scores", scores)
    stored.add_records("robustness", robustness)


def time_models(stored: StoredResults, data_directory: Path, models: Sequence[str]) -> None:
    """Record each model's median seconds per megapixel over three interleaved passes of `TIMED_CONDITION`."""
    name, channels, sigma = TIMED_CONDITION
    dataset, methods = load_benchmark(data_directory, name, channels), load_methods(models)
    megapixels = statistics.fmean(math.prod(shape[:2]) for shape in dataset.shapes) / 1e6
    passes = [evaluate(dataset, methods, sigma or 0, protocol=PROTOCOL, seed=SEED) for _ in range(3)]
    records = [
        {
            **{key: getattr(results[0], key) for key in ("model", "mode", "parameters", "multiply_adds")},
            "psnr": round(results[0].psnr, 4),
            "seconds_per_megapixel": round(
                statistics.median(item.seconds for item in results) / megapixels, 4
            ),
            "machine": describe_machine(),
            "weights": compute_weights_checksums([results[0].model], [channels]),
        }
        for results in zip(*passes, strict=True)
    ]
    stored.add_records("timing", records)


def draw_previews(stored: StoredResults, root: Path) -> None:
    """Write the figures of zoomed crops and of wavelet sub-bands under `root`, and record their weights."""
    protocol, clean = PROTOCOLS[PROTOCOL], to_float32(sample_images.astronaut()[:320, 96:416])
    images = {"noisy": (noisy := protocol.add_noise(clean, PREVIEW_SIGMA, SEED))}
    for method in load_methods(["nlm", *MODELS]):
        images[method.name] = protocol.postprocess(method.denoise(noisy, PREVIEW_SIGMA))
    titled = {f"{name}\n{psnr(clean, image):.2f} dB": image for name, image in images.items()}
    write_figure(root, "crops", figures.plot_zoomed_crops(clean, titled), quantize=False)
    subband_images = {"clean": clean, "noisy": noisy, MODELS[0]: images[MODELS[0]]}
    write_figure(root, "subbands", figures.plot_wavelet_subbands(subband_images))
    record = {"name": "previews", "sigma": PREVIEW_SIGMA, "weights": compute_weights_checksums(MODELS, [3])}
    stored.add_records("figures", [record])
