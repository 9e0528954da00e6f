"""MWDCNN: Tian et al., "Multi-stage image denoising with the wavelet transform" (2023)."""

from typing import Any, Literal

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.layers import DWT, IDWT, DynamicConv2D, ResidualDenseBlock
from tfwave.layers.base import serializable
from tfwave.models.network import Network


def create_pytorch_initializer() -> keras.Initializer:
    """Return the default kernel initializer of PyTorch's convolutions."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


@serializable
class MWDCNN(Network):
    """A dynamic convolution, two dense blocks in the wavelet domain, and two in the pixel domain.

    The defaults are the paper's network. The other arguments give its ablations.

    Args:
        channels: 1 for gray, or 3 for color.
        width: The channel count of every hidden layer, and the growth of the dense blocks.
        second_layer: "dynamic", "plain" for one 5x5 and two 1x1 convolutions instead, or "none".
        refine: Whether to include the third convolution.
        wavelet_blocks: The number of wavelet enhancement blocks.
        wavelet: Their wavelet, or "none" to apply the dense blocks directly to the features.
        residual_blocks: The number of dense blocks that follow them.
        residual_relu: Whether a ReLU follows each of those.
        skips: Whether their input and outputs are summed.
        merge: Whether a convolution follows that sum.
        relu: False removes every ReLU outside the generator of the dynamic kernel weights.

    Raises:
        ValueError: If `second_layer` or `wavelet` is invalid.
    """

    # The dynamic kernels can be summed before the convolution only for a batch of one.
    prefers_single_images = True

    def __init__(
        self,
        channels: int = 3,
        width: int = 64,
        second_layer: Literal["dynamic", "plain", "none"] = "dynamic",
        refine: bool = True,
        wavelet_blocks: int = 2,
        wavelet: str = "db3",
        residual_blocks: int = 2,
        residual_relu: bool = True,
        skips: bool = True,
        merge: bool = True,
        relu: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, size_multiple=2, halo=40, **kwargs)
        if second_layer not in ("dynamic", "plain", "none"):
            raise ValueError(f"`second_layer` must be 'dynamic', 'plain' or 'none'; got {second_layer!r}")
        self.width, self.second_layer, self.refine = width, second_layer, refine
        self.wavelet_blocks, self.wavelet, self.residual_blocks = wavelet_blocks, wavelet, residual_blocks
        self.residual_relu, self.skips, self.merge, self.relu = residual_relu, skips, merge, relu
        self.activation = "relu" if relu else None
        policy = self.dtype_policy

        self.head = self.conv(width, 5, "head", kernel_initializer=create_pytorch_initializer())
        if second_layer == "dynamic":
            self.dynamic = DynamicConv2D(width, 5, activation=self.activation, name="dynamic", dtype=policy)
        plain = (5, 1, 1) if second_layer == "plain" else ()
        self.early = [self._create_hidden_conv(size, f"plain{i}") for i, size in enumerate(plain)]
        self.early += [self._create_hidden_conv(5, "refine")] if refine else []
        if wavelet != "none":
            self.dwt = DWT(wavelet, name="dwt", dtype=policy)
            self.idwt = IDWT(wavelet, name="idwt", dtype=policy)
        self.enhancers = [self._create_dense_block(f"web{i}") for i in range(wavelet_blocks)]
        self.residuals = [self._create_dense_block(f"rdb{i}") for i in range(residual_blocks)]
        self.late = [self._create_hidden_conv(5, "merge")] if merge else []
        self.tail = self.conv(channels, 5, "tail", kernel_initializer=create_pytorch_initializer())
        self.build()

    def _create_hidden_conv(self, size: int, name: str) -> keras.layers.Layer:
        return self.conv(
            self.width,
            size,
            name,
            activation=self.activation,
            kernel_initializer=create_pytorch_initializer(),
        )

    def _create_dense_block(self, name: str) -> ResidualDenseBlock:
        return ResidualDenseBlock(
            self.width,
            kernel_size=5,
            activation=self.activation,
            kernel_initializer=create_pytorch_initializer(),
            name=name,
            dtype=self.dtype_policy,
        )

    def restore(self, noisy: Tensor, mean: Tensor | None = None, training: bool | None = None) -> Tensor:
        x = self.head(noisy)
        if self.second_layer == "dynamic":
            x = self.dynamic(x, mean=None if mean is None else self._compute_head_mean(mean))
        for conv in self.early:
            x = conv(x)
        for block in self.enhancers:
            x = block(x) if self.wavelet == "none" else self.idwt(block(self.dwt(x)))
        total = x
        for block in self.residuals:
            x = ops.relu(block(x)) if self.relu and self.residual_relu else block(x)
            total = total + x if self.skips else x
        for conv in self.late:
            total = conv(total)
        return noisy - ops.cast(self.tail(total), "float32")

    def _compute_head_mean(self, mean: Tensor) -> Tensor:
        """Return the mean of the linear head's output from the image's `mean`, ignoring the zero padding."""
        kernel, bias = ops.cast(self.head.kernel, "float32"), ops.cast(self.head.bias, "float32")
        return ops.matmul(ops.cast(mean, "float32"), ops.sum(kernel, (0, 1))) + bias

    def get_config(self) -> dict[str, Any]:
        names = (
            *("channels", "width", "second_layer", "refine", "wavelet_blocks", "wavelet"),
            *("residual_blocks", "residual_relu", "skips", "merge", "relu"),
        )
        return super().get_config() | {name: getattr(self, name) for name in names}
