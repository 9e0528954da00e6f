"""A random generator that takes its per-image draws from one table."""

from keras import ops

from tfwave.array_types import Tensor
from tfwave.noise.base import Pair, register
from tfwave.noise.composite import Chain
from tfwave.noise.random import BatchRandomGenerator

TABLE_SIZE = 64


class BufferedRandomGenerator(BatchRandomGenerator):
    """Draws 64 per-image values at once. A graph with hundreds of separate draws takes minutes to compile."""

    def __init__(self, parent: BatchRandomGenerator, count: int) -> None:
        self.count, self._source = count, parent.fork(count)
        self._rows: list[Tensor] = []

    def fork(self, count: int) -> BatchRandomGenerator:
        return BufferedRandomGenerator(self._source, count)

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] | None = None) -> Tensor:
        if shape is not None or low == high:
            return self._source.uniform(low, high, shape)
        if not self._rows:
            self._rows = list(ops.unstack(self._source.uniform(shape=(TABLE_SIZE, self.count, 1, 1, 1))))
        return low + (high - low) * self._rows.pop()

    def integers(self, stop: int, shape: tuple[int, ...] | None = None) -> Tensor:
        if shape not in (None, ()):
            return self._source.integers(stop, shape)
        values = ops.minimum(ops.cast(self.uniform(0, stop), "int32"), stop - 1)
        return values if shape is None else values[0, 0, 0, 0]


@register
class BufferedChain(Chain):
    """A `Chain` whose parts draw from a `BufferedRandomGenerator`."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        return super().degrade(noisy, clean, BufferedRandomGenerator(rng, rng.count))
