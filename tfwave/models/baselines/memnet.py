"""MemNet: Tai et al., "A persistent memory network for image restoration" (2017)."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline


@serializable
class MemNet(Baseline):
    """Blocks that repeat one residual unit, and gate its outputs together with those of all earlier blocks.

    The recursions share their convolutions. Each has its own normalization, because their statistics differ.

    Args:
        channels: 1 for gray, or 3 for color.
        blocks: The number of memory blocks.
        recursions: The number of times that each block applies its unit.
        width: The channel count of the hidden layers.
    """

    def __init__(
        self, channels: int = 1, blocks: int = 6, recursions: int = 6, width: int = 64, **kwargs: Any
    ) -> None:
        super().__init__(channels, size_multiple=1, halo=2 * blocks * recursions + 2, **kwargs)
        require_positive(blocks=blocks, recursions=recursions, width=width)
        self.blocks, self.recursions, self.width = blocks, recursions, width
        self.head = self.conv(width, 3, "head")
        self.units = [[self.conv(width, 3, f"unit{b}_{i}") for i in range(2)] for b in range(blocks)]
        self.norms = [
            [self.create_norm(f"unit{b}_norm{i}") for i in range(2 * recursions)] for b in range(blocks)
        ]
        self.gates = [
            [self.create_norm(f"gate{b}_norm"), self.conv(width, 1, f"gate{b}")] for b in range(blocks)
        ]
        self.tail = [self.create_norm("tail_norm"), self.create_output_conv(channels)]
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        def activate(x: Tensor, norm: keras.layers.Layer, conv: keras.layers.Layer) -> Tensor:
            return conv(ops.relu(norm(x, training=training)))

        long_term = [self.head(noisy)]
        for (first, second), norms, gate in zip(self.units, self.norms, self.gates, strict=True):
            x, short_term = long_term[-1], []
            for i in range(self.recursions):
                x = x - activate(activate(x, norms[2 * i], first), norms[2 * i + 1], second)
                short_term.append(x)
            long_term.append(activate(ops.concatenate(short_term + long_term, -1), *gate))
        return noisy - ops.cast(activate(long_term[-1], *self.tail), "float32")
