import itertools
import tracemalloc

import keras
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from tfwave import data as datasets
from tfwave import noise
from tfwave.data.batch_loader import BatchLoader, normalize_patches
from tfwave.data.image_loading import find_samples, read_images
from tfwave.data.neighbors import create_neighbor_sampler
from tfwave.data.patch_sampler import PatchSampler
from tfwave.errors import InputError
from tfwave.inference import Denoiser
from tfwave.models import GWNet
from tfwave.tiling import NetworkSpec, TilingSpec

rng = np.random.default_rng(0)


def save_image(path, pixels=None):
    pixels = rng.integers(0, 256, (24, 32, 3), "uint8") if pixels is None else pixels
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, photometric="minisblack")
    else:
        Image.fromarray(pixels).save(path)
    return pixels


def take_batches(batches, count=1):
    return [np.concatenate(array) for array in zip(*itertools.islice(batches, count), strict=True)]


@pytest.mark.slow
def test_noisy_patches_train_with_plain_fit(tmp_path):
    save_image(tmp_path / "a.PNG", np.full((24, 32, 3), 100, "uint8"))
    keras.utils.set_random_seed(0)
    model = GWNet((16,), (1,))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    batches = datasets.noisy_patches(tmp_path, patch_size=16, batch_size=4, sigma=25)
    assert model.fit(batches, epochs=2, steps_per_epoch=50, verbose=0).history["loss"][1] < (12 / 255) ** 2


def test_noisy_patches_cover_all_orientations_with_new_noise(tmp_path):
    pixels = save_image(tmp_path / "a.png", rng.integers(0, 256, (8, 8, 3), "uint8"))
    noisy, clean = take_batches(datasets.noisy_patches(tmp_path, 8, 4, sigma=10), 70)
    expected = {np.rot90(array, turns).tobytes() for array in (pixels, pixels[::-1]) for turns in range(4)}
    assert {np.rint(patch * 255).astype("uint8").tobytes() for patch in clean} == expected
    assert len({(y - x).round(4).tobytes() for y, x in zip(noisy, clean, strict=True)}) == 280
    assert (noisy - clean).std() == pytest.approx(10 / 255, rel=0.02)


def test_sampler_covers_all_positions_and_weights_by_area(tmp_path):
    save_image(tmp_path / "a.png", np.arange(100, dtype="uint8").reshape(10, 10))
    save_image(tmp_path / "b.png", np.full((15, 20), 255, "uint8"))
    origins = (
        PatchSampler(find_samples("clean", tmp_path), 8)
        .sample_patches(rng.random((2000, 4)))
        .min((1, 2, 3, 4))
    )
    assert set(origins) == {0, 1, 2, 10, 11, 12, 20, 21, 22, 255}
    assert (origins == 255).mean() == pytest.approx(0.75, abs=0.03)


def test_noisy_patches_are_seeded_and_sharded(tmp_path):
    save_image(tmp_path / "a.png")

    def load_batch(**kwargs):
        return take_batches(datasets.noisy_patches(tmp_path, 8, 4, **kwargs))

    np.testing.assert_array_equal(load_batch(), load_batch())
    assert not np.allclose(load_batch()[1], load_batch(seed=1)[1])
    (noisy0, clean0), (noisy1, clean1) = load_batch(shard=(0, 2)), load_batch(shard=(1, 2))
    np.testing.assert_array_equal(np.concatenate([clean0, clean1]), load_batch()[1])
    assert not np.allclose(noisy0 - clean0, noisy1 - clean1, atol=0.01)


def test_batch_loader_resumes_at_any_step(tmp_path):
    save_image(tmp_path / "a.png")
    loader = BatchLoader(PatchSampler(find_samples("clean", tmp_path), 8), 2)
    np.testing.assert_array_equal(
        take_batches(loader.create_batches(lambda patches, _: normalize_patches(patches), 37), 40)[0],
        take_batches(loader.create_batches(lambda patches, _: normalize_patches(patches)), 77)[0][74:],
    )


