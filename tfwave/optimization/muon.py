"""Muon for convolutional networks. Keras's own Muon updates every convolution kernel with AdamW."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor

MOMENTUM, BETA_2 = 0.95, 0.99
# Kernels this narrow read or write the image: 4 gray Haar bands in, 12 color Haar bands out.
MAX_IMAGE_INPUTS, MAX_IMAGE_OUTPUTS = 4, 12


def orthogonalize(kernel: Tensor, dtype: str = "float32") -> Tensor:
    """Move all singular values of a kernel close to 1, by five Newton-Schulz iterations.

    Args:
        kernel: Treated as a matrix of fan-in x filters.
        dtype: The compute dtype of the iterations.

    Returns:
        A tensor with the shape and dtype of `kernel`.
    """
    x = ops.reshape(kernel, (-1, kernel.shape[-1]))
    fan_in, filters = x.shape
    x = ops.cast(x * ops.rsqrt(ops.sum(x * x) + 1e-24), dtype)
    x = ops.transpose(x) if fan_in < filters else x
    for _ in range(5):
        gram = ops.matmul(ops.transpose(x), x)
        x = 3.4445 * x + ops.matmul(x, -4.775 * gram + 2.0315 * ops.matmul(gram, gram))
    x = ops.transpose(x) * (filters / fan_in) ** 0.5 if fan_in < filters else x
    return ops.cast(ops.reshape(x, kernel.shape), kernel.dtype)


def _get_adam_scale(variable: keras.Variable) -> float | None:
    """Return the learning rate multiplier if Adam updates `variable`, or None if Muon does."""
    if hasattr(variable, "adam_scale"):
        return variable.adam_scale
    if len(variable.shape) != 4:
        return 0.05
    if variable.shape[-1] <= MAX_IMAGE_OUTPUTS:
        return 0.02
    return 0.05 if variable.shape[-2] <= MAX_IMAGE_INPUTS else None


@keras.saving.register_keras_serializable("tfwave")
class Muon(keras.optimizers.Optimizer):
    """Orthogonalized momentum for hidden convolution kernels, and Adam for all other variables.

    Each variable's gradient is normalized to unit length after the all-reduce, and is treated as zero if it
    is not finite. So no clipping is needed, and the update is independent of the replica count. A layer can
    set `variable.adam_scale` to have Adam update that variable at that multiple of the learning rate.

    Args:
        learning_rate: A float or a schedule.
        weight_decay: The decoupled weight decay.
        precision: The dtype of the orthogonalization. "bfloat16" is sufficient, and faster where native.
    """

    def __init__(
        self,
        learning_rate: Any = 5e-3,
        weight_decay: float | None = 0.015,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.precision = precision

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._adam_scales = [_get_adam_scale(variable) for variable in variables]
        self._momenta = self.add_optimizer_variables(variables, "momentum")
        self._velocities = [
            self.add_variable_from_reference(variable, "velocity") if scale else None
            for variable, scale in zip(variables, self._adam_scales, strict=True)
        ]

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        power = ops.sum(gradient * gradient)
        gradient = ops.where(ops.isfinite(power), gradient * ops.rsqrt(power + 1e-30), 0.0)
        momentum = MOMENTUM * self._momenta[index] + (1 - MOMENTUM) * gradient
        self.assign(self._momenta[index], momentum)
        if scale := self._adam_scales[index]:
            velocity = BETA_2 * self._velocities[index] + (1 - BETA_2) * gradient * gradient
            self.assign(self._velocities[index], velocity)
            steps = ops.cast(self.iterations + 1, variable.dtype)
            rms = ops.sqrt(velocity / (1 - ops.power(BETA_2, steps))) + 1e-8
            update = scale / (1 - ops.power(MOMENTUM, steps)) * momentum / rms
        else:
            update = orthogonalize(MOMENTUM * momentum + (1 - MOMENTUM) * gradient, self.precision)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * update)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "precision": self.precision}
