import gzip

import numpy as np
import pytest
import tifffile

from tfwave.images.reader import FileError
from tfwave.serving.server.uploads import detect_suffix

PIXELS = np.zeros((8, 8), "uint16")
DNG_VERSION = (50706, "B", 4, (1, 4, 0, 0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image"


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ".tif"), ({"ome": True}, ".ome.tif"), ({"extratags": [DNG_VERSION]}, ".dng")],
)
def test_detect_suffix_distinguishes_tiff_containers(path, options, expected):
    tifffile.imwrite(path, PIXELS, **options)
    assert detect_suffix(path) == expected


def test_detect_suffix_keeps_gzip(path):
    path.write_bytes(gzip.compress(b"SIMPLE  =                    T".ljust(2880)))
    assert detect_suffix(path) == ".fits.gz"


def test_detect_suffix_requires_name_for_camera_raw(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PIXELS, subifds=1, subfiletype=1)
        tiff.write(PIXELS, photometric="cfa")
    for content in (path.read_bytes(), b"\0\0\0\x18ftypcrx "):
        path.write_bytes(content)
        with pytest.raises(FileError, match="needs its name"):
            detect_suffix(path)
