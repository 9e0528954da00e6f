import struct

import numpy as np
import pytest
from PIL import Image

from tfwave.images import FileError, read_frames


def write_bmp(path, rows, width, bits, compression=0, table=b"", height=None):
    """Write a top-down BMP with a 40-byte header. `table` is its palette or its masks."""
    header = struct.pack(
        "<IiiHHII16x", 40, width, height or -len(rows), 1, bits, compression, len(bytes(rows))
    )
    offset = 14 + len(header) + len(table)
    path.write_bytes(b"BM" + struct.pack("<I4xI", 0, offset) + header + table + bytes(rows))
    return path


@pytest.mark.parametrize(
    ("bits", "widths"),
    [(16, (4, 4, 4)), (16, (2, 3, 1)), (16, (4, 4, 4, 4)), (32, (11, 11, 10)), (32, (10, 10, 10, 2))],
)
def test_bmp_bit_fields_keep_every_level(tmp_path, rewrite_image, create_noise, bits, widths):
    words = create_noise((5, 6), f"uint{bits}")
    shifts, maxima = np.cumsum([0, *widths[:-1]]), 2 ** np.array(widths) - 1
    masks = (maxima << shifts).astype("<u4").tobytes()
    path = write_bmp(tmp_path / "a.bmp", words, 6, bits, 3 if len(widths) == 3 else 6, masks)
    expected = np.rint((words[..., None] >> shifts & maxima) / maxima * (255 if bits == 16 else 65535))
    np.testing.assert_array_equal(next(read_frames(path)).pixels, expected)
    np.testing.assert_array_equal(next(read_frames(rewrite_image(path))).pixels, expected)


def test_bmp_reads_two_bit_palette(tmp_path, rewrite_image):
    palette = bytes([0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 0, 9, 9, 9, 0])
    path = write_bmp(
        tmp_path / "a.bmp", np.array([[0b00011011, 0b01000000, 0, 0]], np.uint8), 5, 2, 0, palette
    )
    expected = [[[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9], [0, 255, 0]]]
    assert np.asarray(Image.open(rewrite_image(path))).tolist() == expected


def test_bmp_reads_run_length_encoding(tmp_path):
    runs = np.array([3, 1, 1, 0, 0, 0, 4, 1, 0, 1], np.uint8)
    path = write_bmp(tmp_path / "a.bmp", runs, 4, 8, 1, bytes([0, 0, 0, 0, 1, 2, 3, 0]).ljust(1024), height=2)
    np.testing.assert_array_equal(next(read_frames(path)).pixels, Image.open(path).convert("RGB"))


def test_bmp_keeps_calibrated_color_space(tmp_path, rewrite_image):
    calibration = bytes(range(1, 49))
    header = struct.pack("<IiiHH44x48s", 108, 1, 1, 1, 24, calibration)
    (path := tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<I4xI", 0, 122) + header + b"abc\0")
    assert rewrite_image(path).read_bytes()[70:122] == bytes(4) + calibration


def test_bmp_rejects_noncontiguous_mask(tmp_path):
    path = write_bmp(tmp_path / "a.bmp", np.zeros((1, 2), "<u2"), 2, 16, 3, struct.pack("<3I", 5, 8, 16))
    with pytest.raises(FileError, match="mask 0x5"):
        list(read_frames(path))
