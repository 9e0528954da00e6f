"""Evaluation of methods on datasets."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from tfwave import metrics, presets
from tfwave.errors import InputError, TfwaveError
from tfwave.evaluation.datasets import Dataset, Sample
from tfwave.evaluation.methods import Method, ModelSpec, load_methods
from tfwave.evaluation.protocols import Protocol, get_protocol
from tfwave.evaluation.results import ImageScore, PreviewCrop, Result

EXTRA_METRICS = ("fsim", "lpips", "lpips-vgg", "inception")
PREVIEW_SIZE = 512


def evaluate(
    datasets: Iterable[str | Path | Dataset] | str | Path | Dataset,
    models: Iterable[ModelSpec] | ModelSpec = presets.DEFAULT,
    sigmas: Iterable[float] | float = 25,
    *,
    gray: bool = False,
    protocol: str = "standard",
    seed: int = 0,
    extra_metrics: Iterable[str] = (),
    precision: str = "auto",
    safeguards: bool | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """Score every model on every dataset at every sigma.

    Args:
        datasets: Directories or `Dataset`s. Pairs have real noise and are scored once.
        models: Presets, `.keras` or `.onnx` files, Keras models, "wavelet", "nlm", "bm3d", or `Method`s.
        sigmas: Standard deviations of the added Gaussian noise, on the 0..255 scale.
        gray: Whether to convert the directories' RGB images to gray.
        protocol: "standard", or "mwdcnn" for clipped noise and 8-bit output.
        seed: The seed of the added noise.
        extra_metrics: Names from `EXTRA_METRICS` to compute in addition to PSNR and SSIM.
        precision: "auto", "float32" or "bfloat16", for networks.
        safeguards: Whether networks run as in `tfwave.denoise` (True) or bare (False). By default the
            GWNet presets have their safeguards, and all other networks are bare.
        progress: Called with the completed and the total image count.

    Returns:
        One `Result` per combination, ordered by dataset, then sigma, then model.

    Raises:
        InputError: If an argument, a dataset or a model is invalid.
        TfwaveError: If a model's output cannot be scored.
    """
    sigma_values = _validate_sigmas(sigmas)
    if seed < 0:
        raise InputError(f"seed must not be negative; got {seed}")
    protocol_spec = get_protocol(protocol)
    sources = [datasets] if isinstance(datasets, str | Path | Dataset) else datasets
    loaded_datasets = [
        source if isinstance(source, Dataset) else Dataset(source, gray=gray) for source in sources
    ]
    scorer = _Scorer(protocol_spec, set(extra_metrics))
    methods = load_methods(models, precision, safeguards)

    total_count = len(methods) * sum(
        len(dataset) * (1 if dataset.paired else len(sigma_values)) for dataset in loaded_datasets
    )
    completed_count, results = 0, []
    for dataset, name in zip(loaded_datasets, _get_unique_names(loaded_datasets), strict=True):
        result_groups = {
            sigma: [_create_result(dataset, name, method, sigma, protocol_spec, seed) for method in methods]
            for sigma in ([None] if dataset.paired else sigma_values)
        }
        for sample in dataset:
            for sigma, result_group in result_groups.items():
                noisy = sample.noisy if sigma is None else protocol_spec.add_noise(sample.clean, sigma, seed)
                assert noisy is not None
                for method, result in zip(methods, result_group, strict=True):
                    scorer.score_sample(method, sample, noisy, result)
                    completed_count += 1
                    if progress:
                        progress(completed_count, total_count)
        results += [
            scorer.finalize(result) for result_group in result_groups.values() for result in result_group
        ]
    return results


def _validate_sigmas(sigmas: Iterable[float] | float) -> list[float]:
    sigma_values = [float(sigma) for sigma in (sigmas if isinstance(sigmas, Iterable) else [sigmas])]
    if not sigma_values or not all(0 <= sigma <= 255 for sigma in sigma_values):
        raise InputError(f"expected one or more sigmas from 0 to 255; got {sigma_values}")
    return [int(sigma) if sigma.is_integer() else sigma for sigma in dict.fromkeys(sigma_values)]


def _get_unique_names(loaded_datasets: Sequence[Dataset]) -> list[str]:
    names = [dataset.name for dataset in loaded_datasets]
    return [
        dataset.name if names.count(dataset.name) == 1 else str(dataset.directory)
        for dataset in loaded_datasets
    ]


def _create_result(
    dataset: Dataset, name: str, method: Method, sigma: float | None, protocol: Protocol, seed: int
) -> Result:
    return Result(
        name,
        method.name,
        sigma,
        protocol.name,
        seed,
        dataset.channels,
        *method.get_complexity(dataset.channels),
        mode=method.mode,
        weights=method.compute_checksums([dataset.channels]),
    )


class _Scorer:
    def __init__(self, protocol: Protocol, extras: set[str]) -> None:
        if unknown := sorted(extras - {*EXTRA_METRICS}):
            raise InputError(f"unknown metric {unknown[0]!r}: choose from {', '.join(EXTRA_METRICS)}")
        self.protocol = protocol
        self.extras: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {}
        if "fsim" in extras:
            self.extras["fsim"] = metrics.fsim
        if "lpips" in extras:
            self.extras["lpips"] = metrics.LPIPS("alex")
        if "lpips-vgg" in extras:
            self.extras["lpips_vgg"] = metrics.LPIPS("vgg")
        self.classify = metrics.InceptionLogits() if "inception" in extras else None
        self.logits: dict[int, list[np.ndarray]] = {}

    def score_sample(self, method: Method, sample: Sample, noisy: np.ndarray, result: Result) -> None:
        """Denoise `noisy` and append its `ImageScore` to `result`."""
        try:
            method.warm_up(noisy, result.sigma)
            start = time.perf_counter()
            output = method.denoise(noisy, result.sigma)
            seconds = time.perf_counter() - start
            output = self.protocol.postprocess(output)
            psnr, ssim = metrics.psnr(sample.clean, output), metrics.ssim(sample.clean, output)
            if math.isnan(psnr):
                raise TfwaveError("the output contains NaN")
            extras = {name: metric(sample.clean, output) for name, metric in self.extras.items()}
        except TfwaveError as error:
            raise TfwaveError(f"{method.name} on {result.dataset}/{sample.name}: {error}") from error
        input_psnr = metrics.psnr(sample.clean, noisy)
        result.images.append(ImageScore(sample.name, psnr, ssim, seconds, input_psnr, **extras))
        if self.classify:
            self.logits.setdefault(id(result), []).append(self.classify(output))
        if result.preview is None:
            result.preview = PreviewCrop(sample.name, *map(_crop_center, (sample.clean, noisy, output)))

    def finalize(self, result: Result) -> Result:
        """Add the dataset-level metrics to `result` and return it."""
        for key, metric in (*self.extras.items(), ("inception_score", self.classify)):
            if backbone := getattr(metric, "backbone", None):
                result.backbones[key] = backbone
        if self.classify:
            result.inception_score = metrics.inception_score(np.stack(self.logits.pop(id(result))))
        return result


def _crop_center(image: np.ndarray) -> np.ndarray:
    top, left = (max(0, size - PREVIEW_SIZE) // 2 for size in image.shape[:2])
    return image[top : top + PREVIEW_SIZE, left : left + PREVIEW_SIZE].copy()
