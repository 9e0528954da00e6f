"""RED30: Mao et al., "Image restoration using very deep convolutional encoder-decoder networks" (2016)."""

from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline


@serializable
class RED30(Baseline):
    """A symmetric encoder and decoder, with a skip connection at every second layer.

    At stride 1 a transposed convolution equals an ordinary one with a flipped kernel, so it is built as one.

    Args:
        channels: 1 for gray, or 3 for color.
        depth: The number of convolutions in the encoder, and again in the decoder.
        width: The channel count of the hidden layers.
    """

    def __init__(self, channels: int = 1, depth: int = 15, width: int = 64, **kwargs: Any) -> None:
        super().__init__(channels, size_multiple=1, halo=2 * depth, **kwargs)
        require_positive(depth=depth, width=width)
        self.depth, self.width = depth, width
        self.encoders = [self.create_block(width, f"encoder{i}")[0] for i in range(depth)]
        self.decoders = [self.conv(width, 3, f"decoder{i}") for i in range(depth - 1)]
        self.tail = self.create_output_conv(channels)
        self.build()

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        x, features = noisy, []
        for encoder in self.encoders:
            x = encoder(x)
            features.append(x)
        for level in reversed(range(self.depth - 1)):
            x = self.decoders[level](x)
            x = ops.relu(features[level] - x if level % 2 else x)
        return noisy - ops.cast(self.tail(x), "float32")
