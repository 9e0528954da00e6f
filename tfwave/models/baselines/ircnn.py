"""IRCNN: Zhang et al., "Learning deep CNN denoiser prior for image restoration" (2017)."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers.base import serializable
from tfwave.models.baselines.base import Baseline, apply_layers


@serializable
class IRCNN(Baseline):
    """Seven convolutions, dilated by 1, 2, 3, 4, 3, 2 and 1, that predict the noise.

    Args:
        channels: 1 for gray, or 3 for color.
        width: The channel count of the hidden layers.
        batch_norm: Whether the hidden layers use batch normalization.
    """

    def __init__(self, channels: int = 1, width: int = 64, batch_norm: bool = True, **kwargs: Any) -> None:
        super().__init__(channels, size_multiple=1, halo=16, **kwargs)
        self.width, self.batch_norm = width, batch_norm
        rates = enumerate((1, 2, 3, 4, 3, 2))
        blocks = [
            self.create_block(width, f"conv{i}", batch_norm and i > 0, dilation_rate=rate)
            for i, rate in rates
        ]
        self.stack = [*(layer for block in blocks for layer in block), self.create_output_conv(channels)]
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        return noisy - ops.cast(apply_layers(self.stack, noisy, training), "float32")
