import numpy as np
import pytest
import tifffile
from scipy import ndimage

from tfwave.data.frame_windows import FrameWindowSampler
from tfwave.data.image_loading import read_planes
from tfwave.data.patch_dataset import PatchDataset
from tfwave.errors import InputError

rng = np.random.default_rng(0)


def write_stack(path, pixels, axes="TYX", **options):
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": axes}, **options)
    return path


def test_windows_are_mirrored_and_stay_within_a_sequence(tmp_path):
    time, depth, channel = np.mgrid[:4, :2, :2]
    levels = (time + 10 * depth + 100 * channel).astype("uint8")
    path = write_stack(tmp_path / "a.tif", levels[..., None, None] * np.ones((8, 8), "uint8"), "TZCYX")
    patches = FrameWindowSampler([(path,)], 8, 5).sample_patches(rng.random((300, 4)))
    actual = {tuple(window) for window in np.rint(patches[:, 0, 0, 0] * 255).astype(int).tolist()}
    windows = np.array([[2, 1, 0, 1, 2], [1, 0, 1, 2, 3], [0, 1, 2, 3, 2], [1, 2, 3, 2, 1]])
    assert actual == {tuple(window + offset) for window in windows for offset in (0, 10, 100, 110)}


def test_windows_share_one_normalization_and_orientation(tmp_path):
    scene = rng.integers(1000, 2000, (16, 16))
    path = write_stack(tmp_path / "a.tif", (scene + 50 * np.arange(5)[:, None, None]).astype("uint16"))
    patches = FrameWindowSampler([(path,)], 8, 3, conditioned=True).sample_patches(rng.random((40, 4)))
    steps = np.abs(np.diff(patches, axis=-1))
    np.testing.assert_allclose(steps, steps.mean(), rtol=1e-3)
    assert steps.mean() / patches[..., 1].std() == pytest.approx(50 / scene.std(), rel=0.15)


def test_paired_windows_target_the_center_frame(tmp_path):
    stack = rng.integers(0, 256, (6, 8, 8), "uint8")
    sample = write_stack(tmp_path / "a.tif", stack), write_stack(tmp_path / "b.tif", 255 - stack)
    inputs, target = PatchDataset("pairs", [sample], 8, frames=5).sample_pairs(16, seed=0)
    np.testing.assert_allclose(target, 1 - inputs[..., 2:3], atol=1e-6)


def test_noisy_windows_require_independent_frames_but_not_pixels(tmp_path):
    white = rng.normal(1000, 50, (30, 16, 16)).astype("float32")

    def check_stack(sigma):
        path = write_stack(tmp_path / "a.tif", ndimage.gaussian_filter(white, sigma))
        PatchDataset("noisy", [(path,)], 16, frames=5).check_trainable(pytest.fail)

    check_stack((0, 1, 1))
    with pytest.raises(InputError, match="adjacent frames are correlated"):
        check_stack((1, 0, 0))


def test_read_planes_fills_nodata(tmp_path):
    pixels = np.full((8, 8), 5, "float32")
    pixels[2, 3] = -9999
    path = write_stack(tmp_path / "a.tif", pixels, "YX", extratags=[(42113, "s", 0, "-9999", True)])
    ((key, image),) = read_planes((path,))
    assert (key, set(image.ravel())) == (None, {5})
