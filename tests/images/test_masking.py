import numpy as np
import pytest
import tifffile

from tfwave.images import Frame, read_frames
from tfwave.images.masking import mask_nodata, restore_constraints


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint8", 0), ("uint8", 255), ("int16", -9999), ("float32", 0)]
)
def test_restore_constraints_keeps_exactly_the_nodata_pixels(dtype, nodata):
    frame = Frame(np.array([nodata, 3, 9, 200], dtype).reshape(2, 2, 1), nodata=float(nodata))
    assert np.isnan(mask_nodata(frame).pixels).ravel().tolist() == [True, False, False, False]
    pixels = restore_constraints(frame, np.float32([np.nan, nodata, 8, 100]).reshape(2, 2, 1)).ravel()
    assert (pixels.dtype, pixels[0], *pixels[2:]) == (dtype, nodata, 8, 100)
    assert 0 < abs(float(pixels[1]) - nodata) <= 1


def test_restore_constraints_limits_premultiplied_color(tmp_path):
    noisy = np.uint8([[[9, 9, 9, 10], [0, 0, 0, 0], [50, 5, 5, 20]]])
    tifffile.imwrite(path := tmp_path / "a.tif", noisy, photometric="rgb", extrasamples=["assocalpha"])
    (frame,) = read_frames(path)
    pixels = restore_constraints(frame, np.uint8([[[12, 8, 10, 10], [3, 3, 3, 0], [45, 30, 6, 20]]]))
    assert pixels.tolist() == [[[10, 8, 10, 10], [0, 0, 0, 0], [45, 20, 6, 20]]]
