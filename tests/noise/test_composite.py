import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfwave import noise
from tfwave.errors import InputError
from tfwave.noise.factory import KINDS

PHOTOS = np.random.default_rng(0).random((6, 9, 20, 3), "float32")


def create_offset_layer(amount):
    return noise.HotPixels(density=1, amplitude=amount)


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=4), st.integers(1, 40), st.integers(0, 99))
def test_mixture_assigns_each_image_to_one_part(shares, count, seed):
    clean = np.arange(count, dtype="float32").reshape(-1, 1, 1, 1)
    mixture = noise.Mixture([create_offset_layer(i + 1) for i in range(len(shares))], shares)
    noisy, target = mixture.pair(clean, seed)
    np.testing.assert_array_equal(target, clean)
    part_counts = np.bincount(np.ravel(noisy - clean).astype(int) - 1, minlength=len(shares))
    assert abs(part_counts - count * np.array(shares) / sum(shares)).max() < 1 + 1e-6


@pytest.mark.slow
def test_mixture_samples_weight_below_one_image():
    mixture = tf.function(noise.Mixture([create_offset_layer(0), create_offset_layer(1)], [9, 1], seed=0))
    assert np.mean([mixture(np.zeros((1, 1, 1, 1), "float32")) for _ in range(1000)]) == pytest.approx(
        0.1, abs=0.03
    )


def test_chance_and_gray_are_fractions_of_batch():
    photos = np.random.default_rng(0).random((1000, 2, 2, 3), "float32")
    noisy, clean = map(np.asarray, noise.Gaussian(25, chance=0.5, gray=0.4).pair(photos, seed=0))
    untouched, gray = (noisy == photos).all((1, 2, 3)), (np.ptp(noisy, axis=-1) == 0).all((1, 2))
    assert (untouched.mean(), gray.mean()) == pytest.approx((0.5, 0.2), abs=0.05)
    np.testing.assert_array_equal(clean[~gray], photos[~gray])
    np.testing.assert_allclose(clean[gray][..., 0], photos[gray] @ [0.299, 0.587, 0.114], atol=1e-6)
    assert (noisy - clean)[gray].std() == pytest.approx(25 / 255, rel=0.1)


def test_noise_differs_per_call_and_is_seeded():
    layer, copy = noise.Gaussian(seed=1), noise.Gaussian(seed=1)
    first = layer(PHOTOS)
    np.testing.assert_array_equal(first, copy(PHOTOS))
    assert not np.allclose(first, layer(PHOTOS))
    seed = np.array([3, 4], "int32")
    np.testing.assert_array_equal(layer(PHOTOS, seed=seed), copy(PHOTOS, seed=seed))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if isinstance(KINDS[kind], type)])
def test_every_kind_serializes_and_accepts_gray_and_color(kind):
    parts = {"parts": [{"kind": "gaussian"}, {"kind": "jpeg"}]} if kind in ("chain", "mixture") else {}
    layer = noise.create_noise_layer({"kind": kind, "chance": 0.99, **parts})
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    np.testing.assert_array_equal(layer(PHOTOS, seed=0), copy(PHOTOS, seed=0))
    for photos in (PHOTOS, PHOTOS[..., :1]):
        for batch in layer.pair(photos, seed=0):
            assert (batch.shape, batch.dtype) == (photos.shape, "float32")
            assert np.isfinite(batch).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["general", "wide", "blind"])
def test_mixture_factory_serializes_and_accepts_gray(kind):
    config = keras.saving.serialize_keras_object(noise.create_noise_layer({"kind": kind}))
    layer = keras.saving.deserialize_keras_object(config)
    assert json.dumps(keras.saving.serialize_keras_object(layer)) == json.dumps(config)
    for batch in layer.pair(PHOTOS[..., :1], seed=0):
        assert batch.shape == (*PHOTOS.shape[:3], 1)
        assert np.isfinite(batch).all()


def test_noise_stays_float32_under_mixed_precision():
    expected = noise.Gaussian()(PHOTOS, seed=0)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        np.testing.assert_array_equal(noise.Gaussian()(PHOTOS, seed=0), expected)
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.slow
def test_wide_includes_clean_gray_and_bright_scenes():
    photos = np.random.default_rng(0).random((1024, 1, 1, 3), "float32") * np.ones((24, 24, 1), "float32")
    noisy, clean = map(np.asarray, noise.wide().pair(photos, seed=0))
    assert 0.005 < (noisy == clean).all((1, 2, 3)).mean() < 0.04
    assert 0.3 < (np.ptp(noisy, axis=-1) == 0).all((1, 2)).mean() < 0.5
    assert clean.max() > 10
    assert (noisy - clean).std((1, 2, 3)).max() > 0.5


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "gauss"}, "noise.kind must be 'gaussian', "),
        ({"kind": "gaussian", "sigmas": 3}, "noise.sigmas is not an argument"),
        ({"kind": "gaussian", "sigma": "25"}, "noise.sigma must be a valid number"),
        ({"kind": "gaussian", "sigma": float("nan")}, "noise.sigma must be a finite number"),
        ({"kind": "gaussian", "sigma": [9, 1]}, "noise.sigma must be a number or [low, high]"),
        ({"kind": "gaussian", "clip": "false"}, "noise.clip must be a valid boolean"),
        ({"kind": "gaussian", "sigma": True}, "noise.sigma must be a valid number"),
        ({"kind": "banding", "direction": ["rows"]}, "noise.direction must be 'rows'"),
        ({"kind": "chain"}, "noise.parts must be a list"),
        ({"kind": "chain", "parts": [{"kind": "jpeg"}, {"kind": "stars"}]}, "noise.parts[1] is a scene"),
        ({"kind": "mixture", "parts": [{"kind": "jpeg", "quality": 0}]}, "noise.parts[0].quality must be"),
        ({"kind": "mixture", "parts": [{"kind": "jpeg", "share": -1}]}, "noise.parts[0].share must be"),
    ],
)
def test_create_noise_layer_names_invalid_key(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        noise.create_noise_layer(table)


@pytest.mark.parametrize("images", [PHOTOS[0], PHOTOS[..., :2], PHOTOS.astype("uint8")])
def test_pair_rejects_invalid_batch(images):
    with pytest.raises(InputError, match="noise requires"):
        noise.Gaussian().pair(images)
