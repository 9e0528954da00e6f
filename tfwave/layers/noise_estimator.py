"""The layer that measures a whole image's noise for a conditioned GWNet."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Shape, Tensor
from tfwave.layers.base import create_normal_initializer, serializable
from tfwave.layers.wavelets import DWT

EMBEDDING_SIZE = 64
HEAD_COUNT = 4
HIDDEN_SIZE = 128
# (filters, kernel_size, strides)
CONVOLUTIONS = ((32, 3, 1), (64, 2, 2), (64, 3, 1), (64, 2, 2))
LEVEL_THRESHOLDS = np.arange(-4, 4, dtype="float32")
MIN_MAGNITUDE = 1e-9


def remove_local_mean(bands: Tensor) -> Tensor:
    """Subtract the 3x3 mean from the approximation channels of a `DWT` output.

    Args:
        bands: N x H x W x 4C, approximation channels first.

    Returns:
        Bands of the same shape, which are invariant to a constant offset of the image.
    """
    band_count = bands.shape[-1]
    is_approximation = (np.arange(band_count) < band_count // 4).astype("float32")
    return bands - ops.average_pool(bands, 3, 1, "same") * is_approximation


def _normalize(x: Tensor) -> Tensor:
    return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-6)


@serializable
class NoiseEstimator(keras.layers.Layer):
    """Pools features of an image's blocks, by attention, into its noise profile.

    The profile is N x 65: sigma in the pixels' units, then a unitless embedding of the kind of noise.
    Attention favors the smoothest blocks, where noise dominates texture. Constant blocks are ignored.

    Call arguments:
        - `blocks`: N x block_count x 32 x 32 x C.
        - `valid`: Optional N x block_count booleans. False blocks are ignored.
        - `noise_scale`: Optional N positive factors. Each multiplies sigma, and shifts the embedding in a
            learned direction so that the network removes more or less. The trained range is 0.25 to 4.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False
        self.haar = DWT(name="haar", dtype="float32")
        self.convs = [
            keras.layers.Conv2D(
                filters,
                kernel_size,
                strides,
                "same",
                activation="silu",
                kernel_initializer=create_normal_initializer(1.5),
                name=f"conv{index}",
                dtype=self.dtype_policy,
            )
            for index, (filters, kernel_size, strides) in enumerate(CONVOLUTIONS)
        ]
        self.sigma_hidden = _create_dense("sigma_hidden", HIDDEN_SIZE, "silu")
        self.sigma_head = _create_dense("sigma_head", 2)
        self.embedding_hidden = _create_dense("embedding_hidden", HIDDEN_SIZE, "silu")
        self.attention_head = _create_dense("attention_head", HEAD_COUNT)
        self.embedding = _create_dense("embedding", EMBEDDING_SIZE, "silu")
        self.scale_shift = keras.layers.Dense(
            EMBEDDING_SIZE,
            use_bias=False,
            kernel_initializer=create_normal_initializer(0.5),
            name="scale_shift",
            dtype="float32",
        )

    def build(self, blocks_shape: Shape) -> None:
        channels = 4 * blocks_shape[-1]
        self.haar.build((None, *blocks_shape[2:]))
        for conv in self.convs:
            conv.build((None, None, None, channels))
            channels = conv.filters
        for layer in (self.sigma_hidden, self.embedding_hidden):
            layer.build((None, channels + len(LEVEL_THRESHOLDS) + 1))
        for layer in (self.sigma_head, self.attention_head, self.embedding):
            layer.build((None, HIDDEN_SIZE))
        self.scale_shift.build((None, 2))

    def call(self, blocks: Tensor, valid: Tensor | None = None, noise_scale: Tensor | None = None) -> Tensor:
        features, magnitude = self._extract_features(ops.cast(blocks, "float32"))
        is_used = magnitude > MIN_MAGNITUDE
        if valid is not None:
            is_used = ops.logical_and(is_used, valid[..., None])
        mask, log_magnitude = ops.where(is_used, 0.0, -1e4), ops.log(magnitude)

        def encode_blocks(layer: keras.layers.Layer, reference: Tensor) -> Tensor:
            level = ops.clip(log_magnitude - reference, -4.0, 4.0)
            return layer(ops.concatenate([features, ops.tanh(2 * level - LEVEL_THRESHOLDS), level], -1))

        def pool_blocks(values: Tensor, scores: Tensor) -> Tensor:
            return ops.sum(ops.softmax(mask + scores, 1) * values, 1, keepdims=True)

        hidden = encode_blocks(self.sigma_hidden, pool_blocks(log_magnitude, -log_magnitude))
        score, correction = ops.split(self.sigma_head(hidden), 2, -1)
        log_sigma = pool_blocks(log_magnitude + correction, 4 * ops.tanh(score) - log_magnitude)

        hidden = encode_blocks(self.embedding_hidden, ops.stop_gradient(log_sigma))
        smoothness_weights = np.linspace(0, 1.5, HEAD_COUNT, dtype="float32")
        scores = 4 * ops.tanh(self.attention_head(hidden)) - log_magnitude * smoothness_weights
        pooled = pool_blocks(hidden, ops.repeat(scores, HIDDEN_SIZE // HEAD_COUNT, -1))[:, 0]
        sigma, embedding = ops.exp(log_sigma[:, 0]), _normalize(self.embedding(_normalize(pooled)))
        if noise_scale is not None:
            noise_scale = ops.cast(noise_scale, "float32")[:, None]
            log_scale = ops.log(noise_scale)
            shift = self.scale_shift(ops.relu(ops.concatenate([log_scale, -log_scale], -1)))
            sigma, embedding = sigma * noise_scale, embedding + shift
        return ops.concatenate([sigma, embedding], -1)

    def _extract_features(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Return each block's scale-invariant features, and the mean magnitude of its bands."""
        block_count, flat = ops.shape(blocks)[1], ops.reshape(blocks, (-1, *blocks.shape[2:]))
        # Subtracting one pixel makes a constant block exactly zero at any offset.
        bands = remove_local_mean(self.haar(flat - flat[:, :1, :1]))
        magnitude = ops.maximum(ops.mean(ops.abs(bands), (1, 2, 3), keepdims=True), MIN_MAGNITUDE)
        x = bands / magnitude
        # arcsinh, which LiteRT lacks.
        x = ops.sign(x) * ops.log(ops.abs(x) + ops.sqrt(x * x + 1))
        for conv in self.convs:
            x = conv(x)
        features = _normalize(ops.mean(ops.cast(x, "float32"), (1, 2)))
        return (
            ops.reshape(features, (-1, block_count, features.shape[-1])),
            ops.reshape(magnitude, (-1, block_count, 1)),
        )

    def compute_output_spec(self, blocks: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((blocks.shape[0], 1 + EMBEDDING_SIZE), "float32")


def _create_dense(name: str, units: int, activation: str | None = None) -> keras.layers.Dense:
    initializer = create_normal_initializer(1.5 if activation else 0.1)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer, name=name, dtype="float32")
