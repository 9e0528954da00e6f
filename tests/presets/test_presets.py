import functools
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.sample_images import photograph, with_noise
from tfwave import presets
from tfwave.inference import get_local_engine
from tfwave.models import count_macs, load_model
from tfwave.models.weights import save_weights
from tfwave.safeguards import NUMPY
from tfwave.safeguards.noise_blocks import sample_noise_blocks

load_cached_model = functools.cache(load_model)


@pytest.mark.parametrize("name", ["mwdcnn-color", "mwdcnn-gray", "mwrdcnn-gray"])
@pytest.mark.slow
def test_preset_reproduces_reference_output(name):
    """The references are the outputs of release 0.2.0."""
    reference = np.load(Path(__file__).with_name("reference_outputs.npz"))
    network = load_cached_model(name)
    noisy = reference["input"][..., : network.channels]
    np.testing.assert_allclose(network(noisy), reference[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", presets.PRESETS.values(), ids=presets.PRESETS)
@pytest.mark.slow
def test_catalog_matches_network(preset):
    network = load_cached_model(preset.name)
    assert network.count_params() == preset.parameters
    assert count_macs(network) == pytest.approx(preset.multiply_adds, rel=0.01)


@pytest.mark.slow
def test_save_weights_round_trips_preset(tmp_path):
    save_weights(load_cached_model(presets.DEFAULT), tmp_path / "again.npz")
    shipped, again = np.load(presets.PRESETS[presets.DEFAULT].weights), np.load(tmp_path / "again.npz")
    assert set(shipped) == set(again)
    assert all(np.array_equal(shipped[name], again[name]) for name in shipped)


def test_find_preset_selects_family_member_by_kind():
    def get_names(name):
        return [getattr(presets.find_preset(name, kind), "name", None) for kind in presets.NetworkKind]

    assert get_names("MWDCNN") == ["mwdcnn-gray", "mwdcnn-color", None, None]
    assert get_names("gwnet_fast") == ["gwnet-gray", "gwnet-fast", "gwnet-bayer", "gwnet-stack"]
    assert get_names("gwnet-gray") == ["gwnet-gray", "gwnet-gray", None, None]
    assert presets.find_preset("gwnet-stack").name == "gwnet-stack"


def test_model_source_fingerprint_is_crc32_of_weight_files():
    """Provenance records of 0.2.0 store this value."""
    content = b"".join(presets.PRESETS[f"mwdcnn-{kind}"].weights.read_bytes() for kind in ("color", "gray"))
    assert presets.ModelSource.resolve("MWDCNN").compute_fingerprint() == zlib.crc32(content)


@pytest.mark.parametrize("name", [name for name in presets.PRESETS if name.startswith("gwnet")])
@pytest.mark.slow
def test_prebuilt_graph_matches_keras(name):
    """If this fails, run scripts/build_graphs.py."""
    pytest.importorskip("openvino")
    from tfwave.inference.runtimes.prebuilt_graphs import read_spec

    network, engine = load_cached_model(name), get_local_engine(name, "float32", "openvino")
    for channels in (
        kind for kind in presets.NetworkKind if presets.find_preset(name, kind) is presets.PRESETS[name]
    ):
        assert read_spec(presets.PRESETS[name], channels) == network.spec
        tiles = with_noise(np.stack([photograph(40, 56, gray=True)[..., None].repeat(channels, -1)] * 2))
        context = tiles.mean((1, 2))
        if network.conditioned:
            blocks, noise_scale = sample_noise_blocks(NUMPY, tiles), np.float32([1, 2])
            context = engine.estimate_profile(blocks, noise_scale)
            np.testing.assert_allclose(context, network.compute_profile(blocks, noise_scale), atol=1e-4)
        np.testing.assert_allclose(engine.run(tiles, context), network(tiles, context), atol=2e-5)
