"""Helpers shared by the layers and networks."""

import keras

serializable = keras.saving.register_keras_serializable(package="tfwave")


def create_normal_initializer(gain: float = 1.0) -> keras.Initializer:
    """Return an initializer for kernels that multiply their input's standard deviation by about `gain`."""
    return keras.initializers.VarianceScaling(gain**2, "fan_in", "untruncated_normal")


def clone_initializer(initializer: str | keras.Initializer) -> keras.Initializer:
    """Return a copy of `initializer` with a new seed. One instance yields equal kernels for equal shapes."""
    return keras.initializers.get(keras.initializers.serialize(keras.initializers.get(initializer)))


def require_positive(**arguments: int) -> None:
    """Raise ValueError, naming the argument, unless every one of `arguments` is a positive integer."""
    for name, value in arguments.items():
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"`{name}` must be a positive integer; got {value!r}")
