"""Send `tfwave serve` valid and invalid requests from many clients, and replace its version meanwhile.

Exits with 1 if a response is wrong or the server's memory grows.

python scripts/soak.py [--clients 8] [--requests 2000] [--preset]
"""

import base64
import io
import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import psutil
import tensorflow as tf
import typer
from grpc import StatusCode
from PIL import Image
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import tfwave
from tfwave.export.versions import publish_version
from tfwave.presets import DEFAULT
from tfwave.serving import RemoteEngine, ServerProcess

EXPORT_DIRECTORY = Path(__file__).parents[1] / "saved_models" / DEFAULT / "1"
SAMPLE_COUNT = 40
INVALID_FRACTION = 0.25
# Allocators and kernel caches fill during the first requests, so growth is measured after this fraction.
WARMUP_FRACTION = 0.5
MAX_GROWTH = 0.05
TIMEOUT = 300


@dataclass(frozen=True)
class Sample:
    """A noisy image, as pixels and as a PNG file, and the library's result for it."""

    noisy: np.ndarray
    expected: np.ndarray
    png: bytes


def create_sample(seed: int, denoiser: tfwave.Denoiser) -> Sample:
    """Return a sample of its own size and content, so that the response to another request cannot match."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(tuple(rng.integers(24, 112, 2)))[..., None]
    waves = np.sin(rows / rng.uniform(4, 20)) * np.cos(columns / rng.uniform(4, 20, rng.choice([1, 3])))
    noisy = np.clip(rng.normal(128 + 70 * waves, 20), 0, 255).astype("uint8")
    return Sample(noisy, denoiser(noisy), tf.io.encode_png(noisy).numpy())


def decode_png(png: bytes) -> np.ndarray:
    """Return the H x W x C pixels of a PNG file."""
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(png))))


def fetch_url(url: str, body: bytes | None = None) -> bytes:
    """Return the body of the response to a GET, or to a POST if `body` is given."""
    with build_opener(ProxyHandler({})).open(url, body, timeout=TIMEOUT) as response:
        return response.read()


class Client:
    """One client's connections to `server`."""

    def __init__(self, server: ServerProcess) -> None:
        self._stub = PredictionServiceStub(grpc.insecure_channel(server.address))
        self._denoiser = tfwave.Denoiser(RemoteEngine(server.address, timeout=TIMEOUT))
        self._predict_url = f"{server.rest_url}/v1/models/tfwave:predict"
        self._denoise_url = f"{server.rest_url}/denoise"

    def send_request(self, seed: int, samples: list[Sample]) -> tuple[str, bool]:
        """Send the request that `seed` selects, and return its kind and whether the response is correct."""
        rng = np.random.default_rng(seed)
        sample = samples[rng.integers(len(samples))]
        if rng.random() >= INVALID_FRACTION:
            valid_requests = self._create_valid_requests(sample)
            kind = str(rng.choice(list(valid_requests)))
            result = valid_requests[kind]().astype(float)
            return kind, result.shape == sample.expected.shape and np.abs(result - sample.expected).max() <= 1
        invalid_requests = self._create_invalid_requests(sample)
        kind = str(rng.choice(list(invalid_requests)))
        send, expected_status = invalid_requests[kind]
        try:
            send()
        except grpc.RpcError as error:
            return kind, error.code() == expected_status
        except HTTPError as error:
            return kind, error.code == expected_status
        return kind, False

    def _predict(self, signature: str, name: str = "tfwave", **inputs: object) -> Any:
        tensors = {alias: tf.make_tensor_proto(value) for alias, value in inputs.items()}
        request = PredictRequest(model_spec={"name": name, "signature_name": signature}, inputs=tensors)
        (output,) = self._stub.Predict(request, timeout=TIMEOUT).outputs.values()
        return tf.make_ndarray(output)[0]

    def _predict_rest(self, file: bytes) -> bytes:
        body = {"signature_name": "encoded", "instances": [{"b64": base64.b64encode(file).decode()}]}
        response = json.loads(fetch_url(self._predict_url, json.dumps(body).encode()))
        return base64.b64decode(response["predictions"][0]["b64"])

    def _create_valid_requests(self, sample: Sample) -> dict[str, Callable[[], np.ndarray]]:
        floats = sample.noisy[None] / np.float32(255)
        return {
            "float": lambda: np.clip(self._predict("serving_default", image=floats) * 255, 0, 255),
            "uint8": lambda: self._predict("uint8", image=sample.noisy[None]),
            "PNG": lambda: decode_png(self._predict("encoded", image_bytes=[sample.png])),
            "PNG over REST": lambda: decode_png(self._predict_rest(sample.png)),
            "/denoise": lambda: decode_png(fetch_url(self._denoise_url, sample.png)),
            "tiler": lambda: self._denoiser(sample.noisy),
        }

    def _create_invalid_requests(self, sample: Sample) -> dict[str, tuple[Callable[[], object], object]]:
        image, invalid, predict = sample.noisy[None], StatusCode.INVALID_ARGUMENT, self._predict
        oversized = sample.png[:16] + b"\0\1\0\0" * 2 + sample.png[24:]
        return {
            "unknown model": (partial(predict, "uint8", "other", image=image), StatusCode.NOT_FOUND),
            "unknown signature": (partial(predict, "other", image=image), StatusCode.FAILED_PRECONDITION),
            "wrong type": (partial(predict, "serving_default", image=image), invalid),
            "wrong rank": (partial(predict, "uint8", image=image[0]), invalid),
            "wrong channels": (partial(predict, "uint8", image=image.repeat(5, -1)), invalid),
            "truncated PNG": (partial(predict, "encoded", image_bytes=[sample.png[:200]]), invalid),
            "oversized over REST": (partial(self._predict_rest, oversized), 400),
            "invalid JSON": (partial(fetch_url, self._predict_url, b'{"instances": ['), 400),
            "/denoise truncated": (partial(fetch_url, self._denoise_url, sample.png[:200]), 400),
            "/denoise strength": (partial(fetch_url, f"{self._denoise_url}?strength=2", sample.png), 400),
        }


