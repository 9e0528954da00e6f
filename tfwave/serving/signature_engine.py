"""The `Engine` protocol on top of an export's signatures, independent of the transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

import numpy as np

from tfwave.errors import TfwaveError
from tfwave.hardware import get_cpu_count
from tfwave.serving.limits import MAX_BATCH_SIZE
from tfwave.tiling import NetworkKind, NetworkSpec, TilingSpec

type Inputs = dict[str, np.ndarray]


def read_network_specs(
    signatures: Collection[str], predict: Callable[[str, Inputs], np.ndarray], description: str
) -> dict[int, NetworkSpec]:
    """Ask an export which networks it has.

    Args:
        signatures: The names of its signatures.
        predict: Calls a signature by name, and returns its only output.
        description: Names the export in error messages.

    Returns:
        The specification of each network, by the channel count of its input.

    Raises:
        TfwaveError: The SavedModel is not a tfwave export.
    """
    if "tile" not in signatures or "info" not in signatures:
        raise TfwaveError(f"{description} was not made by tfwave export")
    if "spec" not in signatures:  # Exports of tfwave 0.2.0 and earlier.
        keys = np.array([b"halo", b"size_multiple", b"tile"], object)
        tiling = TilingSpec(*predict("info", {"key": keys}).tolist())
        return dict.fromkeys((NetworkKind.GRAY, NetworkKind.COLOR), NetworkSpec(tiling, False))
    rows = predict("spec", {"channels": np.array(list(NetworkKind), np.int32)}).tolist()
    return {
        channels: NetworkSpec(TilingSpec(halo, size_multiple, tile_size), bool(conditioned))
        for channels, (halo, size_multiple, tile_size, conditioned) in zip(NetworkKind, rows, strict=True)
        if tile_size
    }


class SignatureEngine(ABC):
    """An engine that runs its networks by calling the signatures of an export.

    Attributes:
        workers: How many calls to keep in flight.
        version: The version number of the export.
    """

    workers: int
    version: int
    _specs: dict[int, NetworkSpec]

    @abstractmethod
    def _call_signature(self, signature: str, inputs: Inputs) -> np.ndarray:
        """Return the only output of `signature`."""

    def get_spec(self, channels: int) -> NetworkSpec | None:
        """Return the specification of the network for inputs with `channels` channels, if there is one."""
        return self._specs.get(channels)

    def get_stream_count(self) -> int:
        """Return how many calls are assumed to run in parallel."""
        return min(self.workers, get_cpu_count())

    def estimate_profile(self, blocks: np.ndarray, noise_scale: np.ndarray) -> np.ndarray:
        """Run a conditioned network's noise estimator.

        Args:
            blocks: N x B x 32 x 32 x C samples of N images.
            noise_scale: For each image, the factor on its estimated sigma.

        Returns:
            The noise profile of each image.

        Raises:
            TfwaveError: The call fails.
        """
        return self._call_in_batches("profile", {"blocks": blocks, "noise_scale": noise_scale})

    def run(self, tiles: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Run a network without safeguards.

        Args:
            tiles: N x H x W x C, where C selects the network.
            context: For the image of each tile, its noise profile if the network is conditioned, and
                otherwise its channel means.

        Returns:
            The denoised tiles. For five frames, only the center one.

        Raises:
            TfwaveError: The call fails, or its result has the wrong shape or dtype.
        """
        channels = tiles.shape[-1]
        if (spec := self.get_spec(channels)) and spec.conditioned:
            result = self._call_in_batches("conditioned_tile", {"image": tiles, "profile": context})
        else:
            result = self._call_in_batches("tile", {"image": tiles, "mean": context})
        expected_shape = (*tiles.shape[:-1], 1 if channels == NetworkKind.STACK else channels)
        if result.shape != expected_shape or result.dtype != np.float32:
            raise TfwaveError(
                f"the server answered tiles of shape {tiles.shape} with {result.dtype} {result.shape}"
            )
        return result

    def _call_in_batches(self, signature: str, inputs: Inputs) -> np.ndarray:
        arrays = {name: np.asarray(array, np.float32) for name, array in inputs.items()}
        batches = (
            {name: array[start : start + MAX_BATCH_SIZE] for name, array in arrays.items()}
            for start in range(0, max(map(len, arrays.values())), MAX_BATCH_SIZE)
        )
        return np.concatenate([self._call_signature(signature, batch) for batch in batches])
