"""Benchmarks of `tfwave denoise`, run in subprocesses."""

import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import tfwave
from benchmarks.tools import Jobs, Measurement, create_photograph, create_stack, scale_size, time_interleaved
from tfwave.images import read_frames
from tfwave.tiling import NetworkKind

# A child inherits its parent's peak memory, so the command is started from a small parent.
_PRINT_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(*arguments: object) -> str:
    """Run Python with `arguments`, and return its standard output."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def run_denoise(path: Path, *options: object, wrapper: tuple[str, ...] = ()) -> str:
    """Run `tfwave denoise` on `path` into a temporary directory, and return the standard output."""
    with tempfile.TemporaryDirectory() as output_directory:
        return run_python(*wrapper, "-m", "tfwave", "denoise", path, "-o", output_directory, *options)


def measure_denoise(path: Path) -> tuple[float, float]:
    """Return the seconds and the peak resident MiB of one `tfwave denoise` of `path`."""
    start = time.perf_counter()
    peak_memory = int(run_denoise(path, wrapper=("-c", _PRINT_PEAK_MEMORY, sys.executable)))
    return time.perf_counter() - start, peak_memory / (2**20 if sys.platform == "darwin" else 2**10)


def time_cold_start(scale: float) -> Measurement:
    """Time the command on one small file, against importing TensorFlow."""
    size = scale_size(512, 512, scale)
    with tempfile.TemporaryDirectory() as directory:
        jobs = {"`import tensorflow`": partial(run_python, "-c", "import tensorflow")}
        for name in ("PNG", "JPEG"):
            Image.fromarray(create_photograph(*size)).save(path := Path(directory, f"a.{name.lower()}"))
            jobs[f"`tfwave denoise`, one {size[0]}x{size[1]} {name}"] = partial(run_denoise, path)
        times = time_interleaved(jobs, warm_up=False)
    rows = [[name, seconds, seconds / times["`import tensorflow`"]] for name, seconds in times.items()]
    return Measurement(["Command", "Seconds", "Ratio"], rows)


def time_directories(scale: float, count: int = 16) -> Measurement:
    """Time the command on a directory, less its start-up, against the network on the decoded images."""
    denoiser, size, rows = tfwave.Denoiser(), scale_size(1153, 1621, scale), []
    for name in ("JPEG", "PNG"):
        with tempfile.TemporaryDirectory() as root:
            (directory := Path(root, "input")).mkdir()
            Image.fromarray(create_photograph(16, 16)).save(tiny_path := Path(root, f"tiny.{name.lower()}"))
            for seed in range(count):
                image = Image.fromarray(create_photograph(*size, seed=seed))
                image.save(directory / f"{seed}.{name.lower()}", quality=92)
            frames = [frame for path in directory.iterdir() for frame in read_frames(path)]
            jobs: Jobs = {
                "command": partial(run_denoise, directory),
                "start": partial(run_denoise, tiny_path),
                "network": partial(lambda frames: list(denoiser.stream(frames)), frames),
            }
            times = time_interleaved(jobs, rounds=2, warm_up=False)
        seconds = times["command"] - times["start"]
        rows.append(
            [f"{count} x {size[0]}x{size[1]} {name}", seconds, times["network"], seconds / times["network"]]
        )
    return Measurement(["Files", "Command without start-up, s", "Denoising alone, s", "Ratio"], rows)


def measure_image_memory(scale: float) -> Measurement:
    """Measure the command's time and peak memory on JPEG files of 5 to 50 megapixels."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for full_size in ((1931, 2593), (3457, 4611), (5771, 8669)):
            size = scale_size(*full_size, scale)
            Image.fromarray(create_photograph(*size)).save(path := Path(directory, "a.jpg"), quality=92)
            rows.append([math.prod(size) / 1e6, *measure_denoise(path)])
    return Measurement(["JPEG, megapixels", "Seconds", "Peak memory, MiB"], rows)


def measure_stack_memory(scale: float) -> Measurement:
    """Measure the command's time and peak memory on 16-bit TIFF stacks of 200 and 2,000 planes."""
    size, rows, peaks = scale_size(160, 160, scale), [], []
    with tempfile.TemporaryDirectory() as directory:
        for count in (200, 2000):
            path = Path(directory, "stack.tif")
            tifffile.imwrite(path, create_stack(count, *size), imagej=True, metadata={"axes": "TYX"})
            seconds, peak = measure_denoise(path)
            peaks.append(peak)
            rows.append(
                [
                    f"{count:,} x {size[0]}x{size[1]}",
                    path.stat().st_size / 2**20,
                    seconds,
                    peak,
                    peak / peaks[0],
                ]
            )
    columns = ["Stack", "File, MiB", "Seconds", "Peak memory, MiB", "Memory ratio"]
    return Measurement(columns, rows, kinds=[NetworkKind.STACK])


def write_dng(path: Path, image: np.ndarray) -> None:
    """Write 8-bit RGB `image` as an uncompressed 14-bit RGGB DNG."""
    mosaic = image[..., 1].astype("uint16")
    mosaic[::2, ::2], mosaic[1::2, 1::2] = image[::2, ::2, 0], image[1::2, 1::2, 2]
    tags: dict[str, tuple[str, int, object]] = {
        "CFARepeatPatternDim": ("H", 2, (2, 2)),
        "CFAPattern": ("B", 4, (0, 1, 1, 2)),
        "DNGVersion": ("B", 4, (1, 4, 0, 0)),
        "UniqueCameraModel": ("s", 0, "Simulated camera"),
        "BlackLevel": ("H", 1, 512),
        "WhiteLevel": ("H", 1, 16383),
        "ColorMatrix1": ("2i", 9, [part for value in np.eye(3, dtype=int).flat for part in (value, 1)]),
        "AsShotNeutral": ("2I", 3, (1, 1) * 3),
    }
    extra_tags = [(tifffile.TIFF.TAGS[name], *value, False) for name, value in tags.items()]
    tifffile.imwrite(
        path, 512 + 40 * mosaic, photometric="cfa", extratags=extra_tags, subfiletype=0, metadata=None
    )


def compare_raw_with_jpeg(scale: float) -> Measurement:
    """Time the command on a simulated 24-megapixel Bayer DNG, against a JPEG of the same size."""
    image = create_photograph(*scale_size(4000, 6000, scale))
    with tempfile.TemporaryDirectory() as directory:
        paths = {"JPEG": Path(directory, "a.jpg"), "DNG": Path(directory, "a.dng")}
        Image.fromarray(image).save(paths["JPEG"], quality=92)
        write_dng(paths["DNG"], image)
        runs = [{name: measure_denoise(path) for name, path in paths.items()} for _ in range(2)]
    best = {name: min(run[name] for run in runs) for name in paths}
    megapixels = math.prod(image.shape[:2]) / 1e6
    rows = [[f"{name}, {megapixels:.0f} MP", *best[name], best[name][0] / best["JPEG"][0]] for name in paths]
    return Measurement(
        ["File", "Seconds", "Peak memory, MiB", "Time ratio"],
        rows,
        kinds=(NetworkKind.COLOR, NetworkKind.BAYER),
    )
