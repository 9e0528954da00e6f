import numpy as np
import pytest
from scipy import ndimage

from tfwave.errors import InputError, TfwaveError
from tfwave.evaluation import Method, evaluate
from tfwave.evaluation.onnx_models import OnnxDenoiser

onnx = pytest.importorskip("onnx", reason="needs the 'onnx' extra")

BLUR = "AveragePool<kernel_shape=[3,1], pads=[1,0,1,0], count_include_pad=1>"
IMAGE = np.random.default_rng(0).random((13, 22, 3), np.float32)


@pytest.fixture
def write_model(tmp_path):
    def write(inputs, body):
        text = f'<ir_version: 9, opset_import: ["": 18]> net ({inputs}) => (float[A,B,C,D] y) {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), path := tmp_path / "peer.ONNX", "protobuf")
        return path

    return write


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[1,3,H,W] x", f"y = {BLUR}(x)"),
        ("float[N,1,H,W] x", f"y = {BLUR}(x)"),
        (
            "float[N,H,W,3] x",
            f"a = Transpose<perm=[0,3,1,2]>(x) b = {BLUR}(a) y = Transpose<perm=[0,2,3,1]>(b)",
        ),
    ],
    ids=["nchw", "nchw-gray", "nhwc"],
)
def test_evaluate_scores_onnx_file_in_either_layout(write_model, photos, inputs, body):
    reference = Method("scipy", lambda noisy, _: ndimage.uniform_filter(noisy, (3, 1, 1), mode="constant"))
    actual, expected = evaluate(photos, [write_model(inputs, body), reference])
    assert actual.psnr == pytest.approx(expected.psnr, abs=1e-4)
    assert actual.label.endswith("peer.ONNX (as exported)")


def test_onnx_denoiser_pads_to_required_multiple(write_model):
    body = "a = SpaceToDepth<blocksize=8>(x) y = DepthToSpace<blocksize=8>(a)"
    assert np.array_equal(OnnxDenoiser(write_model("float[1,3,H,W] x", body))(IMAGE, 25), IMAGE)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N,3,H,W] x, float[N,1,1,1] sigma", "y = Add(x, sigma)"),
        ("float[N,3,H,W] x, float[N,1,H,W] sigma", "y = Add(x, sigma)"),
        ("float[N,3,H,W] x, float sigma", "y = Add(x, sigma)"),
        ("float[N,2,H,W] x", "a, b = Split<axis=1, num_outputs=2>(x) y = Add(a, b)"),
    ],
)
def test_onnx_denoiser_passes_sigma_to_non_blind_network(write_model, inputs, body):
    denoiser = OnnxDenoiser(write_model(inputs, body))
    assert denoiser.takes_sigma
    assert denoiser(IMAGE, 51) == pytest.approx(IMAGE + 0.2)


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float[1,3,64,64] x", "y = Identity(x)", "dynamic height and width"),
        ("uint8[1,3,H,W] x", "y = Cast<to=1>(x)", r"takes x: tensor\(uint8\)"),
        ("float[1,3,H,W] x", "y = Concat<axis=2>(x, x)", "must return the shape"),
        ("float[1,3,H,W] x", "y = Unknown(x)", "cannot load the ONNX model"),
    ],
)
def test_onnx_denoiser_rejects_unsupported_model(write_model, inputs, body, message):
    with pytest.raises(InputError, match=message):
        OnnxDenoiser(write_model(inputs, body))


def test_evaluate_rejects_color_onnx_model_on_gray_images(write_model, photos):
    with pytest.raises(TfwaveError, match=r"a\.png.*takes RGB images"):
        evaluate(photos, write_model("float[1,3,H,W] x", "y = Identity(x)"), gray=True)


def test_evaluate_names_missing_onnx_file(photos):
    with pytest.raises(InputError, match=r"absent\.onnx"):
        evaluate(photos, "absent.onnx")
