"""MWCNN: Liu et al., "Multi-level wavelet-CNN for image restoration" (2018)."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers import DWT, IDWT
from tfwave.layers.base import require_positive, serializable
from tfwave.models.baselines.base import Baseline, Layers, apply_layers


@serializable
class MWCNN(Baseline):
    """A U-Net that resamples with the Haar transform, with four convolutions per level in each direction.

    Args:
        channels: 1 for gray, or 3 for color.
        widths: The channel count at each level, from half resolution down.
        batch_norm: Whether the hidden layers use batch normalization.
    """

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = (160, 256, 256),
        batch_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        multiple = 2 ** len(widths)
        super().__init__(channels, size_multiple=multiple, halo=16 * multiple - 16, **kwargs)
        require_positive(levels=len(widths))
        self.widths, self.batch_norm = tuple(widths), batch_norm
        self.dwt = DWT(name="dwt", dtype=self.dtype_policy)
        self.idwt = IDWT(name="idwt", dtype=self.dtype_policy)
        self.encoders = [
            self._create_blocks(f"encoder{level}", [width] * 4) for level, width in enumerate(widths)
        ]
        self.decoders = [
            [*self._create_blocks("decoder0", [widths[0]] * 3), self.create_output_conv(4 * channels)]
        ] + [
            self._create_blocks(f"decoder{level}", [widths[level]] * 3 + [4 * widths[level - 1]])
            for level in range(1, len(widths))
        ]
        self.build()

    def _create_blocks(self, name: str, widths: list[int]) -> Layers:
        names = [f"{name}_{i}" for i in range(len(widths))]
        return [
            layer
            for width, name in zip(widths, names, strict=True)
            for layer in self.create_block(width, name, self.batch_norm and name != "encoder0_0")
        ]

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        x, skips = noisy, []
        for encoder in self.encoders:
            x = apply_layers(encoder, self.dwt(x), training)
            skips.append(x)
        for level in reversed(range(len(self.decoders))):
            x = self.idwt(apply_layers(self.decoders[level], x, training))
            x = x + skips[level - 1] if level else x
        return noisy + ops.cast(x, "float32")
