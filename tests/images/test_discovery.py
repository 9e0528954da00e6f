import cProfile

import pytest

from tfwave.errors import InputError
from tfwave.images import find_images, find_pairs, is_paired_directory, open_image
from tfwave.images.discovery import get_output_name, is_output_name


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [directory / name for name in names]


def test_find_images_sorts_and_skips_hidden_files(tmp_path):
    images = create_files(tmp_path, "B.JPG", "a.png", "sub.png/c.Tiff")
    create_files(tmp_path, "notes.txt", "._a.png", ".cache/d.png")
    assert find_images(tmp_path) == images


def test_find_images_enters_linked_directories_once(tmp_path):
    inside, _, _ = create_files(tmp_path, "in/real/a.png", "elsewhere/b.png", "outside.png")
    for name, target in {"alias": "in/real", "loop": "in", "up": ".", "more": "elsewhere"}.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    assert find_images(tmp_path / "in") == [tmp_path / "in/more/b.png", inside]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("a.jpg", "a.denoised.jpg"),
        ("1.5 s.TIF", "1.5 s.denoised.TIF"),
        ("a.OME.tif", "a.denoised.OME.tif"),
        ("a.fits.fz", "a.denoised.fits.fz"),
        ("scan", "scan.denoised"),
    ],
)
def test_get_output_name_inserts_marker(name, output):
    assert get_output_name(name) == output
    assert is_output_name(output)
    assert not is_output_name(name)


def test_find_pairs_matches_name_endings(tmp_path):
    noisy, clean, _ = create_files(tmp_path, "a_real.JPG", "a_mean.png", "a_real.denoised.JPG")
    assert find_pairs(tmp_path) == [(noisy, clean)]


def test_find_pairs_matches_directories(tmp_path):
    noisy, clean = create_files(tmp_path, "noisy/x/a.jpg", "clean/x/a.png")
    assert find_pairs(tmp_path) == find_pairs(tmp_path / "noisy", tmp_path / "clean") == [(noisy, clean)]
    assert find_pairs(tmp_path / "clean") == []


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("b_real.png", "no clean"),
        ("b_mean.png", "no noisy"),
        ("a_real.tif", "ambiguous"),
        ("b.png", "neither"),
    ],
)
def test_find_pairs_names_unpaired_file(tmp_path, extra, cause):
    create_files(tmp_path, "a_real.png", "a_mean.png", extra)
    with pytest.raises(InputError, match=f"{extra} .*{cause}"):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    ("name", "suffix", "marked", "expected"),
    [
        ("a.FITS.GZ", None, True, "a.denoised.FITS.GZ"),
        ("a_MMStack_Pos0.ome.tif", None, True, "a.denoised_MMStack_Pos0.ome.tif"),
        ("a_MMStack_Pos0.ome.tif", None, False, "a_MMStack_Pos0.ome.tif"),
        ("a.CZI", None, True, "a.denoised.ome.tif"),
        ("a.nd2", None, False, "a.ome.tif"),
        ("a.fits.gz", ".tif", True, "a.denoised.tif"),
    ],
)
def test_get_output_name_handles_compound_names(name, suffix, marked, expected):
    assert get_output_name(name, suffix, marked=marked) == expected
    assert is_output_name(expected) == marked


def test_find_images_lists_unsupported_images_on_request(tmp_path):
    image, unsupported, *_ = create_files(tmp_path, "a.fits.gz", "b.EXR", "c.tar.gz", "d.zarr/0/e.png")
    assert find_images(tmp_path) == [image]
    assert find_images(tmp_path, include_unsupported=True) == [image, unsupported, tmp_path / "d.zarr"]
    unsupported.write_bytes(b"v/1\1")
    with pytest.raises(InputError, match=r"b\.EXR: \.exr files are not supported"):
        open_image(unsupported)


def test_find_images_makes_linear_number_of_calls(tmp_path):
    call_counts = []
    for count in (50, 200):
        create_files(tmp_path, *(f"{count}/{index}/a.png" for index in range(count)))
        for index in range(count):
            (tmp_path / f"{count}/link{index}").symlink_to(tmp_path / f"{count}/{index}")
        with cProfile.Profile() as profile:
            assert len(find_images(tmp_path / str(count))) == count
        call_counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert call_counts[1] < 5 * call_counts[0]


def test_is_paired_directory_accepts_incomplete_pairs(tmp_path):
    create_files(tmp_path, "a/x_real.png", "a/y_MEAN.png", "b/noisy/x.png", "b/clean/y.png", "c/x_real.png")
    assert [is_paired_directory(tmp_path / name) for name in "abc"] == [True, True, False]
