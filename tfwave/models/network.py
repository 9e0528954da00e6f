"""The base of every network."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import require_positive
from tfwave.tiling import NetworkSpec, TilingSpec, compute_mirror_indices


def mirror_pad(image: Tensor, height: Any, width: Any) -> Tensor:
    """Return `image` mirrored outward to `height` x `width`. Unlike `ops.pad`, the padding is unlimited."""
    for axis, padded in ((1, height), (2, width)):
        size = ops.shape(image)[axis]
        if not (isinstance(size, int) and isinstance(padded, int) and size == padded):
            image = ops.take(image, compute_mirror_indices(ops, ops.arange(padded), size), axis)
    return image


def pad_to_multiple(image: Tensor, step: int) -> Tensor:
    """Return `image` mirrored outward to a height and width that are multiples of `step`."""
    return mirror_pad(image, *((size + step - 1) // step * step for size in ops.shape(image)[1:3]))


class Network(keras.Model):
    """A denoising network that takes gray or color images of any size, and returns float32.

    A subclass makes its layers with `dtype=self.dtype_policy`, ends its constructor with `self.build()`,
    and implements `restore`. Its constructor's arguments are plain values, and are its configuration.

    Args:
        channels: The input channel count of the layers: 1 or 3. A gray network denoises color plane by
            plane, and a color network denoises gray through `restore_gray`.
        size_multiple: The height and width are padded to a multiple of this.
        halo: The overlap, in pixels, that a tile needs on each side to match the full image.
    """

    # Whether the network has a noise estimator: see `compute_profile`.
    conditioned = False
    # The number of consecutive frames in the input, of which the center one is denoised.
    frames = 1
    # The largest tile that the CPU's memory and caches take well.
    tile_size = 512
    # Whether a batch runs faster one image at a time.
    prefers_single_images = False
    # Whether so much time goes outside the convolutions that each core is best given its own tile.
    prefers_parallel_tiles = False

    def __init__(self, channels: int, size_multiple: int, halo: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The image stays float32 in mixed precision: bfloat16 would round it to 8 bits or fewer.
        self.autocast = False
        require_positive(channels=channels, size_multiple=size_multiple)
        self.channels = channels
        self.size_multiple = size_multiple
        self.halo = halo

    @property
    def is_builtin(self) -> bool:
        """Whether tfwave registered this exact class, so that it can be cloned and converted."""
        return bool(keras.saving.get_registered_name(type(self)).startswith("tfwave>"))

    @property
    def tiling(self) -> TilingSpec:
        """What this network requires of its tiles."""
        preferences = self.prefers_single_images, self.prefers_parallel_tiles
        return TilingSpec(self.halo, self.size_multiple, self.tile_size, *preferences)

    @property
    def spec(self) -> NetworkSpec:
        """What the tiler must know about this network."""
        return NetworkSpec(self.tiling, self.conditioned)

    @property
    def input_channels(self) -> int:
        """The input channel count, which is the network's `NetworkKind`."""
        return self.channels * self.frames

    def compute_profile(self, blocks: Tensor, noise_scale: Tensor | None = None) -> Tensor:
        """Estimate the noise of full images. Only a conditioned network implements this.

        Args:
            blocks: N x B x 32 x 32 x C samples of N images, with any channel count that `call` accepts.
            noise_scale: N factors on sigma.

        Returns:
            The `context` for the images' tiles: N x 65, or 65 for each plane of color in a gray network.
        """
        raise NotImplementedError

    def restore(self, noisy: Tensor, context: Tensor | None = None, training: bool | None = None) -> Tensor:
        """The layers alone, on float32 images of the network's own channels and size multiple."""
        raise NotImplementedError

    def restore_gray(self, noisy: Tensor, context: Tensor | None, training: bool | None) -> Tensor:
        """Gray through color layers. They take what all channels share for signal, so each channel gets
        noise of its own: the image goes in green, and copies shifted by 3 pixels in red and blue."""
        red = ops.concatenate([noisy[:, :3], noisy[:, :-3]], 1)
        blue = ops.concatenate([noisy[:, :, :3], noisy[:, :, :-3]], 2)
        return self.restore(ops.concatenate([red, noisy, blue], -1), context, training)[..., 1:2]

    def conv(self, filters: int, size: int, name: str, **kwargs: Any) -> keras.layers.Conv2D:
        """Return a convolution in this network's precision that keeps the size."""
        return keras.layers.Conv2D(
            filters, size, padding="same", name=name, dtype=self.dtype_policy, **kwargs
        )

    def build(self, noisy_shape: Shape | None = None) -> None:
        if not self.built:
            self.restore(keras.KerasTensor((None, None, None, self.channels)))

    def call(self, noisy: Tensor, context: Tensor | None = None, training: bool | None = None) -> Tensor:
        """Denoise a batch. For tiles, `context` describes their full images: see `Engine.run`."""
        noisy = ops.cast(noisy, "float32")
        _, height, width, _ = ops.shape(noisy)
        padded = pad_to_multiple(noisy, self.size_multiple)
        return self.call_aligned(padded, context, training)[:, :height, :width]

    def call_aligned(
        self, noisy: Tensor, context: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Return `call` for sizes that are multiples of `size_multiple` already."""
        channels = noisy.shape[-1]
        if channels == self.input_channels:
            return self.restore(noisy, context, training)
        if channels == 1 and self.channels == 3:
            if context is not None and not self.conditioned:
                context = ops.tile(context, (1, self.channels))
            return self.restore_gray(noisy, context, training)
        if self.input_channels == 1 and channels is not None:
            contexts = [None] * channels if context is None else ops.split(context, channels, -1)
            planes = zip(ops.split(noisy, channels, -1), contexts, strict=True)
            return ops.concatenate([self.restore(plane, m, training) for plane, m in planes], -1)
        expected = "1 or 3" if self.input_channels in (1, 3) else self.input_channels
        raise ValueError(f"this {type(self).__name__} takes {expected} channels; got {channels}")

    def compute_output_shape(self, noisy_shape: Shape) -> Shape:
        return noisy_shape

    def compute_output_spec(self, noisy: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(noisy.shape, "float32")
