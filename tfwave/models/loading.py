"""Loading and serialization of presets and `.keras` files."""

import functools
import os
import tempfile
from pathlib import Path

import keras
import numpy as np

from tfwave import hardware, presets
from tfwave.errors import InputError
from tfwave.models.network import Network
from tfwave.models.safeguarded import Safeguarded
from tfwave.models.weights import assign_weights
from tfwave.models.wrapped import as_network, is_builtin_network
from tfwave.presets import ModelLike, ModelSource
from tfwave.tiling import NetworkKind


def load_model(model: str | os.PathLike[str] = presets.DEFAULT, dtype: str = "float32") -> keras.Model:
    """Load a preset by its name, or a `.keras` file by its path.

    Args:
        model: A preset's name, a `.keras` file or a training run's directory. `gwnet-fast`, `mwdcnn`
            and `mwrdcnn` give their network for color images.
        dtype: A Keras dtype policy, such as "mixed_bfloat16".

    Returns:
        The model. A preset is the trainable network; `Safeguarded` adds the steps of `tfwave.denoise`.

    Raises:
        InputError: If `model` cannot be found or loaded.
    """
    source = ModelSource.resolve(model)
    if keras.backend.backend() == "tensorflow":
        hardware.configure_tensorflow()  # Creating the first weight initializes TensorFlow.
    if preset := source.get_preset():
        architecture = keras.saving.get_registered_object(f"tfwave>{preset.architecture}")
        network = architecture(**preset.arguments, name=preset.name.replace("-", "_"), dtype=dtype)
        with np.load(preset.weights) as arrays:
            assign_weights(network, arrays)
        return network
    return clone_with_dtype(_load_file(source.path) if source.path else source.model, dtype)


def load_network(model: ModelLike, channels: int | None = None) -> Network:
    """Return the network, without safeguards, that `model` applies to inputs with `channels` channels.

    Args:
        model: Anything that `ModelSource.resolve` accepts. A Keras model is not copied.
        channels: Selects the member of a family of presets, as for `find_preset`.

    Raises:
        InputError: If `model` cannot be found or loaded, or is not an image-to-image model.
    """
    source = ModelSource.resolve(model)
    if preset := source.get_preset(channels):
        return load_model(preset.name)
    loaded = load_model(source.path) if source.path else source.model
    return (_get_gray_network(loaded) if channels == NetworkKind.GRAY else None) or as_network(loaded)


def _get_gray_network(model: keras.Model) -> Network | None:
    return model.gray_network if isinstance(model, Safeguarded) else None


def load_networks(model: ModelLike) -> dict[int, Network]:
    """Return the networks that `tfwave.denoise` uses for `model`, by `NetworkKind`.

    Gray and color are always present, and may be the same object. A stack or Bayer network is completed
    with the default preset's networks for the other kinds.

    Raises:
        InputError: As `load_network` does.
    """
    source = ModelSource.resolve(model)
    if not source.is_preset:
        loaded = load_model(source.path) if source.path else source.model
        network = as_network(loaded)
        if network.input_channels in (NetworkKind.GRAY, NetworkKind.COLOR):
            return {NetworkKind.GRAY: _get_gray_network(loaded) or network, NetworkKind.COLOR: network}
        if network.input_channels not in NetworkKind:
            raise InputError(
                f"a network must take 1, 3, 4 or 5 channels; this takes {network.input_channels}"
            )
        return load_networks(presets.DEFAULT) | {network.input_channels: network}
    load_preset = functools.cache(load_model)
    return {kind: load_preset(preset.name) for kind in NetworkKind if (preset := source.get_preset(kind))}


def _load_file(path: Path) -> keras.Model:
    if path.suffix != ".keras":
        raise InputError(f"'{path}' is not a model: its name must end in .keras, in lower case")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras reports a bad file with many types.
        raise InputError(f"cannot load the model '{path}': {str(error).splitlines()[0][:300]}") from error


def serialize_model(model: keras.Model) -> bytes:
    """Return the content of a `.keras` file. Keras writes only to such a file name, and not atomically."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.keras"))
        return path.read_bytes()


def clone_with_dtype(model: keras.Model, dtype: str) -> keras.Model:
    """Return a copy of `model` with the policy `dtype`, or `model` if it has it or is not built in."""
    if isinstance(model, Safeguarded):
        networks = [network for network in (model.network, model.gray_network) if network is not None]
        clones = [clone_with_dtype(network, dtype) for network in networks]
        return model if clones == networks else Safeguarded(*clones, name=model.name)
    if model.dtype_policy.name == dtype or not is_builtin_network(model):
        return model
    copy = type(model).from_config(model.get_config() | {"dtype": dtype})
    copy.set_weights(model.get_weights())
    return copy
