"""Benchmarks of serving, evaluation and training."""

import base64
import io
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
from PIL import Image

import tfwave
from benchmarks.commands import run_python
from benchmarks.tools import Jobs, Measurement, create_photograph, scale_size, time_interleaved
from tfwave.hardware import has_bfloat16
from tfwave.images import Frame
from tfwave.presets import DEFAULT


def stream_images(denoiser: tfwave.Denoiser, image: np.ndarray, count: int) -> None:
    """Denoise `count` copies of the RGB `image` as one stream."""
    list(denoiser.stream([Frame(image, rgb=True)] * count))


def create_rest_job(url: str, image: np.ndarray) -> Callable[[], object]:
    """Return a function that sends `image` as a PNG to the `encoded` signature of the server at `url`."""
    Image.fromarray(image).save(png := io.BytesIO(), "PNG")
    body = {"signature_name": "encoded", "instances": [{"b64": base64.b64encode(png.getvalue()).decode()}]}
    opener, content = build_opener(ProxyHandler({})), json.dumps(body).encode()
    return lambda: json.load(opener.open(f"{url}/v1/models/tfwave:predict", content))


def time_serving(scale: float) -> Measurement:
    """Time the default preset through `tfwave serve` on this machine, against the local call."""
    from tfwave.serving import RemoteEngine, ServerProcess

    rows = []
    with ServerProcess(DEFAULT) as server, RemoteEngine(server.address) as engine:
        denoisers = {"local": tfwave.Denoiser(), "grpc": tfwave.Denoiser(engine)}
        for size, count in ((scale_size(512, 512, scale), 12), (scale_size(1237, 1651, scale), 2)):
            image = create_photograph(*size)
            jobs: Jobs = {
                name: partial(stream_images, item, image, count) for name, item in denoisers.items()
            }
            times = time_interleaved(jobs | {"rest": create_rest_job(server.rest_url, image)})
            local_ms, grpc_ms = (1000 * times[name] / count for name in denoisers)
            rows.append([f"{size[0]}x{size[1]}", local_ms, grpc_ms, local_ms / grpc_ms, 1000 * times["rest"]])
    return Measurement(["RGB image", "Local, ms", "gRPC, ms", "gRPC throughput, local = 1", "REST, ms"], rows)


def post_with_curl(url: str, path: Path) -> bytes:
    """Return the response of `POST /denoise` on the server at `url` to the file `path`."""
    command = ["curl", "-sSf", "--noproxy", "*", "--max-time", "600", "--data-binary", f"@{path}"]
    return subprocess.run([*command, f"{url}/denoise"], stdout=subprocess.PIPE, check=True).stdout


def time_http(scale: float, count: int = 6) -> Measurement:
    """Time curl against `POST /denoise`, and one `tfwave denoise` command, on the same JPEG files.

    Raises:
        RuntimeError: A response differs from the command's output.
    """
    from tfwave.serving import ServerProcess

    size, command_name = scale_size(2003, 2999, scale), "`tfwave denoise`"
    outputs: dict[str, list[bytes]] = {}
    cpu_seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as directory, ServerProcess(DEFAULT) as server:
        paths = [Path(directory, f"{seed}.jpg") for seed in range(count)]
        for seed, path in enumerate(paths):
            Image.fromarray(create_photograph(*size, seed=seed)).save(path, quality=92)

        def run_command() -> list[bytes]:
            with tempfile.TemporaryDirectory() as output_directory:
                run_python("-m", "tfwave", "denoise", directory, "-o", output_directory)
                return [Path(output_directory, path.name).read_bytes() for path in paths]

        def post_files(client_count: int) -> list[bytes]:
            with ThreadPoolExecutor(client_count) as pool:
                return list(pool.map(partial(post_with_curl, server.rest_url), paths))

        def get_cpu_seconds() -> float:
            children, serving = os.times(), psutil.Process(server.pid).cpu_times()
            return children.children_user + children.children_system + serving.user + serving.system

        def record_job(name: str, job: Callable[[], list[bytes]]) -> None:
            start = get_cpu_seconds()
            outputs[name] = job()
            cpu_seconds[name] = min(cpu_seconds.get(name, math.inf), get_cpu_seconds() - start)
            if outputs[name] != outputs[command_name]:
                raise RuntimeError(f"the output of {name} differs from that of {command_name}")

        jobs = {command_name: run_command}
        jobs |= {f"curl, {clients} at a time": partial(post_files, clients) for clients in (1, 2)}
        recorded_jobs = {name: partial(record_job, name, job) for name, job in jobs.items()}
        times = time_interleaved(recorded_jobs, rounds=2, warm_up=False)
    rows = [
        [name, seconds / count, cpu_seconds[name] / count, times[command_name] / seconds]
        for name, seconds in times.items()
    ]
    columns = ["Seconds per file", "CPU seconds per file", "Throughput, command = 1"]
    return Measurement([f"{count} x {size[0]}x{size[1]} JPEG", *columns], rows)


