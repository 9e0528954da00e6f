"""The training run, from a recipe and a directory of images to a saved network."""

import contextlib
import hashlib
import json
import sys
import time
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfwave.data.patch_dataset import PatchDataset
from tfwave.data.splits import DatasetSplits, ValidationSet, format_sample_count
from tfwave.errors import InputError, TfwaveError
from tfwave.models import Network
from tfwave.noise import Degradation, create_noise_layer
from tfwave.text import escape_control_characters
from tfwave.tiling import NetworkKind
from tfwave.training import factories
from tfwave.training.blind_objective import BlindObjective
from tfwave.training.callbacks import VALIDATION_BATCH_SIZE, TrainingMonitor, get_checkpoint_variables
from tfwave.training.distribution import Devices, detect_devices
from tfwave.training.initial_network import create_initial_network
from tfwave.training.migration import migrate_recipe
from tfwave.training.objectives import FramePrediction, Neighbor2Neighbor, Objective, Supervised
from tfwave.training.recipe import Recipe, TomlTable, load_recipe
from tfwave.training.run_directory import RunDirectory
from tfwave.training.time_limit import TimeLimit
from tfwave.training.workarounds import prepare_model, prepare_optimizer


def _log_to_stderr(line: str) -> None:
    print(escape_control_characters(line), file=sys.stderr, flush=True)


def train(
    recipe: Recipe | str | Path,
    data: str | Path,
    out: str | Path,
    *,
    clean: str | Path | None = None,
    validation: str | Path | None = None,
    devices: Devices | None = None,
    log: Callable[[str], None] = _log_to_stderr,
) -> Path:
    """Train a network, or resume the run in `out`.

    Args:
        recipe: A `Recipe`, a recipe name, or the path of a TOML file.
        data: The directory of images: clean, noisy or pairs, according to `recipe.data.kind`.
        out: The run directory.
        clean: The clean counterparts of `data`, if they are in a separate directory.
        validation: Validation images, instead of a subset held out from `data`. Pairs suit every recipe.
        devices: Defaults to the cluster in TF_CONFIG, or else all local GPUs, or else the CPU.
        log: Called with each progress line. Defaults to printing on stderr.

    Returns:
        The path of `out`/model.keras.

    Raises:
        InputError: If the recipe or the images are invalid, or `out` contains a different run.
        TfwaveError: If training diverges, or the workers' configurations differ.
    """
    start_time = time.monotonic()
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    directory = RunDirectory(Path(out))
    recipe = migrate_recipe(recipe, directory)
    devices = devices or detect_devices()
    if recipe.batch % devices.replica_count:
        raise InputError(
            f"batch must be a multiple of the {devices.replica_count} devices, not {recipe.batch}"
        )
    if recipe.minutes and devices.shard[1] > 1:
        raise InputError("minutes cannot be set with several workers, whose clocks differ: set steps alone")
    for images in filter(None, (data, clean, validation)):
        if Path(out).resolve().is_relative_to(Path(images).resolve()):
            raise InputError(f"{out} must be outside {images}, or its plot would be read as a training image")
    keras.utils.set_random_seed(recipe.seed)
    # Deferred, so that an invalid recipe is reported before any image is read.
    find_splits = cache(partial(DatasetSplits, recipe.data.kind, data, clean, validation))
    network = create_initial_network(recipe, directory, find_splits)
    teacher = factories.load_network("teacher", recipe.teacher) if recipe.teacher else None
    noise = None if recipe.noise is None else create_noise_layer(recipe.noise)
    splits = find_splits()
    identity = _compute_identity(recipe, splits, network, teacher)
    directory.check_same_run(identity, recipe)
    is_finished = directory.model_path.exists()
    _check_workers_match(devices, zlib.crc32(json.dumps(identity).encode()), is_finished)
    if is_finished:
        log("This run has finished already.")
        return directory.model_path

    is_chief = devices.shard[0] == 0
    precision = devices.default_precision if recipe.precision == "auto" else recipe.precision
    directory.path.mkdir(parents=True, exist_ok=True)
    # Cache decoded images in the run directory: the system's temporary directory may be RAM-backed.
    dataset, validation_set = _load_datasets(recipe, splits, noise, network, directory.path, log)
    _check_channels(network, validation_set)
    noise_in = (
        ("step" if devices.has_accelerator else "pipeline") if recipe.noise_in == "auto" else recipe.noise_in
    )
    is_in_step = noise_in == "step" or recipe.data.kind == "noisy"
    with devices.scope():
        objective = _create_objective(recipe, dataset, network, teacher, precision, is_in_step)
        history = directory.restore_checkpoint(get_checkpoint_variables(objective))
    step = int(history[-1]["step"]) if history else 0
    _check_workers_match(devices, step)

    with contextlib.ExitStack() as stack:
        monitors, time_limit = [], None
        if recipe.minutes:
            progress = history[-1].get("progress", 0.0) if history else 0.0
            deadline = start_time + 60 * recipe.minutes * (1 - progress)
            shape = recipe.optimizer.schedule
            time_limit = TimeLimit(shape, recipe.peak_rate, recipe.steps, step, progress, deadline)
        if is_chief:
            description = (
                f"{type(network).__name__} of {network.count_params():,} parameters for "
                f"{NetworkKind(network.input_channels).name.lower()} input, {precision} on {devices}"
            )
            log(description)
            sample_count = format_sample_count(splits.training)
            log(f"Training on {sample_count}; validating on {validation_set.description}")
            directory.start_run(identity, recipe, factories.get_architecture(network), description)
            monitors.append(
                TrainingMonitor(recipe, network, validation_set, directory, history, log, time_limit)
            )
            stack.callback(monitors[0].tensorboard.close)
            if history:
                log(f"Resuming after step {step}")
            else:
                monitors[0].record_baseline()
        # At most two iterations: the full intervals, then the remainder.
        while step < recipe.steps and not (time_limit and time_limit.progress >= 1):
            steps_per_epoch = min(recipe.report_interval, recipe.steps - step)
            epochs = (recipe.steps - step) // steps_per_epoch
            batches = dataset.create_batches(
                recipe.batch,
                recipe.seed,
                devices.shard,
                first_step=step,
                raw=is_in_step,
                inputs_only=True,
                block_steps=recipe.data.block_steps,
            )
            options = {"epochs": epochs, "steps_per_epoch": steps_per_epoch, "shuffle": False, "verbose": 0}
            callbacks = [time_limit, *monitors] if time_limit else monitors
            devices.fit(objective, batches, recipe.batch, callbacks=callbacks, **options)
            step += epochs * steps_per_epoch
        if is_chief:
            network.set_weights(objective.network.get_weights())
            monitors[0].write_curves()
            directory.finish_run(network)
            first, last = history[0]["validation_psnr"], history[-1]["validation_psnr"]
            log(f"Validation went {'up' if last >= first else 'DOWN'} from {first:.2f} to {last:.2f} dB")
    devices.check_workers_equal(step)  # A worker that exits early would abort the chief.
    return directory.model_path


