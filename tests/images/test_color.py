import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from tfwave.images import FileError, open_image


def write_avif(path, pixels, primaries, transfer):
    path.write_bytes(
        imagecodecs.avif_encode(pixels, level=100, speed=10, primaries=primaries, transfer=transfer)
    )
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif", ".bmp"])
def test_conversion_embeds_profile_for_display_p3(tmp_path, rewrite_image, suffix):
    # The sRGB red primary has these Display P3 coordinates.
    path = write_avif(tmp_path / "a.avif", np.full((16, 16, 3), (234, 51, 35), "uint8"), 12, 13)
    output = rewrite_image(path, tmp_path / f"a{suffix}")
    with open_image(output) as source, Image.open(output) as image:
        converted = ImageCms.profileToProfile(
            image, io.BytesIO(source.metadata.icc), ImageCms.createProfile("sRGB")
        )
    np.testing.assert_allclose(converted.getpixel((8, 8)), (255, 0, 0), atol=6)


def test_conversion_adds_no_profile_for_srgb(tmp_path, rewrite_image, create_gradient):
    with Image.open(
        rewrite_image(write_avif(tmp_path / "a.avif", create_gradient(), 1, 13), tmp_path / "a.jpg")
    ) as image:
        assert "icc_profile" not in image.info


def test_conversion_rejects_loss_of_pq(tmp_path, rewrite_image, create_gradient):
    path = write_avif(tmp_path / "a.avif", create_gradient(), 9, 16)
    with pytest.raises(FileError, match=r"TIFF would lose its color space .* choose PNG"):
        rewrite_image(path, tmp_path / "a.tif")
    assert b"cICP\x09\x10" in rewrite_image(path, tmp_path / "a.png").read_bytes()
