"""Inputs, timing and result tables for the benchmarks."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from tfwave.hardware import get_cpu_count, has_bfloat16, may_have_gpu
from tfwave.presets import DEFAULT
from tfwave.tiling import NetworkKind

type Jobs = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Measurement:
    """The table of one section.

    Attributes:
        models: The presets whose weights the figures depend on.
        kinds: The kinds of input, which select the networks of `models`.
        summary: A sentence that states the main figure.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    models: Sequence[str] = (DEFAULT,)
    kinds: Sequence[int] = (NetworkKind.GRAY, NetworkKind.COLOR)
    summary: str = ""

    def format_rows(self) -> list[list[str]]:
        """Return the rows as text, with three significant digits for floats below 100."""
        return [[_format_cell(cell) for cell in row] for row in self.rows]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 99.95 else f"{cell:#.3g}"
    return str(cell)


def describe_machine() -> str:
    """Return the core count, the CPU model, and whether there is a GPU or native bfloat16."""
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    device = "with a GPU" if may_have_gpu() else f"{'with' if has_bfloat16() else 'without'} bfloat16"
    isa_limit = f", limited to {isa}" if (isa := os.environ.get("ONEDNN_MAX_CPU_ISA")) else ""
    return f"{get_cpu_count()} cores of {match[1] if match else platform.machine()}, {device}{isa_limit}"


def scale_size(height: int, width: int, scale: float) -> tuple[int, int]:
    """Return `height` and `width` multiplied by `scale`, and at least 32."""
    return max(round(height * scale), 32), max(round(width * scale), 32)


def create_photograph(
    height: int, width: int, channels: int = 3, bits: int = 8, sigma: float = 10, seed: int = 0
) -> np.ndarray:
    """Return a resized sample photograph with Gaussian noise of `sigma` (0..255), in `bits` of 8 or 16."""
    image = Image.fromarray(data.coffee()).convert("RGB" if channels == 3 else "L")
    clean = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    noisy = clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape, "float32")
    return np.rint(noisy.clip(0, 255) * (1 if bits == 8 else 257)).astype(f"uint{bits}")


def create_stack(plane_count: int, height: int, width: int) -> np.ndarray:
    """Return a 16-bit time series of a static scene, with independent noise of sigma 25 in each plane."""
    clean = create_photograph(height, width, 1, sigma=0)
    noise = np.random.default_rng(0).standard_normal((plane_count, height, width), "float32")
    return (100 * (clean + 25 * noise) + 15_000).clip(0).astype("uint16")


def time_interleaved(
    jobs: Mapping[str, Callable[[], object]], rounds: int = 3, warm_up: bool = True
) -> dict[str, float]:
    """Return each job's best time in seconds. The jobs alternate, so background load affects them alike."""
    best = dict.fromkeys(jobs, math.inf)
    for round_index in range(-1 if warm_up else 0, rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            if round_index >= 0:
                best[name] = min(best[name], time.perf_counter() - start)
    return best
