"""Published scores on the standard benchmarks, from published.toml."""

import functools
import math
import tomllib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from tfwave.evaluation.results import Result, Series

# The published methods that each chart shows in addition to the best.
TIME_CHART_METHODS = ("BM3D", "CBM3D", "DnCNN", "MWDCNN", "MWRDCNN")
SIGMA_CHART_METHODS = ("BM3D", "CBM3D")


@dataclass(frozen=True)
class PublishedScore:
    """One method's score from a publication. `key` marks the methods that short tables show."""

    method: str
    psnr: float
    ssim: float | None
    source: str
    protocol: str
    key: bool

    @property
    def label(self) -> str:
        return f"{self.method} (published{', clipped noise' if self.protocol == 'mwdcnn' else ''})"


@functools.cache
def _load_catalog() -> dict[str, Any]:
    return tomllib.loads(resources.files("tfwave.evaluation").joinpath("published.toml").read_text("utf-8"))


def get_benchmark_sizes() -> dict[str, int]:
    """Return each benchmark's image or pair count, by name."""
    return _load_catalog()["images"]


def get_published_scores(benchmark: str, channels: int, sigma: float | None) -> list[PublishedScore]:
    """Look up published scores.

    Args:
        benchmark: A key of `get_benchmark_sizes()`.
        channels: 1 or 3.
        sigma: The noise level on the 0..255 scale, or None for real noise.

    Returns:
        The scores in ascending order of PSNR.
    """
    if sigma is None and channels == 1:
        return []
    scores = []
    for entry in _load_catalog()["real" if sigma is None else "gray" if channels == 1 else "color"]:
        sigmas = [None] if sigma is None else entry.get("sigmas", [15, 25, 50])
        psnr, ssim = (
            dict(zip(sigmas, entry.get(metric, {}).get(benchmark, []), strict=False)).get(sigma, math.nan)
            for metric in ("psnr", "ssim")
        )
        if not math.isnan(psnr):
            source, protocol = _load_catalog()["sources"][entry["source"]], entry.get("protocol", "standard")
            ssim = None if math.isnan(ssim) else ssim
            scores.append(
                PublishedScore(entry["method"], psnr, ssim, source, protocol, entry.get("key", False))
            )
    return sorted(scores, key=lambda score: score.psnr)


def find_published_scores(result: Result) -> list[PublishedScore]:
    """Return the published scores comparable with `result`. A subset of a benchmark has none."""
    for benchmark, count in get_benchmark_sizes().items():
        if (benchmark.lower(), count) == (result.dataset.lower(), len(result.images)):
            return get_published_scores(benchmark, result.channels, result.sigma)
    return []


def find_best_score(scores: Iterable[PublishedScore]) -> PublishedScore | None:
    """Return the highest score, or None if only the older `key` methods have one."""
    best = max(scores, key=lambda score: score.psnr, default=None)
    return None if best is None or best.key else best


def build_chart_series(
    scores_by_x: Mapping[float, Sequence[PublishedScore]], methods: Container[str]
) -> list[Series]:
    """Return chart series for the best score and for `methods`, highest first."""
    lines: dict[str, dict[float, float]] = {}
    for x, scores in scores_by_x.items():
        if best := find_best_score(scores):
            lines.setdefault("Best published", {})[x] = best.psnr
        for score in reversed(scores):
            if score.method in methods:
                lines.setdefault(score.label, {})[x] = score.psnr
    return [Series(label, list(line), list(line.values()), published=True) for label, line in lines.items()]


def format_citations(scores: Iterable[PublishedScore]) -> list[str]:
    """Return one line per source of `scores`, listing its methods."""
    methods: dict[str, dict[str, None]] = {}
    for score in scores:
        methods.setdefault(score.source, {})[score.method] = None
    return [f"{source}: {'; '.join(names)}" for source, names in methods.items()]
