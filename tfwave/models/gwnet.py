"""GWNet, our own network: a gated wavelet U-Net."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers import DWT, GatedBlock, NoiseEstimator
from tfwave.layers.base import create_normal_initializer, serializable
from tfwave.layers.noise_estimator import EMBEDDING_SIZE, remove_local_mean
from tfwave.models.network import Network
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE, sample_noise_blocks


@serializable
class GWNet(Network):
    """A U-Net of gated blocks that starts at half resolution and feeds each level the image's Haar bands.

    The bands lose their local mean in float32, and the only bias is proportional to the estimated sigma. So
    gwnet(a * y + b) = a * gwnet(y) + b for any a > 0 and any b per channel.

    Args:
        widths: The channels at each level, from half resolution down.
        depths: The gated blocks at each level, in the encoder and again in the decoder.
        channels: 3 for color, 1 for gray, or 4 for a Bayer mosaic packed as R, G, G, B at half size.
        conditioned: Whether a `NoiseEstimator` measures the whole image and conditions every block.
        frames: An odd number of consecutive gray frames, as input channels. The center one is denoised.

    Raises:
        ValueError: If `widths` and `depths` differ in length, or `frames` does not suit `channels`.
    """

    tile_size = 1024
    prefers_parallel_tiles = True

    def __init__(
        self,
        widths: Sequence[int] = (48, 64, 96),
        depths: Sequence[int] = (1, 2, 4),
        channels: int = 3,
        conditioned: bool = False,
        frames: int = 1,
        **kwargs: Any,
    ) -> None:
        if not widths or len(widths) != len(depths):
            raise ValueError(
                f"`widths` and `depths` need one entry for each level; got {widths} and {depths}"
            )
        if frames < 1 or frames % 2 == 0 or (frames > 1 and channels != 1):
            raise ValueError(f"`frames` must be 1, or odd with channels=1; got {frames=} and {channels=}")
        multiple = 2 ** len(widths)
        radius = sum(4 * depth * 2**level for level, depth in enumerate(depths[:-1])) + depths[-1] * multiple
        # The outermost pixels of the receptive field move the result by under half an 8-bit level.
        super().__init__(channels, multiple, max(radius - 1, 4 * multiple) // multiple * multiple, **kwargs)
        self.widths, self.depths = tuple(widths), tuple(depths)
        self.conditioned, self.frames = conditioned, frames
        levels = list(enumerate(widths))
        self.haar = DWT(name="haar", dtype="float32")
        self.bands = [self._create_conv(width, 3, f"bands{level}") for level, width in levels]
        # Each is a Haar transform and a 1x1 convolution, folded into one.
        self.downs = [self._create_conv(width, 2, f"down{level}", strides=2) for level, width in levels[1:]]
        self.encoders = [self._create_blocks("encoder", level) for level, _ in levels]
        self.ups = [self._create_conv(4 * width, 1, f"up{level}", gain=0.5) for level, width in levels[:-1]]
        self.decoders = [self._create_blocks("decoder", level) for level, _ in levels[:-1]]
        self.tail = self._create_conv(4 * channels, 3, "tail", gain=0.1)
        if conditioned:
            self.estimator = NoiseEstimator(name="estimator", dtype=self.dtype_policy)
            self.biases = [
                keras.layers.Dense(
                    width,
                    kernel_initializer="zeros",
                    bias_initializer=keras.initializers.RandomNormal(0, 0.4),
                    name=f"bias{level}",
                    dtype="float32",
                )
                for level, width in levels
            ]
            # Lets the network return a noise-free image exactly, which its convolutions can only approximate.
            self.output_gain = keras.layers.Dense(
                1, "sigmoid", kernel_initializer="zeros", name="output_gain", dtype="float32"
            )
        self.build()

    def _create_conv(
        self, filters: int, size: int, name: str, gain: float = 1, **kwargs: Any
    ) -> keras.layers.Layer:
        initializer = create_normal_initializer(gain)
        return self.conv(filters, size, name, use_bias=False, kernel_initializer=initializer, **kwargs)

    def _create_blocks(self, prefix: str, level: int) -> list[GatedBlock]:
        embedding_size = EMBEDDING_SIZE if self.conditioned else 0
        return [
            GatedBlock(embedding_size, name=f"{prefix}{level}_{index}", dtype=self.dtype_policy)
            for index in range(self.depths[level])
        ]

    def build(self, noisy_shape: Shape | None = None) -> None:
        if not self.built:
            channels, size, profile = self.input_channels, NOISE_BLOCK_SIZE, None
            if self.conditioned:
                profile = self.estimator(keras.KerasTensor((None, None, size, size, channels)))
            self.predict_noise(keras.KerasTensor((None, None, None, channels)), profile)

    def compute_profile(self, blocks: Tensor, noise_scale: Tensor | None = None) -> Tensor:
        channels = blocks.shape[-1]
        if self.input_channels == 1 and channels > 1:
            planes = ops.split(blocks, channels, -1)
            return ops.concatenate([self.estimator(plane, noise_scale=noise_scale) for plane in planes], -1)
        if channels == 1 and self.channels == 3:
            blocks = ops.concatenate([blocks] * 3, -1)
        return self.estimator(blocks, noise_scale=noise_scale)

    def restore(self, noisy: Tensor, context: Tensor | None = None, training: bool | None = None) -> Tensor:
        return self.get_center_frame(noisy) - self.predict_noise(noisy, context if self.conditioned else None)

    def restore_gray(self, noisy: Tensor, context: Tensor | None, training: bool | None) -> Tensor:
        """A color GWNet learns gray as three equal channels."""
        noise = self.predict_noise(ops.concatenate([noisy] * 3, -1), context if self.conditioned else None)
        return noisy - ops.mean(noise, -1, keepdims=True)

    def get_center_frame(self, noisy: Tensor) -> Tensor:
        """Return the channels of the input `noisy` that the network denoises."""
        return noisy if self.frames == 1 else noisy[..., self.frames // 2 : self.frames // 2 + 1]

    def predict_noise(self, noisy: Tensor, profile: Tensor | None = None) -> Tensor:
        """Predict the noise of the center frame.

        Args:
            noisy: Float32 N x H x W x (channels * frames), with sizes that are multiples of `size_multiple`.
            profile: For a conditioned network, `estimator`'s output for the images that `noisy` is part of.
                By default it is estimated from `noisy`.

        Returns:
            Float32 N x H x W x channels.
        """
        if self.conditioned and profile is None:
            profile = self.estimator(sample_noise_blocks(ops, noisy))
        embedding = None if profile is None else profile[:, 1:]
        channels = self.input_channels
        # Selects the next level's image from the bands. A slice or a pooling would cost a change of layout.
        downsampling_kernel = np.eye(4 * channels, channels, dtype="float32")[None, None] / 2
        image = noisy
        skips: list[Tensor] = []
        for level, blocks in enumerate(self.encoders):
            bands = self.haar(image)
            image = ops.conv(bands, downsampling_kernel)
            x = self.bands[level](remove_local_mean(bands))
            if profile is not None:
                bias = profile[:, :1] * self.biases[level](embedding)
                x = x + ops.cast(bias, self.compute_dtype)[:, None, None]
            if skips:
                x = x + self.downs[level - 1](skips[-1])
            for block in blocks:
                x = block(x, embedding=embedding)
            skips.append(x)
        for level in reversed(range(len(self.decoders))):
            x = skips[level] + ops.depth_to_space(self.ups[level](x), 2)
            for block in self.decoders[level]:
                x = block(x, embedding=embedding)
        noise = ops.cast(ops.depth_to_space(self.tail(x), 2), "float32")
        return noise if profile is None else noise * (2 * self.output_gain(embedding))[:, None, None]

    def compute_output_shape(self, noisy_shape: Shape) -> Shape:
        return (*noisy_shape[:-1], noisy_shape[-1] // self.frames)

    def compute_output_spec(self, noisy: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(noisy.shape), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("widths", "depths", "channels", "conditioned", "frames")
        return super().get_config() | {name: getattr(self, name) for name in names}
