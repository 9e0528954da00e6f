"""The noise estimator, and GWNet conditioned on it."""

import keras
import numpy as np
import pytest
from keras import ops

from tfwave.models import GWNet
from tfwave.safeguards import NUMPY
from tfwave.safeguards.noise_blocks import sample_noise_blocks

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(0.5, 0.1, (2, 40, 72, 5)).astype("float32")


def create_network(**arguments):
    """Zero-initialized weights are randomized, so that the profile affects the output."""
    network = GWNet((8, 8), (1, 1), conditioned=True, **arguments)
    network.set_weights([w if w.any() else RNG.normal(0, 0.1, w.shape) for w in network.get_weights()])
    return network


@pytest.fixture(scope="module")
def network():
    return create_network()


def test_gwnet_is_equivariant_to_scale_and_channel_offsets(network):
    image, offsets = IMAGE[..., :3], np.float32([3, -7, 20])
    np.testing.assert_allclose((network(50 * image + offsets) - offsets) / 50, network(image), atol=1e-5)


def test_gwnet_tile_matches_the_image_only_with_its_profile(network):
    image = IMAGE[..., :3] * np.where(np.arange(72) < 48, 1, 0.2).astype("float32")[:, None]
    profile = network.estimator(sample_noise_blocks(NUMPY, image))
    expected = network.predict_noise(image)[:, :, :8]
    np.testing.assert_allclose(
        network.predict_noise(image[:, :, :48], profile)[:, :, :8], expected, atol=1e-6
    )
    assert np.abs(network.predict_noise(image[:, :, :48])[:, :, :8] - expected).max() > 1e-4


def test_estimator_ignores_constant_and_invalid_blocks(network):
    blocks = sample_noise_blocks(NUMPY, IMAGE[..., :3])
    expected = network.estimator(blocks)
    padded = np.concatenate([blocks, np.full_like(blocks, 0.7), blocks / 100], 1)
    valid = np.broadcast_to(np.arange(padded.shape[1]) < 2 * blocks.shape[1], padded.shape[:2])
    np.testing.assert_allclose(network.estimator(padded, valid=valid), expected, atol=1e-5)


def test_estimator_noise_scale_multiplies_sigma(network):
    blocks = sample_noise_blocks(NUMPY, IMAGE[..., :3])
    plain, scaled = (network.estimator(blocks, noise_scale=k).numpy() for k in (None, np.float32([1, 2])))
    np.testing.assert_allclose(scaled[0], plain[0])
    assert scaled[1, 0] == pytest.approx(2 * plain[1, 0])


@pytest.mark.parametrize("shape", [(1, 1), (31, 64), (33, 500)])
def test_sample_noise_blocks_agrees_between_numpy_and_keras(shape):
    image = RNG.random((2, *shape, 3), "float32")
    blocks = sample_noise_blocks(NUMPY, image)
    np.testing.assert_array_equal(sample_noise_blocks(ops, ops.convert_to_tensor(image)), blocks)
    np.testing.assert_array_equal(blocks[:, 0, : shape[0], : shape[1]], image[:, :32, :32])


def test_stack_network_survives_saving_and_returns_one_frame(tmp_path):
    network = create_network(channels=1, frames=5)
    network.save(tmp_path / "stack.keras")
    result = keras.saving.load_model(tmp_path / "stack.keras")(IMAGE[:, :37])
    assert result.shape == (2, 37, 72, 1)
    np.testing.assert_array_equal(result, network(IMAGE[:, :37]))