def publish_export(base_path: Path) -> int:
    """Copy the committed export to the next version under `base_path`, and return its number."""
    return int(publish_version(shutil.copytree(EXPORT_DIRECTORY, base_path / "staging"), base_path).name)


def main(clients: int = 8, requests: int = 2000, preset: bool = False) -> None:
    """Run the soak test.

    Args:
        clients: How many threads send requests.
        requests: How many they send in all. They continue until the new version has taken over.
        preset: Serve the preset instead of its export. It has only one version.
    """
    local = tfwave.Denoiser(precision="float32")
    samples = [create_sample(seed, local) for seed in range(SAMPLE_COUNT)]
    results: list[tuple[str, bool]] = []
    memory: list[int] = []
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(clients) as pool:
        publish_export(base_path := Path(directory))
        with ServerProcess(DEFAULT if preset else base_path, precision="float32") as server:
            process, connections = psutil.Process(server.pid), [Client(server) for _ in range(clients)]

            def send_requests(count: int) -> None:
                seeds = iter(range(len(results), len(results) + count))

                def run_client(client: Client) -> None:
                    for seed in seeds:
                        results.append(client.send_request(seed, samples))
                        memory.append(process.memory_info().rss)

                list(pool.map(run_client, connections))

            start = time.perf_counter()
            send_requests(requests // 10)
            if not preset:
                version, deadline = publish_export(base_path), time.monotonic() + 10 * TIMEOUT
                while json.loads(fetch_url(f"{server.rest_url}/health"))["versions"] != [version]:
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"version {version} did not load")
                    send_requests(2 * clients)
                print(f"version {version} took over after {len(results)} requests")
            # The second half, in which growth is measured, starts well after the swap.
            send_requests(max(requests - len(results), 2 * len(results)))
            seconds = time.perf_counter() - start

    wrong = Counter(kind for kind, is_correct in results if not is_correct)
    for kind, count in sorted(Counter(kind for kind, _ in results).items()):
        print(f"{kind:20}{count:6} sent{wrong[kind]:6} wrong")
    medians = [np.median(part) / 2**20 for part in np.array_split(memory, 10)]
    growth = medians[-1] / medians[int(10 * WARMUP_FRACTION) - 1] - 1
    print(f"{len(results)} requests from {clients} clients in {seconds:.0f} s; {wrong.total()} wrong")
    print("server memory by tenth of the run, MiB:", *(f"{median:.0f}" for median in medians))
    print(f"growth over the second half: {growth:+.1%}")
    raise typer.Exit(bool(wrong) or bool(growth > MAX_GROWTH))


if __name__ == "__main__":
    typer.run(main)
