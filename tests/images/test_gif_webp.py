import struct

import numpy as np
from PIL import Image

from tests.images.rewriting import rewrite_with_notes
from tfwave.images import open_image, read_frames

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'
XMP_EXTENSION = b"!\xff\x0bXMP DataXMP" + XMP + bytes([1, *range(255, -1, -1), 0])


def write_animation(path):
    first, second = (Image.new("RGB", (4, 4), color) for color in ("red", "blue"))
    first.save(path, save_all=True, append_images=[second], duration=50, loop=0)
    return path.read_bytes()


def test_gif_keeps_extensions_between_frames(tmp_path):
    data = write_animation(path := tmp_path / "a.gif")
    second_frame, comment = data.rindex(b"!\xf9\x04"), b"!\xfe\x05later\0"
    manifest = b"!\xff\x0bC2PA_GIF\1\0\0\x09signature\0"
    path.write_bytes(
        data[:second_frame] + comment + manifest + data[second_frame:-1] + XMP_EXTENSION + b";end"
    )
    output, notes = rewrite_with_notes(path)
    assert output.read_bytes().endswith(XMP_EXTENSION + b";end")
    assert b"signature" not in output.read_bytes()
    assert ["C2PA" in note for note in notes] == [True]
    with Image.open(output) as image:
        assert "comment" not in image.info
        image.seek(1)
        assert image.info["comment"] == b"later"
    output, notes = rewrite_with_notes(path, ".webp")
    assert Image.open(output).info["xmp"] == XMP
    assert "dropped the comments" in notes


def test_gif_conversion_keeps_profile_and_xmp(tmp_path, rewrite_image):
    icc = bytes(range(256)) * 3
    Image.new("L", (4, 4)).save(path := tmp_path / "a.jpg", icc_profile=icc, xmp=XMP)
    with open_image(output := rewrite_image(path, tmp_path / "a.gif")) as reader:
        assert (reader.metadata.icc, reader.metadata.xmp) == (icc, XMP)
    assert XMP_EXTENSION in output.read_bytes()


def test_gif_canvas_grows_to_hold_later_frame(tmp_path):
    data = bytearray(write_animation(path := tmp_path / "a.gif"))
    struct.pack_into("<HH", data, data.rindex(b",\0\0\0\0\4\0\4\0") + 1, 2, 3)
    path.write_bytes(data)
    first, second = (frame.pixels for frame in read_frames(path))
    assert first.shape[:2] == (7, 6)
    np.testing.assert_array_equal(second[[0, 6], [0, 5], :3], [[255, 0, 0], [0, 0, 255]])


def test_webp_keeps_custom_chunks_except_c2pa(tmp_path):
    data = write_animation(path := tmp_path / "a.webp")
    body = data[8:] + b"PSAI\4\0\0\0kept" + b"C2PA\4\0\0\0sign"
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body + b"end")
    output, notes = rewrite_with_notes(path)
    assert output.read_bytes().endswith(b"PSAI\4\0\0\0keptend")
    assert Image.open(output).n_frames == 2
    assert ["C2PA" in note for note in notes] == [True]
