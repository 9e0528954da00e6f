"""RDN: Zhang et al., "Residual dense network for image restoration" (2020)."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers import ResidualDenseBlock
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline, apply_layers


@serializable
class RDN(Baseline):
    """Residual dense blocks with global fusion. The default is the "G32C6D10" of the MWRDCNN paper.

    Args:
        channels: 1 for gray, or 3 for color.
        blocks: The number of dense blocks.
        convolutions: The number of convolutions in each.
        growth: The number of channels that each convolution adds.
        width: The channel count of the hidden layers.
    """

    def __init__(
        self,
        channels: int = 1,
        blocks: int = 10,
        convolutions: int = 6,
        growth: int = 32,
        width: int = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, size_multiple=1, halo=blocks * convolutions + 4, **kwargs)
        require_positive(blocks=blocks, width=width)
        self.blocks, self.convolutions, self.growth, self.width = blocks, convolutions, growth, width
        self.head = self.conv(width, 3, "head")
        self.shallow = self.conv(width, 3, "shallow")
        self.dense = [
            ResidualDenseBlock(growth, convolutions=convolutions, name=f"block{i}", dtype=self.dtype_policy)
            for i in range(blocks)
        ]
        self.fusion = [self.conv(width, 1, "fuse"), self.conv(width, 3, "refine")]
        self.tail = self.create_output_conv(channels)
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        first = self.head(noisy)
        x, outputs = self.shallow(first), []
        for block in self.dense:
            x = block(x)
            outputs.append(x)
        fused = apply_layers(self.fusion, ops.concatenate(outputs, -1), training)
        return noisy - ops.cast(self.tail(first - fused), "float32")
