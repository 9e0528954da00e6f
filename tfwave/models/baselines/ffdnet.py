"""FFDNet: Zhang et al., "Toward a fast and flexible solution for CNN-based image denoising" (2018)."""

import math
from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline, apply_layers


@serializable
class FFDNet(Baseline):
    """A plain stack at half resolution that receives a noise level map, and predicts the image.

    Args:
        channels: 3 for color, or 1 for gray.
        depth: The number of convolutions. Defaults to 12 for color and 15 for gray.
        width: The channel count of the hidden layers. Defaults to 96 for color and 64 for gray.
        sigma: The noise level on the 0-255 scale. By default it is estimated from each pixel's
            neighborhood, so the network is blind and its tiles match the full image.
        batch_norm: False gives the published weights' form, with the normalization folded in.
    """

    WINDOW = 15

    def __init__(
        self,
        channels: int = 3,
        depth: int | None = None,
        width: int | None = None,
        sigma: float | None = None,
        batch_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        depth = (15 if channels == 1 else 12) if depth is None else depth
        width = (64 if channels == 1 else 96) if width is None else width
        require_positive(depth=depth, width=width)
        radius = depth + (self.WINDOW // 2 if sigma is None else 0)
        super().__init__(channels, size_multiple=2, halo=2 * radius, **kwargs)
        self.depth, self.width, self.sigma, self.batch_norm = depth, width, sigma, batch_norm
        blocks = [self.create_block(width, f"conv{i}", batch_norm and i > 0) for i in range(depth - 1)]
        self.stack = [*(layer for block in blocks for layer in block), self.create_output_conv(4 * channels)]
        self.build()

    def estimate_noise_map(self, cells: Tensor) -> Tensor:
        """Return sigma on the 0..1 scale for each position of `cells`, an image after `space_to_depth`."""
        if self.sigma is not None:
            return ops.zeros_like(cells[..., :1]) + self.sigma / 255
        top_left, top_right, bottom_left, bottom_right = ops.split(cells, 4, -1)
        # The diagonal Haar band has little image content, and the full variance of white noise.
        magnitude = (
            ops.mean(ops.abs(top_left - top_right - bottom_left + bottom_right), -1, keepdims=True) / 2
        )
        for window in ((self.WINDOW, 1), (1, self.WINDOW)):
            magnitude = ops.average_pool(magnitude, window, 1, "same")
        return magnitude * math.sqrt(math.pi / 2)

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        cells = ops.space_to_depth(noisy, 2)
        x = apply_layers(self.stack, ops.concatenate([cells, self.estimate_noise_map(cells)], -1), training)
        return ops.cast(ops.depth_to_space(x, 2), "float32")