def test_read_images_normalizes_each_frame(tmp_path):
    stack = rng.integers(1000, 1200, (5, 8, 8), "uint16")
    save_image(tmp_path / "stack.tif", stack)
    images = np.array(list(read_images((tmp_path / "stack.tif",))))[..., 0, 0]
    low, span = stack.min((1, 2), keepdims=True), np.ptp(stack, (1, 2), keepdims=True)
    np.testing.assert_allclose(images, (stack - low) / span, atol=1e-6)


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("star", [0, 60_000])
def test_read_images_normalizes_like_inference(tmp_path, star, conditioned):
    pixels, seen = rng.poisson(np.linspace(300, 900, 64), (64, 64)).astype("uint16"), []
    pixels[9:12, 9:12] += star

    class Spy:
        workers, version = 1, 0

        def estimate_profile(self, blocks, noise_scale):
            return np.ones((len(blocks), 65), "float32")

        def get_spec(self, channels):
            return NetworkSpec(TilingSpec(0, 1, 256), conditioned) if channels in (1, 3) else None

        def get_stream_count(self):
            return 1

        def run(self, tiles, mean):
            seen.append(tiles.copy())
            return tiles

    save_image(tmp_path / "a.tif", pixels)
    Denoiser(Spy())(pixels)
    (image,) = read_images((tmp_path / "a.tif",), is_noisy=True, conditioned=conditioned)
    np.testing.assert_allclose(image[:, :, 0], seen[0][0], atol=1e-4)
    assert image.std() > 0.1


def test_noisy_patches_mix_dtypes_and_exclude_alpha_and_nan(tmp_path):
    with_gaps = np.linspace(-5, 900, 64, dtype="float32").reshape(8, 8)
    with_gaps[3, 3], with_gaps[4, 5] = np.nan, np.inf
    save_image(tmp_path / "float.tif", with_gaps)
    save_image(tmp_path / "empty.tif", np.full((8, 8), np.nan, "float32"))
    save_image(tmp_path / "rgba.png", np.full((8, 8, 4), (51, 102, 153, 9), "uint8"))
    with pytest.warns(UserWarning, match="empty.tif"):
        _, clean = take_batches(datasets.noisy_patches(tmp_path, 8, 32))
    gray = np.ptp(clean, axis=-1).max((1, 2)) == 0
    assert (clean[gray].min(), clean[gray].max()) == (0, 1)
    np.testing.assert_allclose(clean[~gray] / [0.2, 0.4, 0.6], 1, rtol=1e-6)


def test_sampler_infers_channels(tmp_path):
    save_image(tmp_path / "gray" / "a.png", np.zeros((8, 8), "uint8"))
    save_image(tmp_path / "red" / "a.png", np.full((8, 8, 3), (255, 0, 0), "uint8"))
    assert PatchSampler(find_samples("clean", tmp_path / "gray"), 8).channels == 1
    assert PatchSampler(find_samples("clean", tmp_path / "gray"), 8, 3).sample_patches(
        rng.random((1, 4))
    ).shape == (1, 8, 8, 1, 3)
    assert set(
        PatchSampler(find_samples("clean", tmp_path / "red"), 8, 1).sample_patches(rng.random((1, 4))).ravel()
    ) == {76}


