import numpy as np
import pytest
import tensorflow as tf

from tfwave.layers import DynamicConv2D, GatedBlock, ResidualDenseBlock

RNG = np.random.default_rng(0)
IMAGES = (RNG.normal(size=(3, 10, 12, 8)) + 3 * RNG.normal(size=(3, 1, 1, 8))).astype("float32")


def randomize_weights(layer):
    layer(IMAGES)
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(0, 0.3, weight.shape) for weight in layer.weights])
    return layer


def test_dynamic_conv_mixes_kernels_per_image():
    layer = randomize_weights(DynamicConv2D(5, 3))
    kernels, biases = layer.kernel.numpy().reshape(3, 3, 8, 4, 5), layer.bias.numpy().reshape(4, 5)
    kernel_weights = np.asarray(layer.compute_kernel_weights(IMAGES))
    assert np.ptp(kernel_weights, axis=0).max() > 0.05
    for image, weights, batched in zip(IMAGES[:, None], kernel_weights, layer(IMAGES), strict=True):
        expected = (
            tf.nn.conv2d(image, np.einsum("yxiko,k->yxio", kernels, weights), 1, "SAME") + weights @ biases
        )
        np.testing.assert_allclose(batched, expected[0], atol=1e-4)
        np.testing.assert_allclose(layer(image), expected, atol=1e-4)


def test_dynamic_conv_tile_matches_full_image_given_mean():
    layer = randomize_weights(DynamicConv2D(5, 3))
    tile = layer(IMAGES[:, :4], mean=IMAGES.mean((1, 2)))
    np.testing.assert_allclose(tile[:, :3], layer(IMAGES)[:, :3], atol=1e-4)


def test_dense_block_concatenates_earlier_outputs():
    layer = randomize_weights(ResidualDenseBlock(4))
    features = IMAGES
    for conv in layer.dense:
        features = np.concatenate([features, np.maximum(conv(features), 0)], -1)
    np.testing.assert_allclose(layer(IMAGES), IMAGES + layer.fuse(features), atol=1e-4)


def test_dense_blocks_have_independent_initial_kernels():
    first, second = ResidualDenseBlock(4), ResidualDenseBlock(4)
    assert not np.allclose(first(IMAGES), second(IMAGES))


@pytest.mark.parametrize("factor", [1e-3, 1e4])
def test_gated_block_is_scale_equivariant(factor):
    layer = randomize_weights(GatedBlock())
    np.testing.assert_allclose(layer(factor * IMAGES) / factor, layer(IMAGES), atol=1e-3)


def test_gated_block_is_finite_on_constant_float16_input():
    assert not np.any(GatedBlock(dtype="mixed_float16")(np.zeros_like(IMAGES)))
