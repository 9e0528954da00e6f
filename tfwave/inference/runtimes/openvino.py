"""Running a network on OpenVINO, which starts in a fraction of TensorFlow's time and runs faster on a CPU."""

import math
import queue
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from tfwave.hardware import get_cpu_count
from tfwave.inference.runtimes import Stage
from tfwave.inference.runtimes.openvino_library import CORE, ov
from tfwave.inference.runtimes.openvino_passes import fuse_mean_squares, return_noise, use_bfloat16
from tfwave.safeguards import NUMPY, get_denoised_channels
from tfwave.safeguards.noise_blocks import sample_noise_blocks

if TYPE_CHECKING:
    from tfwave.models import Network

# OpenVINO keeps kernels and buffers for every input shape, so memory would grow with each new batch size.
# A batch therefore runs in parts of one size, within these limits, and its remainder one image at a time.
MAX_CALL_IMAGES, MAX_CALL_PIXELS = 32, 2**15


def convert_network(network: Network, channels: int, stage: Stage = "network") -> Any:
    """Return the float32 graph of one stage of `network` as an OpenVINO model. This needs TensorFlow."""
    from tfwave.inference.runtimes.frozen_graph import freeze_network
    from tfwave.models import clone_with_dtype

    return read_tensorflow_graph(
        freeze_network(clone_with_dtype(network, "float32"), channels, stage, channels_first=True)
    )


def read_tensorflow_graph(function: Any) -> Any:
    """Return a concrete TensorFlow function without variables as an OpenVINO model."""
    graph = function.graph.as_graph_def()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "graph.pb")
        path.write_bytes(graph.SerializeToString())
        model = CORE.read_model(path)
    # An input that the network ignores comes through as one more output.
    for result in model.get_results():
        if (source := result.input_value(0).get_node()).get_type_name() == "Parameter":
            model.remove_result(result)
            model.remove_parameter(source)
    return model


class OpenVinoRunner:
    """One compiled graph.

    Args:
        model: From `convert`. It is modified.
        bfloat16: Whether hidden layers compute in bfloat16.
        stream_count: How many calls run at once. They share the cores.
        conditioned: Whether the graph is a conditioned network's.
    """

    def __init__(self, model: Any, bfloat16: bool, stream_count: int, conditioned: bool = False) -> None:
        fuse_mean_squares(model)
        self.returns_noise = return_noise(model)
        if bfloat16:
            use_bfloat16(model, conditioned)
        model.validate_nodes_and_infer_types()
        settings = {
            "INFERENCE_PRECISION_HINT": ov.Type.dynamic if bfloat16 else ov.Type.f32,
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": get_cpu_count(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
            # Kernels are kept for each image size. This holds a few sizes; the default, a gigabyte.
            "CPU_RUNTIME_CACHE_CAPACITY": 256,
        }
        compiled = CORE.compile_model(model, "CPU", settings)
        self.inputs = {port.get_any_name().split(":")[0]: port for port in compiled.inputs}
        self.idle_requests: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(stream_count):
            self.idle_requests.put(compiled.create_infer_request())

    def __call__(self, pixels: np.ndarray, context: np.ndarray) -> np.ndarray:
        size = min(max(MAX_CALL_PIXELS // math.prod(pixels.shape[1:-1]), 1), MAX_CALL_IMAGES)
        remainder_start = len(pixels) // size * size
        starts = [*range(0, remainder_start, size), *range(remainder_start, len(pixels))]
        if len(starts) == 1:
            return self._infer(pixels, context)
        parts = (np.split(array, starts[1:]) for array in (pixels, context))
        return np.concatenate(list(map(self._infer, *parts, strict=True)))

    def _infer(self, pixels: np.ndarray, context: np.ndarray) -> np.ndarray:
        is_tile = pixels.ndim == 4
        pixels = np.ascontiguousarray(pixels.transpose(TO_CHANNELS_FIRST) if is_tile else pixels)
        values = {"pixels": pixels, "context": np.ascontiguousarray(context)}
        request = self.idle_requests.get()
        try:
            inputs = {port: values[name] for name, port in self.inputs.items()}
            output = request.infer(inputs, share_inputs=True, share_outputs=True)[0]
            output = pixels - output if self.returns_noise else output.copy()
        finally:
            self.idle_requests.put(request)
        return output.transpose(TO_CHANNELS_LAST) if is_tile else output


def create_verified_runner(
    network: Network, channels: int, stage: Stage, bfloat16: bool, stream_count: int
) -> OpenVinoRunner | None:
    """Return a runner for `network`, or None if it differs from Keras: OpenVINO miscompiles some graphs."""
    size = 4 * max(network.size_multiple, 16)
    tiles = np.random.default_rng(0).normal(0.5, 0.1, (1, size, size, channels)).astype("float32")
    blocks, noise_scale = sample_noise_blocks(NUMPY, tiles), np.full(1, 2, np.float32)
    context = (
        np.asarray(network.compute_profile(blocks, noise_scale))
        if network.conditioned
        else tiles.mean((1, 2))
    )
    runner = OpenVinoRunner(
        convert_network(network, channels, stage), bfloat16, stream_count, network.conditioned
    )
    if stage == "estimator":
        actual, expected, change = runner(blocks, noise_scale), context, context
    else:
        actual, expected = runner(tiles, context), np.asarray(network.call_aligned(tiles, context, False))
        change = expected - get_denoised_channels(tiles, 3)
    # The last term allows for float32's rounding of the pixels, where the network changes almost nothing.
    tolerance = (0.03 if bfloat16 else 1e-4) * np.linalg.norm(change) + 1e-7 * np.linalg.norm(expected)
    return runner if np.linalg.norm(actual - expected) <= tolerance else None