def test_sampler_memory_maps_images(tmp_path):
    save_image(tmp_path / "stack.tif", np.zeros((200, 256, 256), "uint16"))
    tracemalloc.start()
    sampler = PatchSampler(find_samples("clean", tmp_path), 8, cache=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(image.nbytes for image in sampler.images) / 5
    assert [path.name for path in tmp_path.iterdir()] == ["stack.tif"]


@pytest.mark.parametrize("pixels", [np.zeros((40, 50, 3), "uint8"), np.zeros((40, 50), "uint16")])
def test_sampler_adds_resized_and_synthetic_images(tmp_path, pixels):
    save_image(tmp_path / "a.png", pixels)
    sampler = PatchSampler(find_samples("clean", tmp_path), 24, scales=(1, 0.6, 0.5))
    assert [image.shape[:2] for image in sampler.images] == [(40, 50), (24, 30)]
    sampler.add_synthetic_images(0.3, 6, seed=0)
    assert [image.shape for image in sampler.images[2:]] == [(224, 224, 1, sampler.channels)] * 6
    sampler.images[2:] = [image + 1 for image in sampler.images[2:]]
    assert sampler.sample_patches(rng.random((2000, 4))).any((1, 2, 3, 4)).mean() == pytest.approx(
        0.3, abs=0.03
    )


@pytest.mark.parametrize(
    ("noisy", "clean", "directories"),
    [("a_real.png", "a_mean.png", ["."]), ("x/a.png", "y/a.bmp", ["x", "y"])],
)
def test_paired_patches_are_aligned(tmp_path, noisy, clean, directories):
    save_image(tmp_path / noisy, 255 - save_image(tmp_path / clean))
    inputs, targets = take_batches(
        datasets.paired_patches(*(tmp_path / name for name in directories), patch_size=8)
    )
    np.testing.assert_allclose(inputs, 1 - targets, atol=1e-6)
    assert targets.std() > 0.2


@pytest.mark.parametrize("stored", [np.float32, lambda x: np.float32(x / 255), lambda x: np.uint16(x) * 257])
def test_read_images_matches_units_of_pair(tmp_path, stored):
    save_image(
        tmp_path / "a_mean.tif",
        stored(save_image(tmp_path / "a_real.tif", rng.integers(5, 60, (8, 8), "uint8"))),
    )
    (image,) = read_images(find_samples("pairs", tmp_path)[0])
    np.testing.assert_allclose(image[:, :, 0], image[:, :, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("clean", "message"),
    [
        (np.ones((8, 9), "uint16"), "differ in size"),
        (np.ones((2, 8, 8), "uint16"), "number of frames"),
        (np.full((8, 8), 50, "float32"), "same units"),
    ],
)
def test_paired_patches_reject_mismatched_pair(tmp_path, clean, message):
    save_image(tmp_path / "a_real.tif", np.ones((8, 8), "uint16"))
    save_image(tmp_path / "a_mean.tif", clean)
    with pytest.raises(InputError, match=rf"a_real.tif and .*a_mean.tif.*{message}"):
        datasets.paired_patches(tmp_path, patch_size=8)


def test_neighbor_sampler_selects_all_adjacent_pairs():
    corner = np.tile([[0, 1], [2, 3]], (20, 20)).astype("float32")[None, ..., None]
    arrays = create_neighbor_sampler(corner.shape, noise.BatchRandomGenerator(0, 1))(corner)
    pairs = set(zip(*(np.ravel(array).tolist() for array in arrays), strict=True))
    assert pairs == {(0, 1), (1, 0), (0, 2), (2, 0), (1, 3), (3, 1), (2, 3), (3, 2)}


def test_neighbor_patches_reject_correlated_noise(tmp_path):
    white = rng.normal(0, 20, (64, 64))
    save_image(tmp_path / "white" / "a.png", (128 + white).astype("uint8"))
    inputs, targets = take_batches(datasets.neighbor_patches(tmp_path / "white", 8, 32))
    assert inputs.shape == (32, 8, 8, 1)
    assert (inputs - targets).std() == pytest.approx(2**0.5 * 20 / 255, rel=0.06)
    for name, sigma in (("blurred", 0.7), ("smeared", (0, 0.7))):
        save_image(tmp_path / name / "a.png", (128 + ndimage.gaussian_filter(white, sigma)).astype("uint8"))
        with pytest.raises(InputError, match="adjacent pixels are correlated"):
            datasets.neighbor_patches(tmp_path / name, 8)


def test_noisy_patches_reject_incomplete_pairs(tmp_path):
    for name in ("a_real.png", "a_MEAN.png", "b_real.png"):
        save_image(tmp_path / name)
    with pytest.raises(InputError, match="has clean counterparts"):
        datasets.noisy_patches(tmp_path, 8)


def test_patches_reject_unusable_directory(tmp_path):
    save_image(tmp_path / "a.denoised.png")
    with pytest.raises(InputError, match="contains no images"):
        datasets.noisy_patches(tmp_path)
    save_image(tmp_path / "a.png")
    with pytest.raises(InputError, match="no image is large enough for a patch of 48"):
        datasets.noisy_patches(tmp_path)
    with pytest.raises(InputError, match="contains no pairs"):
        datasets.paired_patches(tmp_path)
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"b\.png"):
        datasets.noisy_patches(tmp_path, 8)
