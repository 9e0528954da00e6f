"""`tfwave.denoise` as a graph: measure each full image once, then denoise it tile by tile."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from keras import ops

from tfwave.array_types import TO_CHANNELS_LAST
from tfwave.export.graph_functions import (
    call_function,
    create_function,
    select_by_channels,
    switch_on_channels,
)
from tfwave.export.graph_network import GraphNetwork, PackedWeights
from tfwave.export.graph_tiling import map_tiles
from tfwave.export.request_validation import assert_condition
from tfwave.models import Network
from tfwave.models.network import pad_to_multiple
from tfwave.models.safeguarded import TileWork, safeguard
from tfwave.safeguards import compute_dither
from tfwave.safeguards.noise_blocks import sample_noise_blocks

_IMAGE_SPEC = tf.TensorSpec([None] * 4)


def create_denoisers(
    networks: Mapping[int, Network], weights: Mapping[Network, PackedWeights]
) -> dict[int, GraphDenoiser]:
    """Return the denoiser for each channel count of `networks`. Compatible networks share one."""
    groups: dict[tuple[bool, int, bool], dict[int, GraphNetwork]] = defaultdict(dict)
    for kind, network in networks.items():
        key = network.conditioned, network.tiling.alignment, network.tiling.prefers_single_images
        groups[key][kind] = GraphNetwork(network, weights[network], kind)
    denoisers: dict[int, GraphDenoiser] = {}
    for key, group in groups.items():
        denoisers |= dict.fromkeys(group, GraphDenoiser(group, *key))
    return denoisers


class GraphDenoiser:
    """Builds the graphs around several networks, among which the input's channel count selects at run time.

    The safeguards have ten times the nodes of a network, so they are traced once, for any channel count.

    Args:
        networks: By the channel count of their input.
        conditioned, alignment, single_images: The values that all of `networks` have.

    Attributes:
        conditioned: The argument.
    """

    def __init__(
        self, networks: Mapping[int, GraphNetwork], conditioned: bool, alignment: int, single_images: bool
    ) -> None:
        self.conditioned = conditioned
        self._networks = networks
        self._alignment = alignment
        self._single_images = single_images
        self._safeguarded = create_function(
            self._apply_safeguards, _IMAGE_SPEC, tf.TensorSpec([]), deferred=True
        )
        self._tiled = create_function(self._run_tiled, _IMAGE_SPEC, tf.TensorSpec([None, None]))

    def estimate_profile(self, blocks: tf.Tensor, noise_scale: tf.Tensor) -> tf.Tensor:
        """Return `Network.compute_profile(blocks, noise_scale)`. The networks must be conditioned."""
        return switch_on_channels(
            blocks,
            self._networks,
            lambda network: call_function(network.estimate_profile, blocks, noise_scale),
        )

    def run_network(self, image: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        """Run the network without safeguards.

        Args:
            image: N x H x W x C, of any size.
            context: As for `Engine.run`. With None, a conditioned network estimates it from `image`.

        Returns:
            The denoised images.
        """
        batch_size, height, width, _ = ops.shape(image)
        padded = pad_to_multiple(image, self._select_value(image, lambda n: n.tiling.size_multiple))
        if context is None:
            context = self.estimate_profile(sample_noise_blocks(ops, padded), tf.ones([batch_size]))
        else:
            context_width = self._select_value(image, lambda network: network.context_width)
            is_valid = tf.reduce_all(tf.shape(context) == [batch_size, context_width])
            prefix = f"{'profile' if self.conditioned else 'mean'} must be batch x "
            context = assert_condition(is_valid, prefix + tf.strings.as_string(context_width), context)
        return self._tiled(padded, context)[:, :height, :width]

    def denoise(self, image: tf.Tensor, white_level: tf.Tensor | float) -> tf.Tensor:
        """Run the network with its safeguards.

        Args:
            image: float32 N x H x W x C, of any size.
            white_level: 1 for floats. A larger value marks integer data, whose result is ready to be rounded.

        Returns:
            The denoised images.
        """
        return self._safeguarded(image, white_level)

    def _apply_safeguards(self, image: tf.Tensor, white_level: tf.Tensor) -> tf.Tensor:
        _, height, width, _ = ops.shape(image)
        denoised, statistics = safeguard(
            image,
            self._run_layers,
            self._alignment,
            white_level,
            self._map_tiles,
            estimate_profile=self.estimate_profile if self.conditioned else None,
        )

        def add_dither() -> tf.Tensor:
            offsets = compute_dither(ops, tf.range(height), tf.range(width), statistics.is_low_count)
            return denoised + tf.transpose(offsets, TO_CHANNELS_LAST)

        return tf.cond(
            (white_level > 1) & tf.reduce_any(statistics.is_low_count), add_dither, lambda: denoised
        )

    def _run_tiled(self, image: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return self._map_tiles(lambda tiles, rows, _: self._run_layers(tiles, rows), image, context)

    def _run_layers(self, tiles: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return switch_on_channels(
            tiles, self._networks, lambda network: call_function(network.run_layers, tiles, context)
        )

    def _map_tiles(self, process_tile: TileWork, image: tf.Tensor, context: Any) -> tf.Tensor:
        step = self._alignment
        tile_size = self._select_value(image, lambda n: math.ceil(n.tiling.tile_size / step) * step)
        halo = self._select_value(image, lambda network: network.tiling.compute_halo())
        result = map_tiles(process_tile, image, context, tile_size, halo, self._single_images)
        return tf.ensure_shape(result, _IMAGE_SPEC.shape)

    def _select_value(self, image: tf.Tensor, get_value: Callable[[GraphNetwork], int]) -> tf.Tensor:
        return select_by_channels(
            image, {kind: get_value(network) for kind, network in self._networks.items()}
        )
