import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tfwave.errors import InputError
from tfwave.inference.runtimes.frozen_graph import freeze_network
from tfwave.models import MWDCNN, MWRDCNN, GWNet, Safeguarded, clone_with_dtype, load_model

SMALL = {
    "gwnet": lambda: GWNet((8, 8), (1, 1)),
    "mwdcnn": lambda: MWDCNN(width=8),
    "mwrdcnn": lambda: MWRDCNN(widths=(8, 8)),
}
IMAGE = np.random.default_rng(0).random((2, 19, 26, 3), "float32")


@pytest.fixture(params=SMALL)
def network(request):
    keras.utils.set_random_seed(0)
    return SMALL[request.param]()


@pytest.mark.slow
def test_paper_networks_have_published_parameter_counts():
    assert MWDCNN(channels=1).count_params() == 5_182_681
    assert MWDCNN(channels=3).count_params() == 5_189_083
    full = MWRDCNN()
    assert sum(np.prod(w.shape) for w in full.weights if w.name in ("kernel", "bias")) == 29_988_644
    assert full.non_trainable_weights


@pytest.mark.parametrize("shape", [(2, 19, 26, 3), (1, 1, 1, 1), (1, 2, 23, 3)])
def test_network_preserves_shape(network, shape):
    assert network(IMAGE[tuple(map(slice, shape))]).shape == shape


@pytest.mark.slow
def test_network_survives_saving(network, tmp_path):
    network.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(load_model(tmp_path)(IMAGE), network(IMAGE))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_network_in_mixed_precision_returns_float32(network, policy):
    image = np.pad(IMAGE, [(0, 0), (16, 0), (0, 0), (0, 0)])
    result = clone_with_dtype(network, policy)(image)
    assert result.dtype == "float32"
    np.testing.assert_allclose(result, network(image), atol=0.05)


@pytest.mark.parametrize(
    "ablation",
    [
        {"second_layer": "none", "refine": False},
        {"second_layer": "plain"},
        {"wavelet_blocks": 0},
        {"wavelet": "none"},
        {"residual_blocks": 0, "merge": False},
        {"residual_relu": False},
        {"skips": False},
        {"relu": False},
    ],
)
@pytest.mark.slow
def test_mwdcnn_ablation_differs_and_serializes(ablation):
    keras.utils.set_random_seed(0)  # With 4 channels, some initial weights leave every ReLU inactive.
    full, ablated = MWDCNN(width=4), MWDCNN(width=4, **ablation)
    copy = MWDCNN.from_config(ablated.get_config())
    copy.set_weights(ablated.get_weights())
    np.testing.assert_array_equal(copy(IMAGE), ablated(IMAGE))
    if ablated.count_params() == full.count_params():
        full.set_weights(ablated.get_weights())
        assert not np.allclose(full(IMAGE), ablated(IMAGE))


def test_gwnet_is_scale_and_offset_equivariant():
    network, offset = SMALL["gwnet"](), np.float32([5, -2, 0])
    np.testing.assert_allclose((network(40 * IMAGE + offset) - offset) / 40, network(IMAGE), atol=1e-4)


@pytest.mark.slow
def test_network_graph_has_no_fused_conv_add(network):
    rng = np.random.default_rng(0)
    network.set_weights([rng.uniform(0.01, 0.02, weight.shape) for weight in network.weights])
    graph = freeze_network(network, 3)
    context.enable_run_metadata()
    try:
        graph(tf.zeros((1, 16, 16, 3)), tf.zeros((1, 3)))
        graphs = [part for g in context.export_run_metadata().function_graphs for part in g.partition_graphs]
    finally:
        context.disable_run_metadata()
    convolutions = [node for part in graphs for node in part.node if "Conv2D" in node.op]
    assert convolutions
    assert not [node.name for node in convolutions if b"Add" in node.attr["fused_ops"].list.s]


@pytest.mark.slow
def test_safeguarded_trains_and_saves(tmp_path):
    model = Safeguarded(SMALL["gwnet"]())
    model.compile(keras.optimizers.Adam(3e-3), "mse")
    losses = model.fit(IMAGE, np.full_like(IMAGE, 0.5), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.9 * losses[0]
    model.save(tmp_path / "safe.keras")
    np.testing.assert_array_equal(load_model(tmp_path / "safe.keras")(IMAGE), model(IMAGE))


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "neither"), ("a.keras", "cannot load"), ("a.h5", ".keras")]
)
def test_load_model_names_invalid_path(tmp_path, name, cause):
    if "." in name:
        (tmp_path / name).write_text("not a model")
    with pytest.raises(InputError, match=cause) as error:
        load_model(tmp_path / name)
    assert name in str(error.value)
