"""The presets' weight files: float16 arrays, keyed by their path in the network."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from tfwave.errors import InputError


def get_named_weights(network: keras.Model) -> dict[str, keras.Variable]:
    """Return the variables of `network` by their paths, without the network's own name."""
    return {weight.path.rpartition(f"{network.name}/")[2]: weight for weight in network.weights}


def assign_weights(network: keras.Model, arrays: Mapping[str, np.ndarray]) -> None:
    """Load weights into a network.

    Args:
        network: A built network.
        arrays: The values, keyed as in `get_named_weights`.

    Raises:
        InputError: If the keys do not match the network's variables.
    """
    weights = get_named_weights(network)
    if unmatched := weights.keys() ^ arrays.keys():
        raise InputError(
            f"the weights do not match this {type(network).__name__}: {sorted(unmatched)[:4]} differ"
        )
    for name, weight in weights.items():
        weight.assign(arrays[name].astype("float32"))


def save_weights(network: keras.Model, path: Path) -> None:
    """Write the weights of `network` as float16 to the .npz file `path`."""
    arrays = {name: weight.numpy().astype("float16") for name, weight in get_named_weights(network).items()}
    np.savez(path, allow_pickle=False, **arrays)