def _compute_identity(
    recipe: Recipe, splits: DatasetSplits, network: keras.Model, teacher: keras.Model | None
) -> TomlTable:
    """Return the recipe's keys, with digests of the referenced files instead of their paths."""
    table, digests = recipe.to_table(), {"the images": splits.compute_digest()}
    for key, model in (("start", network), ("teacher", teacher)):
        if table.pop(key, None) and model is not None:
            weights = b"".join(array.tobytes() for array in model.get_weights())
            digests[f"the {key} model"] = hashlib.sha256(weights).hexdigest()
    return table | {"sha256": digests}


def _check_channels(network: Network, validation_set: ValidationSet) -> None:
    expected, actual = network.input_channels, validation_set.noisy.shape[-1]
    if max(expected, actual) > 3 and expected != actual:
        raise InputError(
            f"the model takes {expected} channels, but the data has {actual}: noise.kind = 'blind-stack' "
            "requires model.frames = 5, and 'blind-bayer' model.channels = 4"
        )


def _check_workers_match(devices: Devices, *values: int) -> None:
    if not devices.check_workers_equal(*values):
        raise TfwaveError(
            "the workers differ: give all the same recipe and images, and one shared directory to write to"
        )


def _load_datasets(
    recipe: Recipe,
    splits: DatasetSplits,
    noise: Degradation | None,
    network: Network,
    cache_directory: Path,
    log: Callable[[str], None],
) -> tuple[PatchDataset, ValidationSet]:
    """Decode the training and validation images."""
    # Gray patches are cheaper, but the blind objective needs the channels that the network was built for.
    channels = min(network.channels, 3) if network.channels != 3 or recipe.loss.kind == "blind" else None
    create_dataset = partial(
        PatchDataset,
        patch_size=recipe.patch,
        noise=noise,
        channels=channels,
        cache=cache_directory,
        frames=network.frames,
        conditioned=network.conditioned,
    )
    dataset = create_dataset(recipe.data.kind, splits.training, scales=recipe.data.scales)
    dataset.check_trainable(log)
    # A tenth of the patches trained on between two validations, which costs about 3% of the run.
    batch_count = int(np.clip(recipe.report_interval * recipe.batch / 10 / VALIDATION_BATCH_SIZE, 1, 16))
    validation_set = splits.load_validation_set(create_dataset, dataset, batch_count * VALIDATION_BATCH_SIZE)
    if fraction := recipe.data.drawn:
        image_count = int(np.clip(recipe.steps * recipe.batch * fraction / 64, 1, 2048))
        dataset.sampler.add_synthetic_images(fraction, image_count, recipe.seed)
    return dataset, validation_set


def _create_objective(
    recipe: Recipe, dataset: PatchDataset, network: Any, teacher: Any, precision: str, is_in_step: bool
) -> Objective:
    """Return the compiled model that `fit` trains. If `is_in_step`, it takes raw `(patches, seeds)`."""
    student, loss = factories.clone_network(network, precision), factories.create_loss(recipe)
    make_pair = dataset.make_pair if is_in_step else None
    is_blind = recipe.loss.kind == "blind" and student.conditioned and teacher is None
    if recipe.start and student.conditioned and not is_blind:
        # Only the blind objective keeps sigma calibrated, and a patch is too small to stand for a full image.
        student.estimator.trainable = False
    objective: Objective
    if recipe.data.kind == "noisy":
        objective = (FramePrediction if dataset.is_stack else Neighbor2Neighbor)(student, loss)
    elif is_blind:
        objective = BlindObjective(student, loss, make_pair)
    else:
        teacher = teacher and factories.clone_network(teacher, precision)
        objective = Supervised(student, loss, make_pair, teacher, recipe.teacher_weight)
    objective.compile(prepare_optimizer(factories.create_optimizer(recipe, precision), precision))
    objective.optimizer.build(objective.trainable_variables)
    return prepare_model(objective)
