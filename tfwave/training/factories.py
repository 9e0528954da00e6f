"""Factories for the network, loss, schedule and optimizer that a recipe names."""

import inspect
from typing import Any

import keras
from pydantic import ValidationError, create_model

from tfwave import models
from tfwave.errors import InputError
from tfwave.models import baselines
from tfwave.optimization.losses import LOSSES
from tfwave.optimization.muon import Muon
from tfwave.optimization.schedules import Schedule
from tfwave.training.recipe import Recipe, StrictModel, TomlTable, format_validation_error

NETWORKS = {
    **{network.__name__: network for network in (models.GWNet, models.MWDCNN, models.MWRDCNN)},
    **{name: getattr(baselines, name) for name in baselines.__all__},
}


def create_network(table: TomlTable) -> models.Network:
    """Create a float32 network with random weights.

    Args:
        table: A recipe's `model` table: `name`, and arguments of that class's constructor.

    Returns:
        The built network.

    Raises:
        InputError: If a key is unknown or a value is invalid.
    """
    arguments = dict(table)
    name = arguments.pop("name", None)
    if not isinstance(name, str) or name not in NETWORKS:
        raise InputError(f"model.name must be one of {', '.join(NETWORKS)}, not {name!r}")
    parameters = inspect.signature(NETWORKS[name].__init__).parameters
    fields: dict[str, Any] = {
        key: (parameter.annotation, parameter.default)
        for key, parameter in parameters.items()
        if parameter.default is not parameter.empty
    }
    try:
        create_model(name, __base__=StrictModel, **fields).model_validate(arguments)
    except ValidationError as error:
        message = format_validation_error(error, "model")
        raise InputError(f"{message} ({name} accepts {', '.join(fields)})") from None
    if arguments.get("channels", 1) not in ((1, 3, 4) if name == "GWNet" else (1, 3)):
        raise InputError(
            f"model.channels must be 1 or 3, or 4 for a Bayer GWNet, not {arguments['channels']}"
        )
    if arguments.get("frames", 1) not in (1, 5):
        raise InputError(f"model.frames must be 1 or 5, not {arguments['frames']}")
    try:
        return NETWORKS[name](**arguments, dtype="float32")
    except ValueError as error:
        raise InputError(f"model: {error}") from None


def get_architecture(network: models.Network) -> TomlTable:
    """Return the `model` table from which `create_network` builds a network like `network`."""
    config = network.get_config()
    arguments = {key: config[key] for key in config if key not in ("name", "trainable", "dtype")}
    return {"name": type(network).__name__, **arguments}


def load_network(key: str, source: str) -> models.Network:
    """Load a network, without its `Safeguarded` wrapper if it has one.

    Args:
        key: The recipe key that names the model, for error messages.
        source: A preset name or a path.

    Returns:
        The float32 network.

    Raises:
        InputError: If `source` cannot be loaded or is not a built-in architecture.
    """
    try:
        network = models.load_network(source)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
    if not network.is_builtin:
        raise InputError(f"{key}: {source} is not a tfwave network; train it with compile and fit")
    return network


def clone_network(network: models.Network, dtype: str) -> models.Network:
    """Return a trainable copy of `network` with the policy `dtype`, in the current strategy's scope."""
    copy = type(network).from_config(network.get_config() | {"dtype": dtype, "trainable": True})
    copy.set_weights(network.get_weights())
    return copy


def create_loss(recipe: Recipe) -> keras.Loss:
    """Return the loss that `recipe` configures."""
    return LOSSES[recipe.loss.kind](**recipe.loss.model_dump(exclude={"kind"}, exclude_none=True))


def create_schedule(recipe: Recipe) -> Schedule:
    """Return the learning rate schedule that `recipe` configures."""
    return Schedule(recipe.optimizer.schedule, recipe.peak_rate, recipe.steps)


def create_optimizer(recipe: Recipe, precision: str) -> keras.Optimizer:
    """Return the optimizer that `recipe` configures, for the dtype policy `precision`."""
    # With `minutes`, the rate is a variable that `TimeLimit` assigns.
    schedule = 0.0 if recipe.minutes else create_schedule(recipe)
    decay = recipe.optimizer.weight_decay or None
    if recipe.optimizer.kind == "muon":
        return Muon(schedule, decay, "bfloat16" if precision == "mixed_bfloat16" else "float32")
    return keras.optimizers.Adam(schedule, epsilon=recipe.optimizer.epsilon or 1e-8, weight_decay=decay)
