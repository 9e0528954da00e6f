"""The callback that validates, logs and checkpoints a run after each Keras epoch."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import keras
import numpy as np

from tfwave.data.splits import ValidationSet
from tfwave.errors import TfwaveError
from tfwave.training.factories import create_schedule
from tfwave.training.metrics_logging import TensorBoardWriter, format_history_csv, render_curves_png
from tfwave.training.recipe import Recipe
from tfwave.training.run_directory import HistoryEntry, RunDirectory
from tfwave.training.time_limit import TimeLimit

PLOT_INTERVAL_SECONDS = 60
VALIDATION_BATCH_SIZE = 16


def get_checkpoint_variables(objective: keras.Model) -> list[keras.Variable]:
    """Return the network and optimizer variables, without the loss scale: any precision can resume."""
    optimizer = getattr(objective.optimizer, "inner_optimizer", objective.optimizer)
    return [*objective.network.variables, *optimizer.variables]


def _select_display_channels(batch: np.ndarray) -> np.ndarray:
    """Return the center of five frames, the RGB of a packed mosaic, or else `batch`."""
    return batch[..., {4: [0, 1, 3], 5: [2]}.get(batch.shape[-1], slice(None))]


class TrainingMonitor(keras.callbacks.Callback):
    """Validates, logs and checkpoints after each epoch.

    Args:
        recipe: The run's recipe.
        network: A float32 copy outside any strategy. It receives the weights, and is what the run saves.
        validation: The patches to score.
        directory: Where to write the checkpoint, history and plots.
        history: The entries so far. New ones are appended.
        log: Called with each progress line.
        time_limit: The callback that sets the learning rate, if `recipe.minutes` is set.
    """

    def __init__(
        self,
        recipe: Recipe,
        network: keras.Model,
        validation: ValidationSet,
        directory: RunDirectory,
        history: list[HistoryEntry],
        log: Callable[[str], None],
        time_limit: TimeLimit | None = None,
    ) -> None:
        super().__init__()
        self.time_limit = time_limit
        self.recipe, self.network, self.validation = recipe, network, validation
        self.directory, self.history, self.log = directory, history, log
        self.tensorboard = TensorBoardWriter(directory.tensorboard_path)
        self._last_plot_time = time.monotonic()

    def record_baseline(self) -> None:
        """Validate the initial weights, and record the result as step 0."""
        entry, denoised = self._validate({"step": 0})
        self._record_entry(entry, denoised)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_start_time = time.monotonic()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._epoch_step_count = batch + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        recipe, steps, now = self.recipe, self._epoch_step_count, time.monotonic()
        step, seconds = int(self.history[-1]["step"]) + steps, now - self._epoch_start_time
        remaining_seconds = (recipe.steps - step) * seconds / steps
        if limit := self.time_limit:
            schedule_state = {"learning_rate": limit.learning_rate, "progress": limit.progress}
            remaining_seconds = min(remaining_seconds, max(limit.deadline - now, 0))
        else:
            schedule_state = {"learning_rate": float(create_schedule(recipe)(step - 1))}
        self.network.set_weights(self.model.network.get_weights())
        entry, denoised = self._validate(
            {
                "step": step,
                "loss": float(logs["loss"]),
                **schedule_state,
                "megapixels_a_second": steps * recipe.batch * recipe.patch**2 / 1e6 / seconds,
            }
        )
        self.directory.save_checkpoint(get_checkpoint_variables(self.model), [*self.history, entry])
        remaining = timedelta(seconds=round(remaining_seconds))
        self._record_entry(
            entry,
            denoised,
            f", loss {entry['loss']:.5g}, {entry['megapixels_a_second']:.3g} MP/s, {remaining} left",
        )

    def _validate(self, entry: HistoryEntry) -> tuple[HistoryEntry, np.ndarray]:
        batches = np.split(self.validation.noisy, len(self.validation.noisy) // VALIDATION_BATCH_SIZE)
        denoised = np.concatenate([self.network.predict_on_batch(batch) for batch in batches])
        if not all(np.isfinite(array).all() for array in (denoised, *self.network.get_weights())):
            raise TfwaveError(
                f"the network is not finite at step {entry['step']}, and was not saved: "
                "start a run with a lower optimizer.rate or a higher precision"
            )
        errors = np.mean((denoised.astype(float) - self.validation.target) ** 2, (1, 2, 3))
        # Capped at 60 dB, or the mixture's few noise-free patches would dominate the mean.
        return entry | {"validation_psnr": float(np.mean(-10 * np.log10(errors.clip(1e-6))))}, denoised

    def _record_entry(self, entry: HistoryEntry, denoised: np.ndarray, details: str = "") -> None:
        self.history.append(entry)
        batches = (self.validation.noisy, denoised, self.validation.target)
        self.tensorboard.write_entry(entry, *map(_select_display_channels, batches))
        self.write_curves(plot=time.monotonic() - self._last_plot_time > PLOT_INTERVAL_SECONDS)
        self.log(f"Step {entry['step']} of {self.recipe.steps}: {entry['validation_psnr']:.2f} dB{details}")

    def write_curves(self, plot: bool = True) -> None:
        """Write history.csv and, if `plot` is true, curves.png."""
        self.directory.write_file("history.csv", format_history_csv(self.history))
        if plot:
            self.directory.write_file(
                "curves.png", render_curves_png(self.history, self.validation.description)
            )
            self._last_plot_time = time.monotonic()
