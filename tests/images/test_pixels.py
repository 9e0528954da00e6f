import numpy as np
import pytest
from PIL import Image, ImageOps

from tfwave.images import to_float32, to_gray
from tfwave.images.pixels import change_depth, orient, unorient


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32"])
def test_to_float32_maps_integers_to_unit_range(dtype):
    limits = np.iinfo(dtype)
    np.testing.assert_array_equal(
        to_float32(np.array([limits.min, limits.max], dtype)), np.float32([0, 1]), strict=True
    )


def test_to_float32_keeps_float_values():
    assert to_float32(np.array([-3.0, 700.0])).tolist() == [-3, 700]


def test_to_gray_computes_bt601_luma(create_noise):
    pixels = create_noise((20, 30, 4))
    assert to_gray(pixels).dtype == np.uint8
    assert np.mean(to_gray(pixels)[..., 0] == Image.fromarray(pixels).convert("L")) > 0.99


@pytest.mark.parametrize(("bits", "container"), [(1, 8), (4, 8), (10, 16), (12, 16)])
def test_change_depth_round_trips_exactly(bits, container):
    raised = change_depth(levels := np.arange(2**bits), bits, container)
    assert raised[-1] == 2**container - 1
    np.testing.assert_array_equal(change_depth(raised, container, bits), levels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orient_matches_pillow(create_noise, orientation):
    image = Image.fromarray(pixels := create_noise((4, 5, 3)))
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(oriented := orient(pixels, orientation), ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(unorient(oriented, orientation), pixels)
