"""saved_models/ must hold the current default model. scripts/refresh_saved_model.py updates it.

The predictions go through the `served` fixture, because loading this export takes long.
"""

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfwave
from tests.export.reference import assert_matches, create_edge_case_images
from tests.sample_images import photograph, with_noise
from tfwave.export.signature_specs import SIGNATURE_SPECS
from tfwave.export.warmup import read_warmup, write_warmup
from tfwave.models import load_networks
from tfwave.presets import DEFAULT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local():
    return tfwave.Denoiser(precision="float32")


def create_mosaic(pattern, height=121, width=131):
    scene, mosaic = photograph(height, width) * [0.6, 1, 0.4], np.empty((height, width))
    for index, color in enumerate(pattern):
        sites = np.s_[index // 2 :: 2, index % 2 :: 2]
        mosaic[sites] = scene[sites][..., "RGB".index(color)]
    return with_noise(mosaic, 5)[..., None]


def test_committed_export_has_current_weights(default_export):
    """Compares the values in any order and without padding. The predictions below check their positions."""
    checkpoint = tf.train.load_checkpoint(str(default_export / "1" / "variables" / "variables"))
    names = [name for name in checkpoint.get_variable_to_shape_map() if name.startswith("weights/")]
    weights = [weight for network in load_networks(DEFAULT).values() for weight in network.get_weights()]
    actual, expected = (
        np.sort(np.concatenate([array[array != 0] for array in arrays]))
        for arrays in (map(checkpoint.get_tensor, names), weights)
    )
    np.testing.assert_array_equal(actual, expected)


def test_committed_export_has_current_signatures_and_no_xla(default_export, tmp_path):
    content = (default_export / "1" / "saved_model.pb").read_bytes()
    (graph,) = SavedModel.FromString(content).meta_graphs
    for name, spec in SIGNATURE_SPECS.items():
        signature = graph.signature_def[name]
        for infos, tensors in ((signature.inputs, spec.inputs), (signature.outputs, [spec.output])):
            actual = {alias: (info.dtype, len(info.tensor_shape.dim)) for alias, info in infos.items()}
            assert actual == {t.name: (t.dtype.as_datatype_enum, t.shape.rank) for t in tensors}, name
    write_warmup(tmp_path, SIGNATURE_SPECS, 1)
    assert read_warmup(default_export / "1") == read_warmup(tmp_path)
    assert b"_XlaMustCompile" not in content


def test_serving_default_has_current_safeguards(served, predict):
    for name, image in create_edge_case_images().items():
        for planes in (image, image[..., :1]):
            assert_matches(predict(served.address, image=planes[None])[0], planes, DEFAULT, name)


def test_uint8_matches_and_conserves_low_count_flux(served, predict):
    images = create_edge_case_images()
    for image in ((images["plain"] * 255).astype("uint8"), images["photons"].astype("uint8")):
        (result,) = predict(served.address, "uint8", image=image[None])
        assert_matches(result, image, DEFAULT)
        assert result.mean() == pytest.approx(image.mean(), rel=0.03)


@pytest.mark.parametrize("frame_count", [1, 2, 7])
def test_stack_matches_library(served, predict, local, frame_count):
    scene = photograph(100, 120, gray=True)
    frames = [scene[2 * index : 2 * index + 65, index : index + 81] for index in range(frame_count)]
    if frame_count > 2:
        frames[4] = frames[4][::-1, ::-1]  # Unrelated to its neighbors.
    stack = with_noise(np.stack(frames))
    (result,) = predict(served.address, "stack", image=stack[None, ..., None])[..., 0]
    np.testing.assert_allclose(result, local(stack, "TYX"), atol=1e-3)
    assert (np.abs(result - local(stack, "CYX")).max() > 0.01) == (frame_count > 1)


@pytest.mark.parametrize("pattern", ["RGGB", "grbg", "GBRG", "BGGR", "none"])
def test_mosaic_matches_library(served, predict, local, pattern):
    mosaic = create_mosaic("RGGB" if pattern == "none" else pattern.upper())
    (result,) = predict(served.address, "mosaic", image=mosaic[None], pattern=[pattern.encode()])
    np.testing.assert_allclose(result, local.replace(mosaic=pattern)(mosaic), atol=1e-3)


def test_untagged_mosaic_is_detected_as_in_library(served, predict, local):
    images = np.stack([create_mosaic("GBRG"), with_noise(photograph(121, 131, gray=True))[..., None]])
    expected = np.stack([local(image) for image in images])
    assert np.abs(expected[0] - local.replace(mosaic="none")(images[0])).max() > 0.01
    np.testing.assert_allclose(predict(served.address, image=images), expected, atol=1e-3)
    (result,) = predict(served.address, "stack", image=images[None])
    np.testing.assert_allclose(result, local(images[..., 0], "TYX")[..., None], atol=1e-3)


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        ("stack", {"image": np.zeros((1, 2, 4, 4, 3), "float32")}, "frames x height x width x 1"),
        ("stack", {"image": np.zeros((1, 70_000, 1, 1, 1), "float32")}, "limit of 64 megapixels"),
        ("mosaic", {"image": np.zeros((1, 4, 4, 1), "float32"), "pattern": [b"RGBG"]}, "one of RGGB"),
        ("mosaic", {"image": np.zeros((1, 4, 4, 3), "float32"), "pattern": [b"RGGB"]}, "channels one of 1"),
    ],
)
def test_stack_and_mosaic_reject_invalid_input(served, predict, signature, inputs, message):
    with pytest.raises(grpc.RpcError, match=message) as caught:
        predict(served.address, signature, **inputs)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
