"""Serving a preset or a Keras model without exporting it."""

import threading
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from tfwave.export.signature_specs import SIGNATURE_SPECS, encode_network_spec, select_signatures
from tfwave.inference import Engine, get_local_engine
from tfwave.presets import ModelSource
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE, NOISE_GRID_SIZE
from tfwave.serving.errors import StatusError
from tfwave.serving.limits import MAX_BATCH_SIZE
from tfwave.serving.server.servable import Servable, translate_graph_errors
from tfwave.serving.signature_engine import Inputs
from tfwave.tiling import NetworkKind


class ModelServable(Servable):
    """A model with the signatures of its export, as version 1.

    The requests that the tiler makes run on the local engine. All others run in the functions that an
    export would hold, which are traced on first use.

    Args:
        source: The model.
        precision: The precision of the local engine.
        max_pixels: The pixel limit of one request.

    Raises:
        InputError: The model cannot be loaded, or `precision` is invalid.
    """

    version = 1

    def __init__(self, source: ModelSource, precision: str, max_pixels: int) -> None:
        self._source = source
        self._max_pixels = max_pixels
        self._engine = get_local_engine(source, precision)
        self._specs = {int(kind): spec for kind in NetworkKind if (spec := self._engine.get_spec(kind))}
        self._context_widths = {channels: self._warm_up_network(channels) for channels in self._specs}
        self._functions: dict[str, Any] = {}
        self._tracing_lock = threading.Lock()
        self.signatures = {
            name: SignatureDef(
                inputs=_describe_tensors(*spec.inputs),
                outputs=_describe_tensors(spec.output),
                method_name=tf.saved_model.PREDICT_METHOD_NAME,
            )
            for name, spec in select_signatures(self._specs).items()
        }

    def get_engine(self) -> Engine:
        """See `Servable.get_engine`."""
        return self._engine

    def run_signature(self, name: str, inputs: Inputs, timeout: float) -> dict[str, np.ndarray]:
        """See `Servable.run_signature`. A call that has started is not interrupted."""
        for alias, info in self.signatures[name].inputs.items():
            if inputs[alias].ndim != (rank := len(info.tensor_shape.dim)):
                raise StatusError(
                    f"input '{alias}' must have rank {rank}; got the shape {inputs[alias].shape}"
                )
        match name, inputs:
            case "spec", {"channels": channels} if 0 < len(channels) <= MAX_BATCH_SIZE:
                rows = [encode_network_spec(self._specs.get(count)) for count in channels.tolist()]
                return {"value": np.array(rows, np.int32)}
            case "profile", {"blocks": blocks, "noise_scale": scale} if self._supports_blocks(blocks, scale):
                return {"profile": self._engine.estimate_profile(blocks, scale)}
            case ("tile", {"image": tiles, "mean": context}) | (
                "conditioned_tile",
                {"image": tiles, "profile": context},
            ) if self._supports_tiles(tiles, context, conditioned=name != "tile"):
                return {"denoised": self._engine.run(tiles, context)}
        function = self._get_function(name)
        with translate_graph_errors():
            outputs = function(*(tf.constant(inputs[spec.name]) for spec in SIGNATURE_SPECS[name].inputs))
        return {alias: tensor.numpy() for alias, tensor in outputs.items()}

    def _warm_up_network(self, channels: int) -> int:
        """Compile the network for `channels` channels, and return the width of its context."""
        spec, rng = self._specs[channels], np.random.default_rng(0)
        context = np.zeros((1, channels), np.float32)
        if spec.conditioned:
            blocks = rng.random((1, 1, NOISE_BLOCK_SIZE, NOISE_BLOCK_SIZE, channels), np.float32)
            context = self._engine.estimate_profile(blocks, np.ones(1, np.float32))
        size = 4 * spec.tiling.alignment
        self._engine.run(rng.random((1, size, size, channels), np.float32), context)
        return context.shape[1]

    def _supports_blocks(self, blocks: np.ndarray, noise_scale: np.ndarray) -> bool:
        batch_size, block_count, height, width, channels = blocks.shape
        return (
            channels in self._specs
            and self._specs[channels].conditioned
            and height == width == NOISE_BLOCK_SIZE
            and 0 < block_count <= NOISE_GRID_SIZE**2
            and 0 < batch_size == len(noise_scale) <= MAX_BATCH_SIZE
        )

    def _supports_tiles(self, tiles: np.ndarray, context: np.ndarray, conditioned: bool) -> bool:
        batch_size, height, width, channels = tiles.shape
        if channels not in self._specs or self._specs[channels].conditioned != conditioned:
            return False
        tiling = self._specs[channels].tiling
        max_pixels = min(2 * (tiling.tile_size + 2 * tiling.compute_halo()) ** 2, self._max_pixels)
        return (
            context.shape == (batch_size, self._context_widths[channels])
            and height % tiling.size_multiple == width % tiling.size_multiple == 0
            and batch_size <= MAX_BATCH_SIZE
            and 0 < batch_size * height * width <= max_pixels
        )

    def _get_function(self, name: str) -> Any:
        # Imported here because loading the Keras networks takes seconds, and most servers never need them.
        from tfwave.export.signatures import create_signatures, load_float32_networks

        with self._tracing_lock:
            if not self._functions:
                self._functions, _ = create_signatures(load_float32_networks(self._source), self._max_pixels)
            return self._functions[name].get_concrete_function()


def _describe_tensors(*specs: tf.TensorSpec) -> dict[str, TensorInfo]:
    return {
        spec.name: TensorInfo(
            name=f"{spec.name}:0", dtype=spec.dtype.as_datatype_enum, tensor_shape=spec.shape.as_proto()
        )
        for spec in specs
    }
