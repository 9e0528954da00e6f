"""The denoisers under evaluation: networks, classical methods and users' functions."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from tfwave.errors import InputError
from tfwave.evaluation.classical_methods import CLASSICAL_METHODS, load_classical_method
from tfwave.evaluation.onnx_models import OnnxDenoiser
from tfwave.evaluation.stored_results import compute_weights_checksums
from tfwave.presets import ModelLike, ModelSource

type ModelSpec = ModelLike | Method
_WARM_UP_SIZE = 64


class Method:
    """A named denoiser.

    Args:
        name: The label of its results.
        denoise: Takes a float32 image (height x width x 1 or 3, nominally 0..1), which it must not modify,
            and its sigma on the 0..255 scale, or None if unknown. Returns the denoised image.
        mode: How a network is run, such as "bare" or "safeguarded". Tables show it after `name`.
    """

    def __init__(
        self, name: str, denoise: Callable[[np.ndarray, float | None], np.ndarray], mode: str | None = None
    ) -> None:
        self.name, self.denoise, self.mode = name, denoise, mode
        self._warmed_channels: set[int] = set()

    def warm_up(self, noisy: np.ndarray, sigma: float | None) -> None:
        """Run once per channel count, so that imports, loading and tracing are not timed."""
        if noisy.shape[-1] not in self._warmed_channels:
            self.denoise(noisy[:_WARM_UP_SIZE, :_WARM_UP_SIZE], sigma)
            self._warmed_channels.add(noisy.shape[-1])

    def get_complexity(self, channels: int) -> tuple[int | None, float | None]:
        """Return the parameter count and the MACs per pixel of an image with `channels`, or None for each."""
        return None, None

    def compute_checksums(self, channel_counts: Iterable[int]) -> dict[str, int]:
        """Return the CRC-32 of each preset file that is used for `channel_counts`, by the preset's name."""
        return {}


class NetworkMethod(Method):
    """A blind Keras network, run with the safeguards of `tfwave.denoise` or bare. See `evaluate`."""

    def __init__(self, model: ModelLike, precision: str = "auto", safeguards: bool | None = None) -> None:
        from tfwave.evaluation.bare_networks import run_bare_network
        from tfwave.inference import Denoiser, get_local_engine

        self._source = ModelSource.resolve(model)
        self._complexities: dict[int, tuple[int, float]] = {}
        if safeguards is None:
            preset = self._source.get_preset()
            safeguards = preset is not None and preset.architecture == "GWNet"
        engine = get_local_engine(self._source, precision)
        denoise = Denoiser(engine) if safeguards else functools.partial(run_bare_network, engine)
        super().__init__(
            self._source.name, lambda noisy, _: denoise(noisy), "safeguarded" if safeguards else "bare"
        )

    def compute_checksums(self, channel_counts: Iterable[int]) -> dict[str, int]:
        return compute_weights_checksums([self.name] if self._source.is_preset else [], channel_counts)

    def get_complexity(self, channels: int) -> tuple[int, float]:
        if channels not in self._complexities:
            self._complexities[channels] = self._compute_complexity(channels)
        return self._complexities[channels]

    def _compute_complexity(self, channels: int) -> tuple[int, float]:
        if preset := self._source.get_preset(channels):
            parameters, macs = preset.parameters, preset.multiply_adds
            network_channels = preset.arguments.get("channels", 3)
        else:
            from tfwave.models import count_macs, load_network

            network = load_network(self._source, channels)
            parameters, macs = network.count_params(), count_macs(network)
            network_channels = network.channels
        # A gray network runs once per color channel.
        return parameters, macs * (channels if network_channels == 1 else 1)


def load_methods(
    models: Iterable[ModelSpec] | ModelSpec, precision: str = "auto", safeguards: bool | None = None
) -> list[Method]:
    """Load models as `Method`s.

    Args:
        models: As in `evaluate`.
        precision: As in `evaluate`.
        safeguards: As in `evaluate`.

    Returns:
        One `Method` per distinct model, in order.

    Raises:
        InputError: If `models` is empty, or a model cannot be loaded.
    """
    specs = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    methods = [_load_method(spec, precision, safeguards) for spec in dict.fromkeys(specs)]
    if not methods:
        raise InputError("expected one or more models; got none")
    return methods


def _load_method(spec: ModelSpec, precision: str, safeguards: bool | None) -> Method:
    if isinstance(spec, Method):
        return spec
    if isinstance(spec, str) and spec.lower() in CLASSICAL_METHODS:
        return Method(spec.lower(), load_classical_method(spec.lower()))
    if isinstance(spec, str | os.PathLike) and Path(spec).suffix.lower() == ".onnx":
        denoiser = OnnxDenoiser(Path(spec).expanduser())
        return Method(os.fspath(spec), denoiser, "as exported" + ", given sigma" * denoiser.takes_sigma)
    return NetworkMethod(spec, precision, safeguards)
