"""Benchmarks of `tfwave.denoise`."""

import importlib.util
import math
from collections.abc import Callable
from functools import partial

import numpy as np

import tfwave
from benchmarks.tools import Jobs, Measurement, create_photograph, create_stack, scale_size, time_interleaved
from tfwave.hardware import has_bfloat16
from tfwave.inference import get_local_engine
from tfwave.presets import DEFAULT, PRESETS
from tfwave.tiling import NetworkKind

RUNTIMES = [name for name in ("openvino", "tensorflow") if importlib.util.find_spec(name)]
# No tile size was tuned on these, and none is a multiple of a vector width.
UNTUNED_SIZES = ((1319, 1777), (2111, 2893), (2719, 3617))
# FFDNet runs at whichever of these is fastest per pixel, with no halo, and its time is scaled to the image.
FFDNET_SIZES = (512, 1024)


def create_ffdnet_job(precision: str, runtime: str, size: int) -> Callable[[], object]:
    """Return a call of FFDNet's color layers (12 x 96) as published: given sigma, with no normalization."""
    from tfwave.models import FFDNet

    network, rng = FFDNet(channels=3, sigma=25, batch_norm=False), np.random.default_rng(0)
    # A runtime would remove a bias of zero.
    network.set_weights([rng.normal(0, 0.03, weight.shape) for weight in network.weights])
    tiles, mean = rng.random((1, size, size, 3), "float32"), np.zeros((1, 3), "float32")
    return partial(get_local_engine(network, precision, runtime).run, tiles, mean)


def compare_with_ffdnet(scale: float, precision: str | None = None) -> Measurement:
    """Time the whole default call on 8-bit RGB at sigma 25, against FFDNet's layers on its faster runtime."""
    precision = precision or ("bfloat16" if has_bfloat16() else "float32")
    sizes = [scale_size(*size, scale) for size in UNTUNED_SIZES]
    jobs: Jobs = {
        str(size): partial(tfwave.denoise, create_photograph(*size, sigma=25), precision=precision)
        for size in sizes
    }
    cases = [(runtime, 2 * math.ceil(size * scale / 2)) for runtime in RUNTIMES for size in FFDNET_SIZES]
    jobs |= {str(case): create_ffdnet_job(precision, *case) for case in cases}
    times = time_interleaved(jobs)
    seconds_per_pixel, runtime = min((times[str(case)] / case[1] ** 2, case[0]) for case in cases)
    rows, speedups = [], []
    for height, width in sizes:
        seconds, ffdnet_seconds = times[str((height, width))], seconds_per_pixel * height * width
        speedups.append(ffdnet_seconds / seconds)
        rows.append([f"{height}x{width}", seconds, ffdnet_seconds, speedups[-1]])
    summary = (
        f"`{DEFAULT}` denoises {math.prod(sizes[1]) / 1e6:.0f} megapixels in {times[str(sizes[1])]:.2f} s. "
        f"Over three image sizes, `tfwave.denoise` is {min(speedups):.1f} to {max(speedups):.1f} times as "
        "fast as FFDNet, timed without its input and output conversions."
    )
    columns = [f"Image, {precision}", "`tfwave.denoise`, s", f"FFDNet on {runtime}, s", "Speedup"]
    return Measurement(columns, rows, summary=summary)


def time_presets(scale: float) -> Measurement:
    """Time each single-image preset on a small and a large 8-bit image."""
    names, rows = [DEFAULT, "gwnet-base", "mwdcnn", "mwrdcnn"], []
    for name in names:
        is_gwnet = name in PRESETS and PRESETS[name].architecture == "GWNet"
        for size in ((93, 131), scale_size(*((1237, 1651) if is_gwnet else (411, 587)), scale)):
            jobs = {
                str(count): partial(tfwave.denoise, create_photograph(*size, count), name) for count in (1, 3)
            }
            times = time_interleaved(jobs, rounds=3 if name == DEFAULT or size[0] < 100 else 1)
            rows.append(
                [f"`{name}`", f"{size[0]}x{size[1]}", *(1000 * seconds for seconds in times.values())]
            )
    return Measurement(["Model", "Image", "Gray, ms", "RGB, ms"], rows, names)


def compare_stack_with_planes(scale: float) -> Measurement:
    """Time 16-bit stacks with their neighbors, against the same planes denoised separately."""
    rows = []
    for count, size in ((24, scale_size(487, 509, scale)), (400, scale_size(100, 100, scale))):
        stack = create_stack(count, *size)
        jobs = {mode: partial(tfwave.denoise, stack, axes="TYX", neighbors=mode) for mode in ("auto", "none")}
        times = time_interleaved(jobs)
        rows.append([f"{count} x {size[0]}x{size[1]}", *times.values(), times["auto"] / times["none"]])
    return Measurement(
        ["Stack", "With neighbors, s", "Plane by plane, s", "Ratio"],
        rows,
        kinds=(NetworkKind.GRAY, NetworkKind.STACK),
    )
