"""The choice between float32 and the input's dtype, with the real denoiser."""

import numpy as np
import pytest
import tifffile
from skimage import data as samples

import tfwave
from tfwave.batch import denoise_file
from tfwave.batch.output_dtype import promote_dtype, read_samples
from tfwave.images import open_image

SCENE = samples.cell()[380:428, 400:448] / 255


def denoise_tiff(pixels, **options):
    """Return the denoised pixels of a TIFF that is written with `options`, and its notes."""
    tifffile.imwrite("a.tif", pixels.astype("uint16"), **options)
    result = denoise_file("a.tif", "b.tif", tfwave.Denoiser())
    return tifffile.imread("b.tif"), "; ".join(result.notes)


@pytest.mark.parametrize(("photons", "expected"), [(2, "float32"), (3000, "uint16")])
def test_last_channel_is_sampled(photons, expected):
    clean = np.stack([[SCENE * 3000] * 9, [SCENE * photons] * 9])
    noisy = np.random.default_rng(0).poisson(clean)
    denoised, notes = denoise_tiff(noisy, ome=True, metadata={"axes": "CZYX"})
    assert (denoised.dtype, "wrote float32" in notes) == (expected, expected == "float32")


def test_dim_stack_with_blank_first_planes_is_promoted():
    noisy = np.random.default_rng(0).poisson([SCENE * 2 * (index >= 8) for index in range(21)])
    assert denoise_tiff(noisy, metadata={"axes": "TYX"})[0].dtype == "float32"


def test_imagej_calibration_prevents_promotion():
    """ImageJ stores signed 16-bit pixels with an offset of 32768, which it would not apply to floats."""
    noisy = np.random.default_rng(0).poisson(SCENE * 2) + 32768
    denoised, notes = denoise_tiff(noisy, imagej=True, metadata={"cf": 0, "c0": -32768.0, "c1": 1.0})
    assert denoised.dtype == "uint16"
    assert denoised.mean() == pytest.approx(noisy.mean(), abs=0.05)
    assert notes.startswith(
        "kept uint16 to preserve ImageJ's intensity calibration; --dtype float32 would gain"
    )


def test_vendor_calibration_tag_prevents_promotion():
    noisy = np.random.default_rng(0).poisson(SCENE * 2)
    denoised, notes = denoise_tiff(noisy, extratags=[(33471, "B", 8, bytes(8), True)])
    assert (denoised.dtype, "preserve the tag OlympusINI" in notes) == ("uint16", True)


def test_bright_czi_sample_keeps_dtype(data):
    pytest.importorskip("czifile", reason="needs the 'scientific' extra")
    path = data / "vendor/CellDivision_T3_Z5_CH2_X240_Y170.czi"
    with open_image(path) as reader:
        windows, _ = read_samples(reader, reader.frames(), "auto")
        assert promote_dtype(tfwave.Denoiser(), windows)[1] == []
