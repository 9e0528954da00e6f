"""The contract that every layer satisfies."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfwave.layers import DWT, IDWT, DynamicConv2D, GatedBlock, ResidualDenseBlock

LAYERS = {
    "haar": (DWT, {"scaling": "unnormalised"}),
    "db3": (DWT, {"wavelet": "db3"}),
    "inverse": (IDWT, {"wavelet": "db3"}),
    "dense": (ResidualDenseBlock, {"growth": 4, "kernel_size": 5, "convolutions": 2}),
    "dense-normalized": (ResidualDenseBlock, {"growth": 4, "fusion_size": 3, "batch_norm": True}),
    "dynamic": (DynamicConv2D, {"filters": 6, "kernel_size": 3, "activation": "relu"}),
    "gated": (GatedBlock, {}),
}
IMAGE = np.random.default_rng(0).normal(size=(2, 9, 14, 8)).astype("float32")


@pytest.fixture(params=LAYERS)
def build_model(request):
    def build(policy):
        keras.utils.set_random_seed(0)
        layer, arguments = LAYERS[request.param]
        image = keras.Input((None, None, 8))
        return keras.Model(image, layer(**arguments, dtype=policy)(image))

    return build


@pytest.mark.slow
def test_layer_survives_saving_and_reports_shape(build_model, tmp_path):
    model = build_model("float32")
    model.save(tmp_path / "layer.keras")
    result = model(IMAGE)
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "layer.keras")(IMAGE), result)
    assert model.layers[-1].compute_output_shape(IMAGE.shape) == result.shape


def test_layer_graph_accepts_any_size(build_model):
    model = build_model("float32")
    graph = tf.function(model, input_signature=[tf.TensorSpec((None, None, None, 8))])
    for image in (IMAGE, IMAGE[:1, :6, :7]):
        np.testing.assert_allclose(graph(image), model(image), atol=1e-5)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_layer_supports_mixed_precision(build_model, half):
    exact, mixed = build_model("float32"), build_model(f"mixed_{half}")
    mixed.set_weights(exact.get_weights())
    image = tf.constant(IMAGE)
    with tf.GradientTape() as tape:
        tape.watch(image)
        result = mixed(image)
    assert result.dtype == half
    np.testing.assert_allclose(tf.cast(result, "float32"), exact(IMAGE), atol=0.08)
    assert all(np.isfinite(g).all() for g in tape.gradient(result, [image, *mixed.trainable_weights]))


def test_layer_gradient_matches_finite_differences(build_model):
    model = build_model("float64")
    image, direction = (tf.constant(x, "float64") for x in (IMAGE, IMAGE[::-1]))
    layer = model.layers[-1]
    with tf.GradientTape() as tape:
        tape.watch(image)
        loss = tf.reduce_sum(layer(image) ** 2)
    above, below = (tf.reduce_sum(layer(image + step * direction) ** 2) for step in (1e-4, -1e-4))
    slope = tf.reduce_sum(tape.gradient(loss, image) * direction)
    assert float(slope) == pytest.approx(float(above - below) / 2e-4, rel=0.02, abs=0.05)


@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        (DWT, {"wavelet": "bior2.2"}),
        (DWT, {"wavelet": "morl"}),
        (IDWT, {"scaling": "x"}),
        (DynamicConv2D, {"experts": 0}),
    ],
)
def test_layer_names_invalid_argument(layer, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        layer(**arguments)
