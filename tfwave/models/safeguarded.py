"""A network and its safeguards as one Keras model."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfwave.array_types import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Shape, Tensor
from tfwave.layers.base import serializable
from tfwave.models.network import Network, mirror_pad
from tfwave.models.wrapped import as_network
from tfwave.safeguards import (
    ImageStatistics,
    compute_correction,
    compute_finite_range,
    get_denoised_channels,
    measure_images,
)
from tfwave.safeguards.mosaics import pack_bayer, unpack_bayer
from tfwave.safeguards.pipeline import NetworkFunction
from tfwave.tiling import get_padded_size

# Denoises a tile, given its images' statistics and the row and column at which it starts.
TileWork = Callable[[Tensor, Any, tuple[Any, Any]], Tensor]


def _run_as_one_tile(work: TileWork, image: Tensor, statistics: ImageStatistics) -> Tensor:
    return work(image, statistics, (0, 0))


def safeguard(
    image: Tensor,
    run_network: NetworkFunction,
    size_multiple: int,
    white_level: Tensor = 1.0,
    tiler: Callable[[TileWork, Tensor, ImageStatistics], Tensor] = _run_as_one_tile,
    *,
    estimate_profile: NetworkFunction | None = None,
    noise_scale: Tensor = 1.0,
    strength: Tensor = 1.0,
    chroma_strength: Tensor | None = None,
) -> tuple[Tensor, ImageStatistics]:
    """Measure, pad, denoise and crop a batch, in a graph.

    Args:
        image: float32 N x H x W x C, where C is a `NetworkKind`.
        run_network: The network's `call_aligned`.
        size_multiple: The network's.
        white_level: The pixel value that the network sees as 1.
        tiler: Applies its first argument to tiles of the padded images, and joins the results.
        estimate_profile: The network's `compute_profile`, if it is conditioned.
        noise_scale, strength, chroma_strength: As for `tfwave.denoise`, or scalar tensors.

    Returns:
        The denoised images, with one channel for a stack, and their statistics.
    """
    conditioned = estimate_profile is not None

    def denoise_tile(tile: Tensor, statistics: ImageStatistics, corner: tuple[Any, Any]) -> Tensor:
        planar = ops.transpose(tile, TO_CHANNELS_FIRST)
        change = compute_correction(
            ops, planar, statistics, run_network, corner, conditioned, strength, chroma_strength
        )
        return get_denoised_channels(tile, 3, ops) + ops.transpose(change, TO_CHANNELS_LAST)

    _, height, width, _ = ops.shape(image)
    fixed = ops.stop_gradient(image)
    statistics = measure_images(
        ops, fixed, compute_finite_range(ops, fixed), white_level, estimate_profile, noise_scale
    )
    padded = mirror_pad(image, *(get_padded_size(ops, size, size_multiple) for size in (height, width)))
    return tiler(denoise_tile, padded, statistics)[:, :height, :width], statistics


def denoise_mosaic(
    mosaic: Tensor, red_offset: tuple[Any, Any], denoise: Callable[[Tensor], Tensor]
) -> Tensor:
    """Denoise Bayer mosaics, in a graph.

    Args:
        mosaic: float32 N x H x W x 1.
        red_offset: A value of `BAYER_PATTERNS`, or two int32 scalars.
        denoise: Applies `safeguard` with the Bayer network to 4 channels.

    Returns:
        The denoised mosaics.
    """
    return unpack_bayer(ops, denoise(pack_bayer(ops, mosaic, red_offset)), red_offset, ops.shape(mosaic)[1:3])


@serializable
class Safeguarded(keras.Model):
    """A network with the safeguards of `tfwave.denoise` around it, for gray or RGB of any size and range.

    Args:
        network: The bare network, which stays trainable.
        gray_network: Another network for gray images, if `network` is not to denoise those too.
    """

    def __init__(self, network: keras.Model, gray_network: keras.Model | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False
        self.network: Network = as_network(network)
        self.gray_network = None if gray_network is None else as_network(gray_network)
        self.build()

    def build(self, image_shape: Shape | None = None) -> None:
        """The network's weights exist already, and the safeguards have none."""

    def call(self, image: Tensor, training: bool | None = None) -> Tensor:
        image = ops.cast(image, "float32")
        network = (
            self.gray_network if image.shape[-1] == 1 and self.gray_network is not None else self.network
        )
        run_network = functools.partial(network.call_aligned, training=training)
        estimate_profile = network.compute_profile if network.conditioned else None
        return safeguard(image, run_network, network.size_multiple, estimate_profile=estimate_profile)[0]

    def compute_output_shape(self, image_shape: Shape) -> Shape:
        return self.network.compute_output_shape(image_shape)

    def compute_output_spec(self, image: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(image.shape), "float32")

    def get_config(self) -> dict[str, Any]:
        networks = {"network": self.network, "gray_network": self.gray_network}
        return super().get_config() | keras.saving.serialize_keras_object(networks)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Safeguarded:
        names = ("network", "gray_network")
        return cls(
            **config | {name: keras.saving.deserialize_keras_object(config.get(name)) for name in names}
        )
