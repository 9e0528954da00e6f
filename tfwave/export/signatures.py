"""The signatures of a SavedModel, as TensorFlow functions."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import tensorflow as tf
from keras import ops

from tfwave.export.graph_denoiser import GraphDenoiser, create_denoisers
from tfwave.export.graph_functions import create_function, switch_on_channels
from tfwave.export.graph_mosaics import BayerPhases, parse_patterns, route_mosaics
from tfwave.export.graph_network import PackedWeights
from tfwave.export.graph_stacks import denoise_sequence
from tfwave.export.image_codec import denoise_files, round_to_integers
from tfwave.export.request_validation import (
    assert_block_batch,
    assert_condition,
    assert_image_batch,
    assert_stack_batch,
)
from tfwave.export.signature_specs import SignatureSpec, encode_network_spec, select_signatures
from tfwave.models import Network, clone_with_dtype, load_networks
from tfwave.models.safeguarded import denoise_mosaic
from tfwave.presets import ModelLike
from tfwave.safeguards import get_denoised_channels
from tfwave.safeguards.mosaics import detect_bayer
from tfwave.tiling import NetworkKind

# Gray and RGB, each with or without alpha.
_IMAGE_CHANNELS = (1, 2, 3, 4)
_GRAY_SHAPE = (None, None, None, 1)


def load_float32_networks(model: ModelLike) -> dict[int, Network]:
    """Return `load_networks(model)` in float32. Kinds that share a network still share it."""
    clone = cache(partial(clone_with_dtype, dtype="float32"))
    return {int(kind): clone(network) for kind, network in load_networks(model).items()}


def create_signatures(
    networks: Mapping[int, Network], max_pixels: int
) -> tuple[dict[str, Any], list[tf.Variable]]:
    """Build the signatures of a model.

    Args:
        networks: The result of `load_float32_networks`.
        max_pixels: The pixel limit of one request.

    Returns:
        A `tf.function` for each signature that `select_signatures` chooses, and the variables that they
        read. Each function is traced on first use.
    """
    weights = {network: PackedWeights(network) for network in dict.fromkeys(networks.values())}
    builder = _SignatureBuilder(networks, create_denoisers(networks, weights), max_pixels)
    specs = select_signatures({kind: network.spec for kind, network in networks.items()})
    functions = {
        name: _create_signature(getattr(builder, f"build_{name}"), spec) for name, spec in specs.items()
    }
    return functions, [variable for packed in weights.values() for variable in packed.variables]


def _create_signature(build_output: Callable[..., tf.Tensor], spec: SignatureSpec) -> Any:
    def signature(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {spec.output.name: build_output(*inputs)}

    return tf.function(signature, input_signature=spec.inputs, autograph=False)


class _SignatureBuilder:
    """`build_NAME` builds the graph of the signature NAME."""

    def __init__(
        self, networks: Mapping[int, Network], denoisers: Mapping[int, GraphDenoiser], max_pixels: int
    ) -> None:
        self._networks = networks
        self._max_pixels = max_pixels
        self._denoisers = denoisers
        self._conditioned_kinds = tuple(kind for kind, network in networks.items() if network.conditioned)
        # As functions, these are traced and stored once for all signatures.
        gray, scalar, index = tf.TensorSpec(_GRAY_SHAPE), tf.TensorSpec([]), tf.TensorSpec([], tf.int32)
        self._denoise_image = create_function(self._denoise_gray_or_color, tf.TensorSpec([None] * 4), scalar)
        self._denoise_mosaic = create_function(self._denoise_bayer, gray, index, index, scalar)
        self._detect_bayer = create_function(lambda image: detect_bayer(ops, image), gray)

    def build_serving_default(self, image: tf.Tensor) -> tf.Tensor:
        return self._denoise_image(assert_image_batch(image, _IMAGE_CHANNELS, self._max_pixels), 1.0)

    def build_uint8(self, image: tf.Tensor) -> tf.Tensor:
        image = tf.cast(assert_image_batch(image, _IMAGE_CHANNELS, self._max_pixels), tf.float32)
        return round_to_integers(self._denoise_image(image, 255.0), tf.uint8)

    def build_encoded(self, image_bytes: tf.Tensor) -> tf.Tensor:
        return denoise_files(image_bytes, self._denoise_image, self._max_pixels)

    def build_stack(self, image: tf.Tensor) -> tf.Tensor:
        def denoise_stack(frames: tf.Tensor) -> tf.Tensor:
            return self._denoise_with_detection(
                frames, 1.0, lambda gray: denoise_sequence(gray, self._denoise)
            )

        image = assert_stack_batch(image, self._max_pixels)
        output_spec = tf.TensorSpec(_GRAY_SHAPE)
        return tf.map_fn(denoise_stack, image, parallel_iterations=1, fn_output_signature=output_spec)

    def build_mosaic(self, image: tf.Tensor, pattern: tf.Tensor) -> tf.Tensor:
        image = tf.ensure_shape(assert_image_batch(image, (1,), self._max_pixels), _GRAY_SHAPE)
        phases = parse_patterns(pattern, tf.shape(image)[0])
        return route_mosaics(image, phases, lambda *mosaic: self._denoise_mosaic(*mosaic, 1.0), self._denoise)

    def build_tile(self, image: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
        # A caller of this signature has no profile, so a conditioned network estimates one from the tile.
        excluded = {NetworkKind.BAYER, NetworkKind.STACK}.intersection(self._conditioned_kinds)
        kinds = tuple(kind for kind in self._networks if kind not in excluded)
        image = assert_image_batch(image, kinds, self._max_pixels)

        def run_network(denoiser: GraphDenoiser) -> tf.Tensor:
            return denoiser.run_network(image, None if denoiser.conditioned else mean)

        return self._switch_on_denoiser(image, kinds, run_network)

    def build_conditioned_tile(self, image: tf.Tensor, profile: tf.Tensor) -> tf.Tensor:
        image = assert_image_batch(image, self._conditioned_kinds, self._max_pixels)
        return self._switch_on_denoiser(
            image, self._conditioned_kinds, lambda denoiser: denoiser.run_network(image, profile)
        )

    def build_profile(self, blocks: tf.Tensor, noise_scale: tf.Tensor) -> tf.Tensor:
        blocks = assert_block_batch(blocks, self._conditioned_kinds, self._max_pixels)
        is_valid = tf.size(noise_scale) == tf.shape(blocks)[0]
        noise_scale = assert_condition(is_valid, "noise_scale must have one value per image", noise_scale)
        return self._switch_on_denoiser(
            blocks, self._conditioned_kinds, lambda denoiser: denoiser.estimate_profile(blocks, noise_scale)
        )

    def build_spec(self, channels: tf.Tensor) -> tf.Tensor:
        # Row 0 is for a channel count that has no network.
        rows = [encode_network_spec(None), *(encode_network_spec(n.spec) for n in self._networks.values())]
        matches = channels[:, None] == tf.constant(list(self._networks))
        return tf.gather(rows, tf.reduce_max(tf.where(matches, tf.range(1, len(rows)), 0), 1))

    def build_info(self, key: tf.Tensor) -> tf.Tensor:
        tiling = self._networks[NetworkKind.COLOR].tiling
        values = {"halo": tiling.halo, "size_multiple": tiling.size_multiple, "tile": tiling.tile_size}
        matches = key[:, None] == tf.constant(list(values))
        is_valid = tf.reduce_all(tf.reduce_any(matches, 1))
        matches = assert_condition(is_valid, f"the keys are {', '.join(values)}", matches)
        return tf.gather(list(values.values()), tf.argmax(matches, 1))

    def _denoise_gray_or_color(self, image: tf.Tensor, white_level: tf.Tensor) -> tf.Tensor:
        def denoise_gray() -> tf.Tensor:
            # As in the library, an image with alpha is never taken for a mosaic.
            denoised = self._denoise_with_detection(
                image[..., :1],
                white_level,
                lambda gray: self._denoise(gray, white_level),
                tf.shape(image)[3] == 1,
            )
            return tf.concat([denoised, image[..., 1:]], -1)

        def denoise_color() -> tf.Tensor:
            denoised = self._denoise(tf.ensure_shape(image[..., :3], (None, None, None, 3)), white_level)
            return tf.concat([denoised, image[..., 3:]], -1)

        return tf.cond(tf.shape(image)[3] < 3, denoise_gray, denoise_color)

    def _denoise_with_detection(
        self,
        image: tf.Tensor,
        white_level: tf.Tensor | float,
        denoise_gray: Callable[[tf.Tensor], tf.Tensor],
        may_be_mosaic: tf.Tensor | bool = True,
    ) -> tf.Tensor:
        image = tf.ensure_shape(image, _GRAY_SHAPE)
        if NetworkKind.BAYER not in self._networks:
            return denoise_gray(image)
        is_mosaic, red_row, red_column = self._detect_bayer(image)
        phases = BayerPhases(is_mosaic & may_be_mosaic, red_row, red_column)
        return route_mosaics(
            image, phases, lambda *mosaic: self._denoise_mosaic(*mosaic, white_level), denoise_gray
        )

    def _denoise_bayer(
        self, mosaic: tf.Tensor, red_row: tf.Tensor, red_column: tf.Tensor, white_level: tf.Tensor
    ) -> tf.Tensor:
        return denoise_mosaic(
            mosaic, (red_row, red_column), lambda packed: self._denoise(packed, white_level)
        )

    def _denoise(self, image: tf.Tensor, white_level: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Apply the network for the static channel count of `image`, with its safeguards."""
        denoised = self._denoisers[image.shape[-1]].denoise(image, white_level)
        return tf.ensure_shape(denoised, (None, None, None, get_denoised_channels(image, 3).shape[-1]))

    def _switch_on_denoiser(
        self, value: tf.Tensor, kinds: Iterable[int], build_branch: Callable[[GraphDenoiser], tf.Tensor]
    ) -> tf.Tensor:
        """Return `build_branch` of the denoiser for the channel count of `value`, which is one of `kinds`."""
        return switch_on_channels(value, {kind: self._denoisers[kind] for kind in kinds}, build_branch)
