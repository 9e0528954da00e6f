import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from tfwave.errors import InputError
from tfwave.evaluation import Dataset


def test_dataset_recurses_and_skips_denoised_outputs(photos, write_image):
    write_image(photos / "a.denoised.png")
    (photos / "notes.txt").write_text("not an image")
    dataset = Dataset(photos)
    assert [sample.name for sample in dataset] == ["a.png", "b.PNG", "more/c.bmp"]
    assert (dataset.name, dataset.channels, dataset.paired, len(dataset)) == ("photos", 3, False, 3)


def test_dataset_resolves_name_of_current_directory(photos, monkeypatch):
    monkeypatch.chdir(photos)
    assert Dataset(".").name == "photos"


def test_dataset_gray_is_rounded_luma(photos):
    expected = np.asarray(Image.open(photos / "a.png").convert("L"))
    assert np.abs(next(iter(Dataset(photos, gray=True))).clean[..., 0] * 255 - expected).mean() < 0.01


def test_dataset_ignores_bit_depth_and_alpha(photos, tmp_path):
    pixels = np.asarray(Image.open(photos / "a.png"))
    (tmp_path / "forms").mkdir()
    Image.fromarray(pixels).convert("RGBA").save(tmp_path / "forms" / "alpha.png")
    tifffile.imwrite(tmp_path / "forms" / "deep.tif", pixels.astype(np.uint16) * 257, photometric="rgb")
    tifffile.imwrite(tmp_path / "forms" / "float.tif", pixels / np.float32(255), photometric="rgb")
    assert np.allclose(
        [sample.clean for sample in Dataset(tmp_path / "forms")], [pixels / 255] * 3, atol=1e-6
    )


def test_dataset_yields_one_sample_per_frame(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((2, 16, 16), np.uint8), photometric="minisblack")
    assert [sample.name for sample in Dataset(tmp_path)] == ["stack.tif", "stack.tif frame 2"]


def test_dataset_pairs_by_suffix_or_directory(pairs, tmp_path, write_image):
    write_image(tmp_path / "in" / "a.png", sigma=10)
    write_image(tmp_path / "truth" / "a.bmp")
    named, separate = (next(iter(d)) for d in (Dataset(pairs), Dataset(tmp_path / "in", tmp_path / "truth")))
    assert np.array_equal(named.noisy, separate.noisy)
    assert np.array_equal(named.clean, separate.clean)
    assert np.std(named.noisy - named.clean) == pytest.approx(10 / 255, rel=0.1)


def test_dataset_applies_exif_orientation(pairs):
    before = next(iter(Dataset(pairs)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.open(pairs / "a_real.png").rotate(180).save(pairs / "a_real.png", exif=exif)
    assert np.array_equal(next(iter(Dataset(pairs))).noisy, before.noisy)


def test_dataset_rejects_empty_or_missing_directory(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty contains no images"):
        Dataset(tmp_path / "empty")
    with pytest.raises(InputError, match="absent is not a directory"):
        Dataset(tmp_path / "absent")


@pytest.mark.parametrize(("removed", "named"), [("b_mean.png", "b_real.png"), ("b_real.png", "b_mean.png")])
def test_dataset_rejects_unpaired_file(pairs, removed, named):
    (pairs / removed).unlink()
    with pytest.raises(InputError, match=named):
        Dataset(pairs)


@pytest.mark.parametrize(
    ("change", "size"), [({"size": (40, 64)}, "64 x 40 RGB"), ({"color": False}, "64 x 48 gray")]
)
def test_dataset_rejects_shape_mismatch(pairs, write_image, change, size):
    write_image(pairs / "b_mean.png", **change)
    with pytest.raises(InputError, match=rf"b_real.png is 64 x 48 RGB but .*b_mean.png is {size}"):
        Dataset(pairs)


def test_dataset_rejects_frame_count_mismatch(tmp_path):
    for name, count in (("s_real.tif", 2), ("s_mean.tif", 5)):
        tifffile.imwrite(tmp_path / name, np.zeros((count, 16, 16), np.uint8), photometric="minisblack")
    with pytest.raises(InputError, match=r"s_real.tif and .*s_mean.tif differ in their frames"):
        Dataset(tmp_path)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.zeros((8, 30), np.uint8), "SSIM needs 11 x 11"),
        (np.full((16, 16), 200, np.float32), "need white at 1"),
        (np.full((16, 16), np.nan, np.float32), "NaN"),
    ],
)
def test_dataset_rejects_invalid_pixels(photos, pixels, cause):
    tifffile.imwrite(photos / "odd.tif", pixels)
    with pytest.raises(InputError, match=rf"odd\.tif.*{cause}"):
        Dataset(photos)


def test_dataset_rejects_truncated_file(photos):
    (photos / "cut.png").write_bytes((photos / "a.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cut\.png"):
        Dataset(photos)
