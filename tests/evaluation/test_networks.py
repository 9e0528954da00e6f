import numpy as np
import pytest

import tfwave
from tfwave import metrics
from tfwave.errors import InputError
from tfwave.evaluation import PROTOCOLS, Dataset, bare_networks, evaluate
from tfwave.evaluation.methods import load_methods


@pytest.fixture(scope="module")
def default():
    return load_methods("gwnet-fast")


def test_evaluate_matches_denoise_and_is_deterministic(photos, default):
    clean = next(iter(Dataset(photos))).clean
    expected = metrics.psnr(clean, tfwave.denoise(PROTOCOLS["standard"].add_noise(clean, 25, 0)).clip(0, 1))
    (first,), (again,) = evaluate(photos, default), evaluate(photos, "gwnet-fast")
    assert first.images[0].psnr == expected
    assert (first.psnr, first.ssim) == (again.psnr, again.ssim)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Set12", "CC15"])
def test_safeguards_cost_under_0_05_db(data, default, name, tmp_path):
    for path in sorted((data / "test" / name).iterdir())[:4]:
        (tmp_path / path.name).symlink_to(path)
    safeguarded, bare = evaluate(tmp_path, [*default, *load_methods("gwnet-fast", safeguards=False)])
    assert safeguarded.psnr > bare.psnr - 0.05
    assert bare.psnr > bare.compute_mean("input_psnr") + 1


@pytest.mark.slow
def test_evaluate_loads_keras_file(photos, tmp_path):
    network = tfwave.models.GWNet((8, 8, 8), (1, 1, 1))
    network.save(tmp_path / "model.keras")
    from_file, in_memory = evaluate(photos, [tmp_path / "model.keras", network])
    assert from_file.model == str(tmp_path / "model.keras")
    assert from_file.psnr == pytest.approx(in_memory.psnr)
    assert (from_file.parameters, from_file.multiply_adds) == (
        network.count_params(),
        tfwave.models.count_macs(network),
    )


@pytest.mark.slow
def test_evaluate_accepts_functional_model(photos):
    import keras

    image = keras.Input((None, None, 1))
    box = keras.layers.Conv2D(1, 3, padding="same", kernel_initializer=keras.initializers.Constant(1 / 9))
    (result,) = evaluate(photos, keras.Model(image, box(image), name="box"), 50)
    assert (result.model, result.parameters, result.multiply_adds) == ("box", 10, 27)
    assert result.psnr > result.compute_mean("input_psnr") + 5


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "preset"), [(1, "mwdcnn-gray"), (3, "mwdcnn-color")])
def test_family_complexity_matches_selected_network(channels, preset):
    (method,), network = load_methods("mwdcnn"), tfwave.load_model(preset)
    parameter_count, macs = method.get_complexity(channels)
    assert parameter_count == network.count_params()
    assert macs == pytest.approx(tfwave.models.count_macs(network), rel=0.01)


@pytest.mark.slow
def test_evaluate_scores_user_model_bare_by_default(photos):
    import keras

    image = keras.Input((None, None, 3))
    biased = keras.Model(image, image + 25 / 255, name="biased")
    (bare,), (safeguarded,) = evaluate(photos, biased, 5), evaluate(photos, biased, 5, safeguards=True)
    assert (bare.label, safeguarded.label) == ("biased (bare)", "biased (safeguarded)")
    assert bare.psnr == pytest.approx(20 * np.log10(255 / np.hypot(25, 5)), abs=0.2)
    assert safeguarded.psnr > bare.psnr + 5


@pytest.mark.slow
def test_paper_preset_is_bare_and_equals_keras_call(photos):
    (method,), noisy = load_methods("mwdcnn-color", "float32"), next(iter(Dataset(photos))).clean[:21, :35]
    expected = np.asarray(tfwave.load_model("mwdcnn-color")(noisy[None], noisy[None].mean((1, 2))))[0]
    assert method.mode == "bare"
    assert np.abs(method.denoise(noisy, None) - expected).max() < 1e-4


@pytest.mark.slow
def test_run_bare_network_tiles_large_image(monkeypatch):
    import keras

    image = keras.Input((None, None, 1))
    model = keras.Model(image, keras.layers.Conv2D(1, 5, padding="same")(image))
    (method,), noisy = (
        load_methods(model, "float32"),
        np.random.default_rng(0).random((333, 290, 1), "float32"),
    )
    expected = method.denoise(noisy, None)
    monkeypatch.setattr(bare_networks, "TILE_SIZE", 100)
    assert np.abs(method.denoise(noisy, None) - expected).max() < 1e-5


def test_evaluate_rejects_unknown_model(photos):
    with pytest.raises(InputError, match="gwnet-slow"):
        evaluate(photos, "gwnet-slow")
