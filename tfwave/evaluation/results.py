"""The scores of one model on one dataset at one noise level, and their JSON and CSV forms."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ImageScore:
    """One image's scores. `input_psnr` is the noisy image's, and `seconds` times denoising only."""

    name: str
    psnr: float
    ssim: float
    seconds: float
    input_psnr: float
    fsim: float | None = None
    lpips: float | None = None
    lpips_vgg: float | None = None


@dataclass(frozen=True)
class PreviewCrop:
    """The center crop of a dataset's first image, for the report's figures."""

    name: str
    clean: np.ndarray
    noisy: np.ndarray
    denoised: np.ndarray


@dataclass(frozen=True)
class Series:
    """A method's PSNR values `y` at positions `x`. Charts draw a published series in gray dashes."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    published: bool = False


@dataclass
class Result:
    """One model on one dataset at one sigma. `psnr`, `ssim` and `seconds` are means over its images.

    Attributes:
        dataset: The name of the directory.
        model: The name of the method.
        sigma: On the 0..255 scale, or None for real pairs.
        channels: 1 if every image is gray, and otherwise 3.
        multiply_adds: For one pixel of these images. Like `parameters`, it is None for a classical method.
        mode: How a network was run: `Method.mode`.
        weights: For a preset, the CRC-32 of its weights file, by its name.
        backbones: The pretrained weights of each learned metric that was measured, by its key.
        images: The scores of each image.
    """

    dataset: str
    model: str
    sigma: float | None
    protocol: str
    seed: int
    channels: int
    parameters: int | None = None
    multiply_adds: float | None = None
    mode: str | None = None
    weights: dict[str, int] = field(default_factory=dict)
    inception_score: float | None = None
    backbones: dict[str, str] = field(default_factory=dict)
    images: list[ImageScore] = field(default_factory=list)
    preview: PreviewCrop | None = field(default=None, compare=False, repr=False)

    @property
    def label(self) -> str:
        return format_label(self.model, self.mode)

    def compute_mean(self, column: str) -> float | None:
        """Return the mean over images of the `ImageScore` field `column`, or None if it was not measured."""
        values = [getattr(image, column) for image in self.images]
        return None if None in values else fmean(values)

    @property
    def psnr(self) -> float:
        return fmean(image.psnr for image in self.images)

    @property
    def ssim(self) -> float:
        return fmean(image.ssim for image in self.images)

    @property
    def seconds(self) -> float:
        return fmean(image.seconds for image in self.images)

    def to_summary(self) -> dict[str, Any]:
        """Return the means and settings as a flat dictionary."""
        mean_keys = ("psnr", "ssim", "seconds", "input_psnr", "fsim", "lpips", "lpips_vgg")
        other_keys = ("inception_score", "parameters", "multiply_adds", "channels", "protocol", "seed")
        return {
            **{key: getattr(self, key) for key in ("dataset", "model", "mode", "sigma")},
            **{key: self.compute_mean(key) for key in mean_keys},
            **{key: getattr(self, key) for key in other_keys},
            **{f"{key}_backbone": backbone for key, backbone in self.backbones.items()},
        }

    def to_record(self) -> dict[str, Any]:
        """Return `to_summary()` with `weights`, and the per-image rows under `images`."""
        return {
            **self.to_summary(),
            "weights": self.weights,
            "images": [asdict(image) for image in self.images],
        }


def format_label(model: str, mode: str | None) -> str:
    """Return the row label of `model`, with its `mode` if it has one."""
    return f"{model} ({mode})" if mode else model


def to_json(records: Iterable[dict[str, Any]]) -> str:
    """Serialize `records` as strict JSON, in which an infinite PSNR is null."""
    return json.dumps(_replace_non_finite(list(records)), indent=2, allow_nan=False) + "\n"


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_csv(rows: Iterable[dict[str, Any]]) -> str:
    """Serialize `rows` as CSV, with the union of their keys as columns."""
    rows = list(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _escape_csv_formula(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _escape_csv_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and (value[:1] in "\t\r" or value.lstrip()[:1] in "=+-@")
    return f"'{value}" if is_formula and value else value
