"""An infinite, deterministic stream of batches: a tf.data pipeline on TensorFlow, or a generator on JAX."""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.data.patch_sampler import PatchSampler
from tfwave.data.shutdown import get_python_call_gate
from tfwave.errors import InputError

# Noise is generated for several small batches at once, to amortize the dispatch cost of its operations.
BLOCK_PIXELS = 2**19
PREFETCH_BLOCKS = 4

# Takes N x H x W x files x C patches and N x 2 seeds; returns any structure of tensors with N rows.
BatchTransform = Callable[[Tensor, Tensor], Any]


def normalize_patches(patches: Tensor) -> tuple[Tensor, ...]:
    """Return N x H x W x files x C `patches` as one float32 N x H x W x C batch on 0..1 for each file."""
    values = ops.cast(patches, "float32")
    if keras.backend.standardize_dtype(patches.dtype) == "uint8":
        values = values / 255
    return tuple(ops.unstack(values, axis=3))


@dataclass(frozen=True)
class BatchLoader:
    """Loads batches in the background. Batch n depends only on n and `seed`, so a run resumes exactly.

    Attributes:
        sampler: The source of patches.
        batch_size: The global batch size, over all workers.
        seed: Determines the patches and the seeds that are passed to the transform.
        shard: This worker's index and the worker count. Each samples only its own rows of a batch.
        block_steps: The minimum number of batches that are transformed together.
    """

    sampler: PatchSampler
    batch_size: int
    seed: int = 0
    shard: tuple[int, int] = (0, 1)
    block_steps: int | None = None

    def __post_init__(self) -> None:
        index, worker_count = self.shard
        if not 0 <= index < worker_count:
            raise InputError(f"shard must be (index, count) with 0 <= index < count, not {self.shard}")
        if self.batch_size < 1 or self.batch_size % worker_count:
            raise InputError(
                f"batch_size must be a positive multiple of {worker_count}, not {self.batch_size}"
            )

    @property
    def _steps_per_block(self) -> int:
        batch_pixels = self.batch_size * self.sampler.patch_size**2
        return max(min(BLOCK_PIXELS // batch_pixels, 32), self.block_steps or 1)

    @property
    def _local_batch_size(self) -> int:
        return self.batch_size // self.shard[1]

    def _sample_block(self, block_index: int) -> tuple[np.ndarray, np.ndarray]:
        rng, (index, worker_count) = np.random.default_rng([self.seed, int(block_index)]), self.shard
        count = self._local_batch_size * self._steps_per_block
        draws, seeds = (
            rng.random((worker_count, count, 4)),
            rng.integers(2**30, size=(worker_count, count, 2), dtype="int32"),
        )
        return self.sampler.sample_patches(draws[index]), seeds[index]

    def _split_block(self, block: Any) -> Any:
        """Split `block` round-robin into batches, so that each samples all mixture components."""

        def split_rows(rows: Tensor) -> Tensor:
            return ops.swapaxes(ops.reshape(rows, (self._local_batch_size, -1, *rows.shape[1:])), 0, 1)

        return keras.tree.map_structure(split_rows, block)

    def create_batches(self, transform: BatchTransform, first_step: int = 0) -> Any:
        """Create the input of `Model.fit` for the current backend.

        Args:
            transform: Applied to each block of `(patches, seeds)`. On JAX, it should be compiled.
            first_step: The index of the first batch.

        Returns:
            A `tf.data.Dataset` on TensorFlow, or a generator on JAX.
        """
        first_block, skip_count = divmod(first_step, self._steps_per_block)
        if keras.backend.backend() == "tensorflow":
            return self._create_dataset(transform, first_block, skip_count)
        return self._generate_batches(transform, first_block, skip_count)

    def _create_dataset(self, transform: BatchTransform, first_block: int, skip_count: int) -> Any:
        import tensorflow as tf

        gate = get_python_call_gate()
        count = self._local_batch_size * self._steps_per_block

        def load_block(block_index: Tensor) -> Any:
            dtypes = [tf.as_dtype(self.sampler.dtype), tf.int32]
            patches, seeds = gate.call(self._sample_block, [block_index], dtypes)
            patches = tf.ensure_shape(patches, (count, *self.sampler.patch_shape))
            return self._split_block(transform(patches, tf.ensure_shape(seeds, (count, 2))))

        block_indices = tf.data.Dataset.counter(first_block)
        blocks = block_indices.map(
            tf.autograph.experimental.do_not_convert(load_block), PREFETCH_BLOCKS, deterministic=True
        )
        return blocks.unbatch().skip(skip_count).prefetch(2)

    def _generate_batches(
        self, transform: BatchTransform, first_block: int, skip_count: int
    ) -> Iterator[Any]:
        import jax

        @jax.jit
        def unstack_block(block: Any) -> list[Any]:
            block = self._split_block(block)
            return [jax.tree.map(operator.itemgetter(step), block) for step in range(self._steps_per_block)]

        block_indices = itertools.count(first_block)
        with ThreadPoolExecutor(PREFETCH_BLOCKS) as executor:
            pending = deque(
                executor.submit(self._sample_block, next(block_indices)) for _ in range(PREFETCH_BLOCKS)
            )
            for block_index in block_indices:
                pending.append(executor.submit(self._sample_block, block_index))
                yield from unstack_block(transform(*pending.popleft().result()))[skip_count:]
                skip_count = 0
