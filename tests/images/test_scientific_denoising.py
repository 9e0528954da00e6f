"""What the TIFF and FITS readers declare must reach the denoiser."""

import numpy as np
import pytest
import tifffile
from skimage import data as samples

import tfwave
from tfwave.batch import denoise_file

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def denoiser():
    return tfwave.Denoiser(precision="float32")


def create_noisy_stack(*shape):
    noise = np.random.default_rng(0).normal(0, 40, (*shape, 64, 64))
    return (1000 + 4.0 * samples.coins()[32:96, 32:96] + noise).astype("float32")


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", -9999), ("uint16", 0)])
def test_denoise_file_keeps_nodata(tmp_path, denoiser, dtype, nodata):
    plane = create_noisy_stack().astype(dtype)
    plane[mask := np.random.default_rng(1).random(plane.shape) < 0.01] = nodata
    tifffile.imwrite(path := tmp_path / "a.tif", plane, extratags=[(42113, "s", 0, str(nodata), True)])
    output = tifffile.imread(denoise_file(path, tmp_path / "b.tif", denoiser).output)
    np.testing.assert_array_equal(output == nodata, mask)
    assert 10 < (output[~mask] - plane[~mask].astype(float)).std() < 45


def test_denoise_file_keeps_premultiplied_color_within_alpha(tmp_path, denoiser):
    alpha = np.clip((24 - np.hypot(*np.mgrid[-32:32, -32:32])) / 8, 0, 1)[..., None]
    color = np.clip(
        samples.chelsea()[:64, :64] + np.random.default_rng(0).normal(130, 20, (64, 64, 3)), 0, 255
    )
    pixels = np.dstack([color * alpha, 255 * alpha]).round().astype("uint8")
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, extrasamples=["assocalpha"])
    output = tifffile.imread(denoise_file(path, tmp_path / "b.tif", denoiser).output)
    assert (output[..., :3] <= output[..., 3:]).all()
    assert (output != pixels).any(axis=(0, 1)).tolist() == [True, True, True, False]


@pytest.mark.parametrize("is_reordered", [False, True])
def test_denoise_file_uses_neighbors_within_each_channel(tmp_path, denoiser, monkeypatch, is_reordered):
    if is_reordered:
        monkeypatch.setattr("tfwave.images.ordering.MAX_INTERLEAVED_BYTES", 0)
    stack = create_noisy_stack(4, 2)
    tifffile.imwrite(path := tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    output = tifffile.imread(denoise_file(path, tmp_path / "b.tif", denoiser).output)
    for channel in range(2):
        np.testing.assert_allclose(output[:, channel], denoiser(stack[:, channel], "TYX"), atol=0.5)
    assert np.abs(output[0, 0] - denoiser(stack[0, 0])).max() > 5


def test_denoise_file_reduces_error_of_tagged_mosaic(tmp_path, denoiser):
    fits, rgb = pytest.importorskip("astropy.io.fits"), samples.chelsea()[100:196, 150:246] * [4, 16, 8]
    clean = np.take_along_axis(rgb, np.tile([[1, 2], [0, 1]], (48, 48))[..., None], -1)[..., 0]
    noisy = (clean + np.random.default_rng(0).normal(0, 100, clean.shape)).astype("float32")
    fits.writeto(path := tmp_path / "a.fits", noisy, fits.Header({"BAYERPAT": "GBRG"}))
    output, header = fits.getdata(denoise_file(path, tmp_path / "b.fits", denoiser).output, header=True)
    assert (output - clean).std() < 0.8 * (noisy - clean).std()
    assert f"tfwave {tfwave.__version__}" in str(header["HISTORY"])
