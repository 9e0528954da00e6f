"""The engine that runs a model on this machine, on the best installed runtime."""

import functools
import importlib.util
import logging
import math
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfwave import hardware, presets
from tfwave.errors import InputError, TfwaveError
from tfwave.inference.runtimes import Runner, Stage
from tfwave.presets import ModelLike, ModelSource, Preset
from tfwave.tiling import NetworkKind, NetworkSpec

if TYPE_CHECKING:
    from tfwave.models import Network

PRECISIONS = ("auto", "float32", "bfloat16")
RUNTIMES = ("auto", "tensorflow", "openvino")


logger = logging.getLogger(__name__)

# The process that created the first engine. A fork copies the runtimes' thread pools without their threads.
_runtime_pid: int | None = None


class ForkError(TfwaveError, RuntimeError):
    """The runtimes cannot run, because this process was forked after they started."""


class LocalEngine:
    """An `Engine` that compiles each network on first use. `get_local_engine` creates and caches it.

    Attributes:
        runtime: "tensorflow" or "openvino".
        bfloat16: Whether hidden layers compute in bfloat16.
    """

    version = 0

    def __init__(self, source: ModelSource, precision: str, runtime: str) -> None:
        _check_not_forked()
        self.source, self.precision, self._requested_runtime = source, precision, runtime
        self._specs: dict[int, NetworkSpec | None] = {}
        self._runners: dict[tuple[int, Stage], Runner] = {}
        self._lock = threading.RLock()
        on_gpu = runtime != "openvino" and hardware.may_have_gpu() and _has_tensorflow_gpu()
        self._networks: dict[int | str, Network] = {}
        if not source.is_preset:
            from tfwave.models import load_networks

            self._networks.update(load_networks(source).items())
        if runtime == "auto":
            # A user's own model may hold operations that only TensorFlow has.
            supported = all(network.is_builtin for network in self._networks.values())
            use_openvino = supported and not on_gpu and importlib.util.find_spec("openvino")
            runtime = "openvino" if use_openvino else "tensorflow"
        self.runtime = runtime
        self.bfloat16 = precision == "bfloat16" or (
            precision == "auto" and not on_gpu and _has_native_bfloat16(runtime)
        )
        # With two tiles in flight, one's safeguards run during the other's network.
        self.workers = min(hardware.get_cpu_count(), max(2, hardware.get_cpu_count() // 4), 4)

    def __reduce__(self) -> tuple[Callable[..., LocalEngine], tuple[ModelSource, str, str]]:
        return get_local_engine, (self.source, self.precision, self._requested_runtime)

    @property
    def model_name(self) -> str:
        """The name of the preset or the Keras model, or the file's name without its directory."""
        return self.source.path.name if self.source.path else self.source.name

    def get_spec(self, channels: int) -> NetworkSpec | None:
        """See `Engine.get_spec`. The default preset's tiles in flight take about 1 GiB on any machine."""
        if (spec := self._get_network_spec(channels)) is None:
            return None
        if self.runtime == "tensorflow":
            tile_size = min(spec.tiling.tile_size, 896)
        else:
            scale = (1.25 if self.bfloat16 else 1) * math.sqrt(2 / max(self.get_stream_count(), 2))
            tile_size = round(spec.tiling.tile_size * scale)
        return replace(spec, tiling=replace(spec.tiling, tile_size=tile_size))

    def get_stream_count(self) -> int:
        """See `Engine.get_stream_count`."""
        spec = self._get_network_spec(NetworkKind.COLOR)
        return (
            self.workers if spec and spec.tiling.prefers_parallel_tiles and self.runtime == "openvino" else 1
        )

    def estimate_profile(self, blocks: np.ndarray, noise_scale: np.ndarray) -> np.ndarray:
        """See `Engine.estimate_profile`."""
        return self._get_runner(blocks.shape[-1], "estimator")(blocks, noise_scale)

    def run(self, tiles: np.ndarray, context: np.ndarray) -> np.ndarray:
        """See `Engine.run`."""
        runner, spec = self._get_runner(tiles.shape[-1], "network"), self._get_network_spec(tiles.shape[-1])
        if spec and spec.tiling.prefers_single_images and len(tiles) > 1:
            return np.concatenate([runner(tiles[i : i + 1], context[i : i + 1]) for i in range(len(tiles))])
        return runner(tiles, context)

    def _find_prebuilt_preset(self, channels: int) -> Preset | None:
        if self.runtime != "openvino" or (preset := self.source.get_preset(channels)) is None:
            return None
        from tfwave.inference.runtimes.prebuilt_graphs import get_graph_path

        return preset if get_graph_path(preset, channels).exists() else None

    def _get_network(self, channels: int) -> Network:
        from tfwave.models import load_model

        preset = self.source.get_preset(channels)
        if preset and preset.name not in self._networks:
            self._networks[preset.name] = load_model(preset.name)
        return self._networks[preset.name if preset else channels]

    def _get_network_spec(self, channels: int) -> NetworkSpec | None:
        _check_not_forked()
        if channels not in self._specs:
            with self._lock:
                if preset := self._find_prebuilt_preset(channels):
                    from tfwave.inference.runtimes.prebuilt_graphs import read_spec

                    self._specs[channels] = read_spec(preset, channels)
                else:
                    exists = channels in self._networks or self.source.get_preset(channels)
                    self._specs[channels] = self._get_network(channels).spec if exists else None
        return self._specs[channels]

    def _get_runner(self, channels: int, stage: Stage) -> Runner:
        spec = self._get_network_spec(channels)
        if spec is None or (stage == "estimator" and not spec.conditioned):
            raise InputError(f"the model '{self.model_name}' has no {stage} for {channels} channels")
        with self._lock:
            if (channels, stage) not in self._runners:
                self._runners[channels, stage] = self._compile(channels, stage, spec.conditioned)
        return self._runners[channels, stage]

    def _compile(self, channels: int, stage: Stage, conditioned: bool) -> Runner:
        bfloat16 = self.bfloat16 and stage == "network"
        if self.runtime == "openvino":
            from tfwave.inference.runtimes.openvino import OpenVinoRunner, create_verified_runner
            from tfwave.inference.runtimes.prebuilt_graphs import read_graph

            stream_count = self.get_stream_count() if stage == "network" else 1
            if preset := self._find_prebuilt_preset(channels):
                return OpenVinoRunner(
                    read_graph(preset, channels, stage), bfloat16, stream_count, conditioned
                )
            if runner := create_verified_runner(
                self._get_network(channels), channels, stage, bfloat16, stream_count
            ):
                return runner
            mismatch = f"OpenVINO's output for the model '{self.source.name}' differs from Keras's"
            if self._requested_runtime == "openvino":
                raise TfwaveError(f"{mismatch}; set TFWAVE_RUNTIME to tensorflow or auto")
            logger.warning("%s; using TensorFlow instead", mismatch)
            self.runtime = "tensorflow"
        from tfwave.inference.runtimes.tensorflow import TensorFlowRunner

        return TensorFlowRunner(
            self._get_network(channels), channels, bfloat16, self.precision == "float32", stage
        )


def get_local_engine(
    model: ModelLike = presets.DEFAULT, precision: str = "auto", runtime: str | None = None
) -> LocalEngine:
    """Return the engine for a model. The last eight are cached, until the model's weights change.

    Args:
        model: A preset's name, a path, a Keras model or a `ModelSource`.
        precision: One of `PRECISIONS`.
        runtime: One of `RUNTIMES`. The default is the environment variable TFWAVE_RUNTIME, or "auto".

    Raises:
        InputError: If an argument is invalid, or the model cannot be loaded.
    """
    runtime = runtime or os.environ.get("TFWAVE_RUNTIME") or "auto"
    for name, value, allowed in (("precision", precision, PRECISIONS), ("runtime", runtime, RUNTIMES)):
        if value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")
    source = ModelSource.resolve(model)
    fingerprint = 0 if source.is_preset else source.compute_fingerprint()
    return _get_cached_engine(source, precision, runtime, fingerprint, hardware.get_cpu_count())


@functools.lru_cache(maxsize=8)
def _get_cached_engine(source: ModelSource, precision: str, runtime: str, *cache_key: int) -> LocalEngine:
    return LocalEngine(source, precision, runtime)


def _check_not_forked() -> None:
    global _runtime_pid
    _runtime_pid = _runtime_pid or os.getpid()
    if _runtime_pid != os.getpid():
        raise ForkError(
            "this process was forked after its parent started tfwave's runtime, whose threads do not survive "
            'a fork; start workers with multiprocessing.get_context("spawn") or "forkserver"'
        )


def _has_tensorflow_gpu() -> bool:
    from tfwave.inference.runtimes.tensorflow import has_gpu

    return has_gpu()


def _has_native_bfloat16(runtime: str) -> bool:
    if runtime == "tensorflow":
        return hardware.has_bfloat16()
    from tfwave.inference.runtimes.openvino_library import CORE

    return "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