def write_photographs(directory: str, count: int, size: tuple[int, int]) -> None:
    """Write `count` almost noise-free PNG files into `directory`."""
    for seed in range(count):
        image = Image.fromarray(create_photograph(*size, sigma=1, seed=seed))
        image.save(Path(directory, f"{seed}.png"), compress_level=1)


def time_evaluation(scale: float, count: int = 8) -> Measurement:
    """Time `evaluate` and its metrics, against denoising alone."""
    from tfwave.evaluation import evaluate
    from tfwave.metrics import psnr, ssim

    rows = []
    for size in (scale_size(321, 481, scale), scale_size(1237, 1651, scale)):
        image = (create_photograph(*size) / 255).astype("float32")
        output = tfwave.denoise(image)
        with tempfile.TemporaryDirectory() as directory:
            write_photographs(directory, count, size)
            total = time_interleaved({"total": partial(evaluate, directory)}, rounds=1, warm_up=False)[
                "total"
            ]
        jobs: Jobs = {metric.__name__: partial(metric, image, output) for metric in (psnr, ssim)}
        times = time_interleaved(jobs | {"denoise": partial(tfwave.denoise, image)}, rounds=5)
        milliseconds = (
            1000 * value for value in (times["denoise"], times["psnr"] + times["ssim"], total / count)
        )
        rows.append([f"{size[0]}x{size[1]}", *milliseconds])
    return Measurement(
        ["RGB image", "Denoising, ms", "PSNR and SSIM, ms", "All of `evaluate`, ms per image"], rows
    )


def measure_cpu_seconds(job: Callable[[], object]) -> float:
    """Return the CPU time of all this process's threads during `job`."""
    start = time.process_time()
    job()
    return time.process_time() - start


def consume_batches(batches: Iterator[object], count: int, refill_seconds: float) -> None:
    """Take `count` batches, then wait until the prefetch buffers are as full as they were before."""
    for _ in range(count):
        next(batches)
    time.sleep(refill_seconds)


def time_training(scale: float) -> Measurement:
    """Time a training step of the default network. The concurrent input pipeline is measured in CPU time."""
    import tensorflow as tf

    from tfwave.data import noisy_patches
    from tfwave.models import load_model
    from tfwave.noise import wide
    from tfwave.training import LogMSE, Muon, TensorFlowDevices

    rows, step_count = [], max(round(40 * scale), 1)
    for batch_size, patch_size in ((8, 64), (16, 96)):
        with tempfile.TemporaryDirectory() as directory:
            write_photographs(directory, 8, (400, 600))
            batches = iter(noisy_patches(directory, patch_size, batch_size, noise=wide()))
            repeated_batch = tf.data.Dataset.from_tensors(next(batches)).repeat()
        network = load_model(DEFAULT, dtype=TensorFlowDevices().default_precision)
        network.compile(Muon(precision="bfloat16" if has_bfloat16() else "float32"), LogMSE(mean_shift=2))
        fit = partial(network.fit, repeated_batch, steps_per_epoch=step_count, shuffle=False, verbose=0)
        seconds = time_interleaved({"fit": fit}, rounds=1)["fit"] / step_count
        megapixels = batch_size * patch_size**2 / 1e6
        batch_count = max(round(24 * scale**2 / megapixels), 1)
        pipeline_seconds = measure_cpu_seconds(partial(consume_batches, batches, batch_count, 3 * scale))
        fraction = (pipeline_seconds / batch_count) / (measure_cpu_seconds(fit) / step_count)
        rows.append(
            [
                f"{batch_size} x {patch_size}x{patch_size}",
                1000 * seconds,
                megapixels / seconds,
                f"{fraction:.0%}",
            ]
        )
    return Measurement(
        ["Batch", "Step, ms", "Megapixels per second", "Input pipeline's CPU time, of the step's"], rows
    )
