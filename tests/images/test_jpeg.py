import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageSequence, JpegImagePlugin

from tests.images.rewriting import rewrite_with_notes
from tfwave.images import FileError, open_image, read_frames

PRIMARY, DISPARITY, UNDEFINED = 0x030000, 0x020002, 0


def set_image_types(path, image_types):
    """Set the MPF type of each image in a file that Pillow wrote."""
    data = bytearray(path.read_bytes())
    start = data.index(struct.pack("<I", PRIMARY), data.index(b"MPF\0") + 4 + 8 + 2 + 3 * 12)
    for index, image_type in enumerate(image_types):
        struct.pack_into("<I", data, start + 16 * index, image_type)
    path.write_bytes(data)


def flip_rows(pixels):
    return pixels[::-1]


def create_segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


@pytest.mark.parametrize(
    ("mode", "settings"),
    [("L", {}), ("RGB", {"progressive": True}), ("RGB", {"keep_rgb": True}), ("CMYK", {})],
)
def test_jpeg_preserves_colors_and_mode(tmp_path, rewrite_image, create_gradient, mode, settings):
    Image.fromarray(create_gradient()).convert(mode).save(path := tmp_path / "a.jpg", **settings)
    with Image.open(path) as original, Image.open(rewrite_image(path, change=flip_rows)) as result:
        np.testing.assert_allclose(next(read_frames(path)).pixels, np.atleast_3d(original), atol=1)
        assert result.mode == mode
        assert np.abs(np.asarray(result, int)[::-1] - np.asarray(original)).max() <= 3
        assert mode != "RGB" or JpegImagePlugin.get_sampling(result) == 0


def test_jpeg_copies_segments_and_trailer(tmp_path, rewrite_image, create_gradient):
    thumbnail = io.BytesIO()
    Image.new("RGB", (8, 8)).save(thumbnail, "JPEG")
    segments = create_segment(0xE1, Image.Exif().tobytes() + thumbnail.getvalue())
    segments += create_segment(0xED, b"Photoshop 3.0\0caption") + create_segment(0xFE, b"Adobe made this")
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.jpg", extra=segments)
    video = b"\0\0\0\x18ftypmp42\xff\xd9 of a motion photo"
    path.write_bytes(path.read_bytes() + video)
    result = rewrite_image(path).read_bytes()
    assert segments in result
    assert result.endswith(b"\xff\xd9" + video)


def test_mpo_rewrites_views_and_copies_gain_map(tmp_path, rewrite_image, create_gradient):
    left, gain, right = (
        Image.fromarray(create_gradient()),
        Image.fromarray(create_gradient(1)),
        Image.fromarray(~create_gradient()),
    )
    gain.encoderinfo = {"xmp": b'<x hdrgm:Version="1.0"/>'}
    left.save(path := tmp_path / "a.mpo", save_all=True, append_images=[gain, right])
    set_image_types(path, [PRIMARY, DISPARITY, DISPARITY])
    with Image.open(path) as original, Image.open(output := rewrite_image(path, change=flip_rows)) as result:
        before, after = (
            [np.array(frame, int) for frame in ImageSequence.Iterator(i)] for i in (original, result)
        )
        last = result.mpinfo[0xB002][-1]
    np.testing.assert_allclose(after[::2], np.flip(before[::2], 1), atol=3)
    np.testing.assert_array_equal(after[1], before[1])
    with Image.open(path) as original:
        growth = output.stat().st_size - path.stat().st_size
        first = original.mpinfo[0xB002][-1]
        assert last["DataOffset"] + last["Size"] == first["DataOffset"] + first["Size"] + growth


def test_mpo_drops_index_of_missing_images(tmp_path, rewrite_image, create_gradient):
    image = Image.fromarray(create_gradient())
    image.save(path := tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image])
    path.write_bytes(path.read_bytes()[: path.read_bytes().rindex(b"\xff\xd8")])
    assert Image.open(rewrite_image(path)).format == "JPEG"


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (16, True), (8, True)])
def test_jpeg_preserves_depth_and_lossless_encoding(tmp_path, rewrite_image, create_gradient, bits, lossless):
    path = tmp_path / "a.jpg"
    path.write_bytes(
        imagecodecs.jpeg8_encode(create_gradient(1, bits), bitspersample=bits, lossless=lossless)
    )
    original, result = (
        imagecodecs.jpeg8_decode(file.read_bytes()) for file in (path, rewrite_image(path, change=flip_rows))
    )
    np.testing.assert_allclose(result[::-1].astype(int), original, atol=0 if lossless else 4)


def test_jpeg_rejects_size_that_data_cannot_hold(tmp_path, create_gradient):
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\x08\x00\x30\x00\x40", b"\x08\x70\x00\x70\x00"))
    with pytest.raises(FileError, match="truncated"):
        open_image(path)


@pytest.mark.parametrize(("samples", "image_type"), [(1, UNDEFINED), (3, UNDEFINED), (1, DISPARITY)])
def test_jpeg_copies_depth_map_without_xmp(tmp_path, create_gradient, samples, image_type):
    depth = Image.fromarray(create_gradient(samples))
    Image.fromarray(create_gradient()).save(
        path := tmp_path / "a.jpg", "MPO", save_all=True, append_images=[depth]
    )
    set_image_types(path, [PRIMARY, image_type])
    output, notes = rewrite_with_notes(path)
    assert output.read_bytes().endswith(path.read_bytes()[path.read_bytes().rindex(b"\xff\xd8") :])
    assert notes == ["copied the embedded gain map, depth map or other image unchanged"]


def test_jpeg_drops_only_c2pa_segments(tmp_path, create_gradient):
    manifest = create_segment(0xEB, b"JP\0\1\0\0\0\1\0\0\1\0jumb\0\0\0\x1ejumdc2pa signature")
    manifest += create_segment(0xEB, b"JP\0\1\0\0\0\2\0\0\1\0jumb signature, continued")
    kept = create_segment(0xEB, b"JP\0\2\0\0\0\1\0\0\1\0jumb\0\0\0\x1ejumdjson") + create_segment(
        0xED, b"Adobe_CM\0\1"
    )
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.jpg", extra=manifest + kept)
    output, notes = rewrite_with_notes(path)
    assert kept in output.read_bytes()
    assert b"signature" not in output.read_bytes()
    assert ["C2PA" in note for note in notes] == [True]


def test_jpeg_conversion_names_dropped_content(tmp_path, create_gradient):
    segments = create_segment(0xED, b"Photoshop 3.0\0caption") + create_segment(0xFE, b"comment")
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.jpg", extra=segments)
    path.write_bytes(path.read_bytes() + b"\0\0\0\x18ftypmp42")
    assert rewrite_with_notes(path)[1] == []
    expected = ["dropped the motion-photo video", "dropped the IPTC data", "dropped the comments"]
    assert rewrite_with_notes(path, ".png")[1] == expected


def test_jpeg_rejects_excessive_scan_count(tmp_path, create_gradient):
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.jpg", progressive=True)
    data = path.read_bytes()
    path.write_bytes(data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 500 + data[-2:])
    with pytest.raises(FileError, match="more than 500 scans"):
        open_image(path)
