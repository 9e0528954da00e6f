"""A learning rate schedule that follows the clock, for runs with a fixed time budget."""

import time
from typing import Any

import keras

from tfwave.optimization.schedules import SHAPES

# Assigning the rate synchronizes the model's state on JAX, which is too slow for every step.
UPDATE_INTERVAL = 20


class TimeLimit(keras.callbacks.Callback):
    """Sets the learning rate by the run's progress in time or in steps, whichever is further, and stops at 1.

    Loading and compiling count towards the limit, but the schedule starts at the first step.

    Args:
        shape: The schedule's name in `SHAPES`.
        peak_rate: The peak learning rate.
        step_count: The run's maximum length.
        first_step: The steps completed before a resumption.
        progress: The fraction of the schedule completed before a resumption.
        deadline: The `time.monotonic()` value at which the run ends.

    Attributes:
        progress: The fraction of the schedule completed so far.
        learning_rate: The rate last assigned.
    """

    def __init__(
        self, shape: str, peak_rate: float, step_count: int, first_step: int, progress: float, deadline: float
    ) -> None:
        super().__init__()
        self.shape, self.peak_rate, self.step_count, self.deadline = shape, peak_rate, step_count, deadline
        self.progress, self.learning_rate = progress, 0.0
        self._initial_progress, self._first_step, self._step = progress, first_step, first_step
        self._start_time = 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        now, steps_done = time.monotonic(), self._step - self._first_step
        self._step += 1
        if steps_done <= 1:  # The first step includes compilation.
            self._start_time = now
        elapsed = 1 - max(self.deadline - now, 0) / max(self.deadline - self._start_time, 1e-9)
        self.progress = max(1 - (1 - self._initial_progress) * (1 - elapsed), self._step / self.step_count)
        if self.progress >= 1 or steps_done % min(UPDATE_INTERVAL, self.step_count // 100 + 1) == 0:
            self.learning_rate = self.peak_rate * float(SHAPES[self.shape](min(self.progress, 1 - 1e-4)))
            self.model.optimizer.learning_rate = self.learning_rate
            self.model.stop_training = self.progress >= 1
