import keras
import numpy as np
import pytest

from tfwave.models import GWNet
from tfwave.optimization.loss_scale import SharedLossScale
from tfwave.optimization.muon import orthogonalize
from tfwave.training import MSE, Charbonnier, LogMSE, Muon, PearsonMSE, Schedule, prepare_optimizer
from tfwave.training.objectives import Neighbor2Neighbor, Supervised

rng = np.random.default_rng(0)
CLEAN = rng.random((3, 8, 8, 3), "float32")
DENOISED = CLEAN + rng.normal(0.02, [[[[0.01]]], [[[0.1]]], [[[0.3]]]], CLEAN.shape).astype("float32")
ERROR = DENOISED - CLEAN
PEARSON = np.mean([np.corrcoef(x.ravel(), y.ravel())[0, 1] for x, y in zip(CLEAN, DENOISED, strict=True)])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (MSE(), np.mean(ERROR**2)),
        (MSE(mean_shift=3), np.mean(ERROR**2) + 3 * np.mean(ERROR.mean((1, 2)) ** 2)),
        (Charbonnier(), np.sqrt(ERROR**2 + 1e-6).mean()),
        (PearsonMSE(0.5), np.mean(ERROR**2) + 0.5 * (1 - PEARSON)),
        (LogMSE(), np.log(np.mean(ERROR**2, (1, 2, 3)) + 3e-5).mean()),
    ],
)
def test_loss_matches_formula_after_serialization(loss, expected):
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(loss))
    assert float(copy(CLEAN, DENOISED)) == pytest.approx(expected, rel=1e-4)


def test_pearson_mse_is_zero_for_exact_constant_patch():
    assert float(PearsonMSE(1)(CLEAN * 0, CLEAN * 0)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("steps", [900, 311_040])
@pytest.mark.parametrize(
    ("shape", "peak", "rates"),
    [
        ("mwdcnn", 1e-4, {0: 1e-4, 0.33: 1e-4, 0.34: 1e-5, 0.66: 1e-5, 0.67: 1e-6, 0.999: 1e-6}),
        ("mwrdcnn", 1e-3, {0.33: 1e-3, 0.34: 10**-3.8, 0.77: 1e-4, 0.78: 10**-4.5, 0.999: 1e-5}),
        ("trapezoid", 1, {0.01: 0.5, 0.1: 1, 0.6: 0.5, 0.98: 0.025}),
        ("constant", 0.1, {0: 0.1, 0.999: 0.1}),
    ],
)
def test_schedule_scales_to_step_count(shape, peak, rates, steps):
    schedule = Schedule(shape, peak, steps)
    assert {at: float(schedule(at * steps - 0.5)) for at in rates} == pytest.approx(rates, rel=1e-3)


@pytest.mark.parametrize(("shape", "gain"), [((3, 3, 8, 16), 1), ((1, 1, 16, 64), 2)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_orthogonalize_equalizes_singular_values(shape, gain, dtype):
    kernel = rng.normal(size=shape).astype("float32")
    left, _, right = np.linalg.svd(kernel.reshape(-1, shape[-1]), full_matrices=False)
    values = left.T @ np.reshape(orthogonalize(kernel, dtype), (-1, shape[-1])) @ right.T / gain
    np.testing.assert_allclose(values, np.eye(16), atol=0.36)


def apply_one_step(optimizer, gradient):
    kernel = keras.Variable(np.zeros_like(gradient))
    optimizer.apply([keras.ops.convert_to_tensor(gradient)], [kernel])
    return kernel.numpy()


def test_muon_orthogonalizes_convolution_kernels_unlike_keras():
    gradient = rng.normal(size=(3, 3, 16, 16)).astype("float32")
    np.testing.assert_allclose(
        apply_one_step(keras.optimizers.Muon(1.0), gradient), -np.sign(gradient), atol=0.1
    )
    np.testing.assert_allclose(apply_one_step(Muon(1.0), gradient), -orthogonalize(gradient), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 3, 16, 16), (16,)])
def test_muon_ignores_non_finite_gradient(shape):
    assert not apply_one_step(Muon(), np.full(shape, np.nan, "float32")).any()


def test_prepare_optimizer_scales_loss_only_for_float16():
    assert type(prepare_optimizer("adam", "mixed_bfloat16")) is keras.optimizers.Adam
    assert type(prepare_optimizer("adam", "mixed_float16")) is SharedLossScale
    wrapped = prepare_optimizer(keras.optimizers.LossScaleOptimizer(Muon(), initial_scale=4))
    assert (type(wrapped), wrapped.initial_scale, type(wrapped.inner_optimizer)) == (SharedLossScale, 4, Muon)


def test_supervised_uses_teacher_only_where_better():
    student = keras.layers.Identity()
    teacher = keras.layers.Rescaling(0, np.float32([0.5]))
    clean = np.float32([0.4, 0.9]).reshape(2, 1, 1, 1)
    target, _ = Supervised(student, MSE(), teacher=teacher, teacher_weight=0.5)((clean + 0.2, clean))
    np.testing.assert_allclose(np.ravel(target), [0.45, 0.9])


def test_neighbor2neighbor_shifts_target_by_two_thirds():
    batch = (CLEAN[:, :, :, None], np.zeros((3, 2), "int32"))
    target, first = Neighbor2Neighbor(keras.layers.Identity(), MSE())(batch)
    second, _ = Neighbor2Neighbor(keras.layers.Rescaling(0), MSE())(batch)
    np.testing.assert_allclose(target - first, (second - first) / 3, atol=1e-6)
    assert np.std(second - first) > 0.2


@pytest.mark.slow
def test_muon_state_survives_save_and_load(tmp_path):
    model = GWNet((16,), (1,))
    model.compile(Muon(Schedule("trapezoid", 0.01, 10)), LogMSE(mean_shift=2))
    model.train_on_batch(DENOISED, CLEAN)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for expected, actual in zip(model.optimizer.variables, loaded.optimizer.variables, strict=True):
        np.testing.assert_array_equal(expected, actual)
