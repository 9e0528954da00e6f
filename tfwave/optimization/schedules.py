"""Learning rate schedules as functions of relative progress, so that they scale to any step count."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.errors import InputError


def _compute_mwdcnn_factor(progress: Tensor) -> Tensor:
    """Divide by 10 after each third of the run."""
    return ops.where(progress < 1 / 3, 1.0, ops.where(progress < 2 / 3, 0.1, 0.01))


def _compute_mwrdcnn_factor(progress: Tensor) -> Tensor:
    """Of 45 epochs from 1e-3: 15 unchanged, 20 from 10^-3.8 to 1e-4, and 10 from 10^-4.5 to 1e-5."""
    epoch = ops.floor(progress * 45)
    middle, late = -0.8 - 0.2 * (epoch - 15) / 19, -1.5 - 0.5 * (epoch - 35) / 9
    return ops.power(10.0, ops.where(epoch < 15, 0.0, ops.where(epoch < 35, middle, late)))


def _compute_trapezoid_factor(progress: Tensor) -> Tensor:
    """Warm up over the first 2%, hold, and decay linearly to zero over the last 80%."""
    return ops.clip(ops.minimum(progress / 0.02, (1 - progress) / 0.8), 0.0, 1.0)


SHAPES: dict[str, Callable[[Tensor], Tensor]] = {
    "constant": ops.ones_like,
    "mwdcnn": _compute_mwdcnn_factor,
    "mwrdcnn": _compute_mwrdcnn_factor,
    "trapezoid": _compute_trapezoid_factor,
}


@keras.saving.register_keras_serializable("tfwave")
class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """A named learning rate schedule.

    Args:
        shape: "constant", "mwdcnn", "mwrdcnn" or "trapezoid".
        rate: The peak learning rate.
        steps: The total step count.

    Raises:
        InputError: If `shape` is unknown.
    """

    def __init__(self, shape: str, rate: float, steps: int) -> None:
        if shape not in SHAPES:
            raise InputError(f"shape must be one of {', '.join(SHAPES)}, not {shape!r}")
        self.shape, self.rate, self.steps = shape, rate, steps

    def __call__(self, step: Tensor) -> Tensor:
        # Sample at the step's midpoint, so that neither the first nor the last step has a zero rate.
        return self.rate * SHAPES[self.shape]((ops.cast(step, "float32") + 0.5) / self.steps)

    def get_config(self) -> dict[str, Any]:
        return {"shape": self.shape, "rate": self.rate, "steps": self.steps}
