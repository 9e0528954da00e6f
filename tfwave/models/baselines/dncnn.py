"""DnCNN: Zhang et al., "Beyond a Gaussian denoiser" (2017)."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline, apply_layers


@serializable
class DnCNN(Baseline):
    """A plain stack of convolutions that predicts the noise.

    Args:
        channels: 1 for gray, or 3 for color.
        depth: The number of convolutions. The published blind and color models have 20.
        width: The channel count of the hidden layers.
        batch_norm: Whether the hidden layers use batch normalization.
    """

    def __init__(
        self, channels: int = 1, depth: int = 17, width: int = 64, batch_norm: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(channels, size_multiple=1, halo=depth, **kwargs)
        require_positive(depth=depth, width=width)
        self.depth, self.width, self.batch_norm = depth, width, batch_norm
        blocks = [self.create_block(width, f"conv{i}", batch_norm and i > 0) for i in range(depth - 1)]
        self.stack = [*(layer for block in blocks for layer in block), self.create_output_conv(channels)]
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        return noisy - ops.cast(apply_layers(self.stack, noisy, training), "float32")
