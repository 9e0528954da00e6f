"""Random sampling for one batch, derived from one seed so that it is independent of the thread."""

import math

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Tensor

Span = tuple[float, float]


class _CounterSeedGenerator(keras.random.SeedGenerator):
    """A seed generator that increments a tensor. Keras's own has a variable that threads would share."""

    def __init__(self, base_seed: Tensor) -> None:
        self.base_seed, self.call_count = base_seed, 0

    def next(self, ordered: bool = True) -> Tensor:
        self.call_count += 1
        key = self.base_seed + np.array([0, self.call_count], "int32")
        return ops.cast(key, "uint32") if keras.backend.backend() == "jax" else key


class BatchRandomGenerator:
    """Samples tensors of `count` x 1 x 1 x 1, one value for each image, unless a shape is given.

    Args:
        seed: An integer, a tensor of two, or a Keras seed generator.
        count: The batch size.
    """

    def __init__(self, seed: Tensor, count: int) -> None:
        self.count = count
        if ops.is_tensor(seed) or isinstance(seed, np.ndarray):
            seed = _CounterSeedGenerator(ops.cast(ops.convert_to_tensor(seed), "int32"))
        # Hashed, or the second draw of one seed would be the first draw of the next.
        self._keys = _CounterSeedGenerator(keras.random.randint((2,), 0, 2**30, seed=seed))

    def fork(self, count: int) -> BatchRandomGenerator:
        """Return an independent generator for a batch of `count` images."""
        return BatchRandomGenerator(self._keys, count)

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] | None = None) -> Tensor:
        """Sample floats uniformly from [low, high)."""
        shape = (self.count, 1, 1, 1) if shape is None else shape
        if low == high:
            return ops.full(shape, low, "float32")
        return keras.random.uniform(shape, low, high, "float32", self._keys)

    def log_uniform(self, low: float, high: float) -> Tensor:
        """Sample log-uniformly from [low, high), or uniformly if `low` is zero."""
        if low in (0, high):
            return self.uniform(low, high)
        return ops.exp(self.uniform(math.log(low), math.log(high)))

    def integers(self, stop: int, shape: tuple[int, ...] | None = None) -> Tensor:
        """Sample integers uniformly from [0, stop)."""
        shape = (self.count, 1, 1, 1) if shape is None else shape
        return keras.random.randint(shape, 0, stop, seed=self._keys)

    def bernoulli(self, probability: float) -> Tensor:
        """Sample booleans that are true with `probability`."""
        return self.uniform() < probability

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        """Sample standard normals by Box-Muller, which is twice as fast on a CPU as TensorFlow's sampler."""
        size = math.prod(shape)
        half = ((size + 1) // 2,)
        radius, angle = (
            ops.sqrt(-2 * ops.log(1 - self.uniform(shape=half))),
            self.uniform(-math.pi, math.pi, half),
        )
        return ops.reshape(
            ops.concatenate([radius * ops.cos(angle), radius * ops.sin(angle)])[:size], tuple(shape)
        )
