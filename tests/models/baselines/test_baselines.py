import keras
import numpy as np
import pytest
from keras import ops
from tensorflow.python.eager import context

from tfwave.inference.runtimes.frozen_graph import freeze_network
from tfwave.models import clone_with_dtype, count_macs
from tfwave.models.baselines import IRCNN, MWCNN, RDN, RED30, DnCNN, FFDNet, MemNet

SMALL = {
    IRCNN: {"width": 6},
    DnCNN: {"depth": 3, "width": 6},
    FFDNet: {"depth": 3, "width": 12},
    RED30: {"depth": 3, "width": 6},
    MWCNN: {"widths": (6, 6)},
    RDN: {"blocks": 2, "convolutions": 2, "growth": 4, "width": 6},
    MemNet: {"blocks": 2, "recursions": 2, "width": 6},
}
rng = np.random.default_rng(0)


@pytest.fixture(params=SMALL, ids=lambda kind: kind.__name__)
def network(request):
    keras.utils.set_random_seed(0)
    return request.param(channels=1, **SMALL[request.param])


@pytest.mark.slow
def test_baseline_survives_saving_and_cloning(network, tmp_path):
    noisy = rng.random((2, 13, 18, 3), "float32")
    expected = np.asarray(network(noisy))
    assert expected.shape == noisy.shape
    network.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(noisy), expected)
    mixed = np.asarray(clone_with_dtype(network, "mixed_bfloat16")(noisy))
    assert mixed.dtype == np.float32
    np.testing.assert_allclose(mixed, expected, atol=0.01)


def test_baseline_receptive_field_is_within_halo(network):
    edge = 8 + network.halo
    noisy = rng.random((1, 8, edge + 16, 1), "float32")
    perturbed = noisy.copy()
    perturbed[:, :, edge:] = 1e6
    assert network.halo % network.size_multiple == 0
    np.testing.assert_allclose(network(perturbed)[:, :, :8], network(noisy)[:, :, :8], atol=1e-6)


@pytest.mark.slow
def test_baseline_graph_has_no_fused_conv_add(network):
    network.set_weights([rng.uniform(0.01, 0.02, weight.shape) for weight in network.weights])
    graph = freeze_network(network, 1)
    context.enable_run_metadata()
    try:
        graph(ops.zeros((1, 16, 16, 1)), ops.zeros((1, 1)))
        parts = [
            part for run in context.export_run_metadata().function_graphs for part in run.partition_graphs
        ]
    finally:
        context.disable_run_metadata()
    fusions = [node.attr["fused_ops"].list.s for part in parts for node in part.node if "Conv2D" in node.op]
    assert fusions
    assert not any(b"Add" in fused for fused in fusions)


@pytest.mark.slow
def test_baseline_fit_reduces_loss(network):
    clean = np.broadcast_to(rng.random((4, 1, 1, 1), "float32"), (4, 16, 16, 1))
    noisy = clean + rng.normal(0, 0.2, clean.shape).astype("float32")
    network.compile(keras.optimizers.Adam(0.01), "mse")
    history = network.fit(np.tile(noisy, (40, 1, 1, 1)), np.tile(clean, (40, 1, 1, 1)), 4, 3, verbose=0)
    assert history.history["loss"][-1] < 0.7 * 0.2**2


def count_kernel_weights(network):
    return sum(np.prod(weight.shape) for weight in network.weights if weight.name == "kernel")


@pytest.mark.slow
def test_baselines_have_published_sizes():
    assert count_macs(DnCNN()) == 9 * (2 * 64 + 15 * 64 * 64)
    assert count_kernel_weights(IRCNN()) == 9 * (2 * 64 + 5 * 64 * 64)
    assert count_kernel_weights(RED30()) == 9 * (2 * 64 + 28 * 64 * 64)
    assert count_kernel_weights(FFDNet(3)) == 9 * (13 * 96 + 10 * 96 * 96 + 96 * 12)
    assert count_kernel_weights(FFDNet(1)) == 9 * (5 * 64 + 13 * 64 * 64 + 64 * 4)
    assert count_kernel_weights(MWCNN()) == pytest.approx(16.1e6, abs=0.05e6)


def test_ffdnet_estimates_or_accepts_noise_map():
    sigma = np.repeat([10, 40], 96)[:, None] / 255
    cells = ops.space_to_depth((0.5 + sigma * rng.normal(size=(1, 64, 192, 3))).astype("float32"), 2)
    estimate = np.asarray(FFDNet(depth=2, width=4).estimate_noise_map(cells)) * 255
    assert estimate[:, :, :40].mean() == pytest.approx(10, rel=0.05)
    assert estimate[:, :, 56:].mean() == pytest.approx(40, rel=0.05)
    np.testing.assert_allclose(FFDNet(depth=2, width=4, sigma=25).estimate_noise_map(cells), 25 / 255)
