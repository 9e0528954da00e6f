"""MWRDCNN: Wang et al., "Multi-wavelet residual dense convolutional neural network for image denoising"."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers import DWT, IDWT, ResidualDenseBlock
from tfwave.layers.base import serializable
from tfwave.models.network import Network


@serializable
class MWRDCNN(Network):
    """A U-Net of residual dense blocks that changes scale with the Haar transform.

    Args:
        channels: 1 for gray, as in the paper, or 3 for color.
        widths: The channels at each level, from half resolution down.
        convolutions: The dense convolutions in each block. The paper can be read as 3 or as 2.
        batch_norm: Whether batch normalization precedes each ReLU except the first.
        scaling: The Haar filters' scaling, as in `DWT`.
    """

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = (160, 256, 256),
        convolutions: int = 3,
        batch_norm: bool = True,
        scaling: str = "unnormalised",
        **kwargs: Any,
    ) -> None:
        if not widths:
            raise ValueError("`widths` requires one entry for each level; got none")
        super().__init__(channels, size_multiple=2 ** len(widths), halo=12 * 2 ** len(widths), **kwargs)
        self.widths, self.convolutions = tuple(widths), convolutions
        self.batch_norm, self.scaling = batch_norm, scaling
        self.dwt = DWT("haar", scaling, name="dwt", dtype=self.dtype_policy)
        self.idwt = IDWT("haar", scaling, name="idwt", dtype=self.dtype_policy)
        levels = list(enumerate(widths))
        self.downs = [self._create_conv_block(width, f"down{i}", batch_norm and i > 0) for i, width in levels]
        self.encoders = [self._create_dense_block(width, f"encoder{i}") for i, width in levels]
        self.ups = [self._create_conv_block(4 * width, f"up{i}", batch_norm) for i, width in levels[:-1]]
        self.decoders = [self._create_dense_block(width, f"decoder{i}") for i, width in levels[:-1]]
        self.tail = self.conv(4 * channels, 3, "tail", kernel_initializer=keras.initializers.Orthogonal(0.1))
        self.build()

    def _create_conv_block(self, filters: int, name: str, batch_norm: bool) -> list[keras.layers.Layer]:
        layers = [self.conv(filters, 3, name, kernel_initializer="orthogonal")]
        if batch_norm:
            layers.append(
                keras.layers.BatchNormalization(momentum=0.9, name=f"{name}_norm", dtype=self.dtype_policy)
            )
        return layers

    def _create_dense_block(self, width: int, name: str) -> ResidualDenseBlock:
        return ResidualDenseBlock(
            width,
            convolutions=self.convolutions,
            fusion_size=3,
            batch_norm=self.batch_norm,
            kernel_initializer="orthogonal",
            name=name,
            dtype=self.dtype_policy,
        )

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        def apply_conv_block(x: Tensor, layers: list[keras.layers.Layer]) -> Tensor:
            for layer in layers:
                x = layer(x, training=training)
            return ops.relu(x)

        x, skips = noisy, []
        for down, encoder in zip(self.downs, self.encoders, strict=True):
            x = encoder(apply_conv_block(self.dwt(x), down), training=training)
            skips.append(x)
        for level in reversed(range(len(self.decoders))):
            # The paper's horizontal and vertical filters have the opposite sign, which matters after a ReLU.
            signs = np.repeat(np.array([1, -1, -1, 1], "float32"), self.widths[level])
            x = self.idwt(apply_conv_block(x, self.ups[level]) * ops.cast(signs, self.compute_dtype))
            x = self.decoders[level](x + skips[level], training=training)
        return noisy + ops.cast(self.idwt(self.tail(x)), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("channels", "widths", "convolutions", "batch_norm", "scaling")
        return super().get_config() | {name: getattr(self, name) for name in names}
