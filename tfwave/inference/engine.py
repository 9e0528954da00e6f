"""The interface between the tiler and whatever runs the networks."""

from typing import Protocol, runtime_checkable

import numpy as np

from tfwave.tiling import NetworkSpec


@runtime_checkable
class Engine(Protocol):
    """A model's networks, without safeguards, on some runtime here or on a server.

    Arrays are float32, channels-last, with the batch on axis 0. Their channel count is a `NetworkKind`, and
    selects the network. Several threads may call the methods at once.

    Attributes:
        workers: How many calls of `run` to keep in flight.
        version: Changes when another model takes over, as on a server that is being upgraded.
    """

    workers: int
    version: int

    def get_spec(self, channels: int) -> NetworkSpec | None:
        """Return the spec of the network for `channels`, or None. Gray and color always have one."""
        ...

    def get_stream_count(self) -> int:
        """Return how many calls of `run` execute in parallel, which is how finely a single image is split."""
        ...

    def estimate_profile(self, blocks: np.ndarray, noise_scale: np.ndarray) -> np.ndarray:
        """Return the noise profiles of N images, for a conditioned network.

        Args:
            blocks: N x B x 32 x 32 x C samples of the images.
            noise_scale: N factors on sigma.
        """
        ...

    def run(self, tiles: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return the denoised tiles: N x H x W x C, or the center frame alone for a stack.

        Args:
            tiles: N x H x W x C, where H and W are multiples of the network's `size_multiple`.
            context: For each tile's full image, the result of `estimate_profile` if the network is
                conditioned, and otherwise the C channel means.
        """
        ...
