"""The dataset builder behind both `tfwave train` and the functions that feed `Model.fit`."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfwave.array_types import Tensor
from tfwave.data.batch_loader import BatchLoader, normalize_patches
from tfwave.data.frame_windows import FrameWindowSampler
from tfwave.data.image_loading import DataKind, SamplePaths, find_samples
from tfwave.data.neighbors import (
    check_independent_frames,
    check_independent_noise,
    create_neighbor_sampler,
    reverse_time_randomly,
    split_interleaved_frames,
)
from tfwave.data.patch_sampler import PatchSampler
from tfwave.errors import InputError
from tfwave.noise import BatchRandomGenerator, Degradation, Gaussian
from tfwave.noise.arguments import Range


def _make_pair(
    kind: DataKind, noise: Degradation | None, is_stack: bool, patches: Tensor, seeds: Tensor
) -> tuple[Tensor, ...]:
    images = normalize_patches(patches)
    if kind == "pairs":
        noisy, clean = images
        return noisy, clean[..., clean.shape[-1] // 2, None] if is_stack else clean
    if kind == "noisy":
        rng = BatchRandomGenerator(seeds[0], images[0].shape[0])
        if is_stack:
            return split_interleaved_frames(reverse_time_randomly(images[0], rng))
        return create_neighbor_sampler(images[0].shape, rng)(images[0])
    assert noise is not None
    return noise.pair(images[0], seeds[0])


@cache
def _get_pair_function() -> Callable[..., tuple[Tensor, ...]]:
    """On JAX, compile once for validation and training. Eager execution would compile every operation."""
    if keras.backend.backend() != "jax":
        return _make_pair
    import jax

    return jax.jit(_make_pair, static_argnums=(0, 1, 2))


class PatchDataset:
    """Decoded images, and the transform that turns their patches into `(input, target)` pairs.

    Args:
        kind: "clean" adds `noise`, "pairs" uses both files of a sample, and "noisy" subsamples neighbors.
        samples: The files, from `find_samples`.
        patch_size: The height and width of an input.
        noise: The noise layer. Required if `kind` is "clean", and otherwise unused.
        channels: 1 converts color to gray, and 3 repeats gray. Defaults to 3 if any image has color.
        scales: The resize factors at which each image is used.
        cache: The directory of the temporary file that holds the decoded images.
        frames: The consecutive frames in an input. Unless `kind` is "clean", the files must then be stacks.
        conditioned: Whether to normalize noisy files for a conditioned network.

    Raises:
        InputError: If a file is unreadable, or no image is large enough for a patch.
    """

    def __init__(
        self,
        kind: DataKind,
        samples: Sequence[SamplePaths],
        patch_size: int,
        *,
        noise: Degradation | None = None,
        channels: int | None = None,
        scales: Sequence[float] = (1,),
        cache: str | Path | None = None,
        frames: int = 1,
        conditioned: bool = False,
    ) -> None:
        self.kind, self.noise = kind, noise
        is_noisy, self.is_stack = kind == "noisy", frames > 1 and kind != "clean"
        self.sampler: PatchSampler
        if self.is_stack:
            window_size = 2 * frames - 1 if is_noisy else frames
            self.sampler = FrameWindowSampler(samples, patch_size, window_size, cache, conditioned)
        else:
            crop_size = 2 * patch_size if is_noisy else patch_size
            self.sampler = PatchSampler(samples, crop_size, channels, scales, cache, is_noisy, conditioned)

    def check_trainable(self, warn: Callable[[str], None]) -> None:
        """Report skipped files, and reject noise that self-supervised training cannot remove.

        Args:
            warn: Called with a message if any file is smaller than a patch.

        Raises:
            InputError: If `kind` is "noisy" and the noise of input and target is correlated.
        """
        if skipped := self.sampler.skipped_paths:
            warn(f"Skipped {len(skipped)} files that are smaller than a patch, such as {skipped[0]}")
        if self.kind == "noisy":
            (check_independent_frames if self.is_stack else check_independent_noise)(self.sampler)

    def make_pair(self, patches: Tensor, seeds: Tensor) -> tuple[Tensor, ...]:
        """Convert raw patches to a training pair, in the input pipeline or inside the training step.

        Args:
            patches: N x H x W x files x C, from `PatchSampler.sample_patches`.
            seeds: N x 2 int32. The first row seeds the whole batch.

        Returns:
            `(input, target)`, each float32 N x H x W x C.
        """
        return _get_pair_function()(self.kind, self.noise, self.is_stack, patches, seeds)

    def sample_pairs(self, count: int, seed: int) -> tuple[np.ndarray, ...]:
        """Return `count` fixed `(input, target)` pairs as two NumPy arrays, determined by `seed`."""
        rng = np.random.default_rng(seed)
        patches = self.sampler.sample_patches(rng.random((count, 4)))
        seeds = rng.integers(2**30, size=(count, 2), dtype="int32")
        return tuple(map(keras.ops.convert_to_numpy, self.make_pair(patches, seeds)))

    def create_batches(
        self,
        batch_size: int,
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        *,
        first_step: int = 0,
        raw: bool = False,
        inputs_only: bool = False,
        block_steps: int | None = None,
    ) -> Any:
        """Create an infinite, deterministic stream of batches.

        Args:
            batch_size: The global batch size, over all workers.
            seed: Determines the patches and the noise.
            shard: This worker's index and the worker count.
            first_step: The index of the first batch, for resuming.
            raw: Yield `(patches, seeds)`, for a model that calls `make_pair` in its training step.
            inputs_only: Wrap each batch in a 1-tuple, so that `Model.fit` passes all of it to `call`.
            block_steps: The minimum number of batches whose noise is generated together.

        Returns:
            A `tf.data.Dataset` on TensorFlow, or a generator on JAX.

        Raises:
            InputError: If `shard` is invalid, or the worker count does not divide `batch_size`.
        """

        def transform(patches: Tensor, seeds: Tensor) -> Any:
            batch = (patches, seeds) if raw else self.make_pair(patches, seeds)
            return (batch,) if inputs_only else batch

        loader = BatchLoader(self.sampler, batch_size, seed, shard, block_steps)
        return loader.create_batches(transform, first_step)


_warn_caller = partial(warnings.warn, skip_file_prefixes=(str(Path(__file__).parent),))


def noisy_patches(
    directory: str | Path,
    patch_size: int = 48,
    batch_size: int = 64,
    sigma: Range | None = None,
    *,
    noise: Degradation | None = None,
    channels: int | None = None,
    seed: int = 0,
    shard: tuple[int, int] = (0, 1),
    cache: str | Path | None = None,
) -> Any:
    """Sample random patches of clean images in all eight orientations, and add new noise to each.

    Args:
        directory: The clean images, searched recursively.
        patch_size: The height and width of a patch.
        batch_size: The global batch size, over all workers.
        sigma: Gaussian noise on the 0-255 scale: one level, or `(low, high)`. Defaults to 25.
        noise: Any layer of `tfwave.noise`, instead of `sigma`.
        channels: 1 converts color to gray, and 3 repeats gray. Defaults to 3 if any image has color.
        seed: Determines the patches and the noise.
        shard: This worker's index and the worker count. The workers split each batch.
        cache: The directory of the temporary file that holds the decoded images.

    Returns:
        Infinite float32 `(noisy, clean)` batches: a `tf.data.Dataset` on TensorFlow, or a generator on JAX.
        Pass `steps_per_epoch` to `fit`.

    Raises:
        InputError: If both `sigma` and `noise` are given, or `directory` has no usable images.
    """
    if sigma is not None and noise is not None:
        raise InputError("sigma and noise are mutually exclusive")
    noise = Gaussian(25 if sigma is None else sigma) if noise is None else noise
    samples = find_samples("clean", directory)
    dataset = PatchDataset("clean", samples, patch_size, noise=noise, channels=channels, cache=cache)
    dataset.check_trainable(_warn_caller)
    return dataset.create_batches(batch_size, seed, shard)


def paired_patches(
    directory: str | Path,
    clean_directory: str | Path | None = None,
    patch_size: int = 48,
    batch_size: int = 64,
    *,
    channels: int | None = None,
    seed: int = 0,
    shard: tuple[int, int] = (0, 1),
    cache: str | Path | None = None,
) -> Any:
    """Sample aligned patches of real noisy/clean pairs. Other arguments are as in `noisy_patches`.

    Args:
        directory: The noisy images, or both sides as `NAME_real` and `NAME_mean` or `noisy/` and `clean/`.
        clean_directory: The clean images, if they are not in `directory`.

    Returns:
        Infinite float32 `(noisy, clean)` batches.

    Raises:
        InputError: If there are no pairs, or the two files of a pair differ in size or units.
    """
    samples = find_samples("pairs", directory, clean_directory)
    dataset = PatchDataset("pairs", samples, patch_size, channels=channels, cache=cache)
    dataset.check_trainable(_warn_caller)
    return dataset.create_batches(batch_size, seed, shard)


def neighbor_patches(
    directory: str | Path,
    patch_size: int = 48,
    batch_size: int = 64,
    *,
    channels: int | None = None,
    seed: int = 0,
    shard: tuple[int, int] = (0, 1),
    cache: str | Path | None = None,
) -> Any:
    """Sample Neighbor2Neighbor pairs from noisy images only. Other arguments are as in `noisy_patches`.

    Args:
        directory: The noisy images. Each pair is two subsamplings of a crop of twice `patch_size`.

    Returns:
        Infinite float32 `(input, target)` batches.

    Raises:
        InputError: If `directory` has no usable images, or their noise is spatially correlated.
    """
    dataset = PatchDataset(
        "noisy", find_samples("noisy", directory), patch_size, channels=channels, cache=cache
    )
    dataset.check_trainable(_warn_caller)
    return dataset.create_batches(batch_size, seed, shard)
