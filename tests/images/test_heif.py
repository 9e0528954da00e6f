"""What AVIF and HEIC keep in their shared container."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tests.images.rewriting import rewrite_with_notes
from tfwave.images import FileError, open_image, read_frames
from tfwave.images.codecs import isobmff
from tfwave.images.codecs.heif_container import Container
from tfwave.images.codecs.heif_items import Item, Property

pillow_heif = pytest.importorskip("pillow_heif")

GAIN_MAP_URN = b"urn:com:apple:photo:2020:aux:hdrgainmap"
DEPTH_URN = b"urn:mpeg:hevc:2015:auxid:2"


def encode(path, pixels, **settings):
    """Write `pixels` with a library's encoder, and return the parsed file."""
    if path.suffix == ".avif":
        path.write_bytes(imagecodecs.avif_encode(pixels, level=95, speed=10, **settings))
    else:
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=90, **settings)
    return Container.parse(path.read_bytes())


def attach_auxiliary_image(container, auxiliary, urn):
    item = auxiliary.items[auxiliary.primary_id]
    item.properties.insert(0, Property(b"auxC", bytes(4) + urn + b"\0", True))
    item.hidden, item.references = True, {b"auxl": [container.primary_id]}
    container.items[max(container.items) + 1] = item
    return item


def write_animation(path):
    first, second = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    first.save(path, save_all=True, append_images=[second], duration=50, speed=10)
    return path.read_bytes()


def create_track(handler):
    media = isobmff.join_boxes((b"mdia", isobmff.join_boxes((b"hdlr", bytes(8) + handler + bytes(13)))))
    return isobmff.join_boxes(
        (b"trak", isobmff.join_boxes((b"tkhd", bytes(15) + b"\x09" + bytes(68))) + media)
    )


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_container_keeps_gain_and_depth_maps(tmp_path, rewrite_image, create_gradient, suffix):
    container = encode(path := tmp_path / f"a{suffix}", create_gradient(height=64))
    expected = [
        attach_auxiliary_image(container, encode(path, create_gradient(1, height=64) // divisor), urn)
        for divisor, urn in [(1, GAIN_MAP_URN), (2, DEPTH_URN)]
    ]
    path.write_bytes(container.serialize())
    output = rewrite_image(path, change=np.flipud)
    actual = Container.parse(output.read_bytes())
    assert actual.find_referrers(actual.primary_id, b"auxl") == expected
    assert np.abs(next(read_frames(output)).pixels[::-1].astype(int) - create_gradient(height=64)).mean() < 2
    if suffix == ".heic":
        info = pillow_heif.open_heif(output).info
        assert (list(info["aux"]), len(info["depth_images"])) == ([GAIN_MAP_URN.decode()], 1)
    assert rewrite_with_notes(path, ".png")[1] == ["dropped the gain map", "dropped the depth map"]


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_container_keeps_motion_video_and_drops_c2pa(tmp_path, create_gradient, suffix):
    encode(path := tmp_path / f"a{suffix}", create_gradient())
    video = b"\0\0\0\x18ftypmp42 and its frames"
    manifest = bytes.fromhex("d8fec3d61b0e483c92975828877ec481") + b"signature"
    image = path.read_bytes() + isobmff.join_boxes((b"uuid", manifest))
    index = b"MotionPhoto_Datampv2" + struct.pack(">II", len(image) + 8, len(video))
    path.write_bytes(image + isobmff.join_boxes((b"mpvd", video), (b"sefd", index)))
    output, notes = rewrite_with_notes(path)
    data = output.read_bytes()
    offset, size = struct.unpack(">II", data[-8:])
    assert data[offset - 4 : offset + size] == b"mpvd" + video
    assert b"signature" not in data
    assert ["C2PA" in note for note in notes] == [True]
    assert "dropped the motion-photo video" in rewrite_with_notes(path, ".png")[1]


def test_heic_replaces_every_tile_of_grid(tmp_path, rewrite_image, create_gradient):
    pixels = create_gradient(height=101, width=131)
    original = encode(path := tmp_path / "a.heic", pixels, tile_size=64, chroma=444)
    output = rewrite_image(path, change=np.flipud)
    assert len(Container.parse(output.read_bytes()).items) == len(original.items) == 7
    assert np.abs(np.asarray(pillow_heif.open_heif(output), int)[::-1] - pixels).mean() < 1.5


def test_heic_names_sequence_track(tmp_path, create_gradient):
    encode(path := tmp_path / "a.heic", create_gradient())
    animation = write_animation(tmp_path / "a.avif")
    (movie,) = isobmff.find_boxes(animation, b"moov")
    path.write_bytes(path.read_bytes() + animation[movie.start : movie.end])
    assert rewrite_with_notes(path)[1] == ["dropped the sequence track"]


def test_avif_animation_names_audio_track(tmp_path):
    data = write_animation(path := tmp_path / "a.avif")
    # The enlarged movie box goes to the end, so that the offsets of the samples stay valid.
    (movie,) = isobmff.find_boxes(data, b"moov")
    enlarged = isobmff.join_boxes((b"moov", data[movie.body_start : movie.end] + create_track(b"soun")))
    path.write_bytes(data.replace(b"moov", b"free", 1) + enlarged)
    assert rewrite_with_notes(path)[1] == ["dropped the audio track"]


@pytest.mark.parametrize("loop_count", [0, 1, 3])
def test_avif_animation_keeps_loop_count(tmp_path, rewrite_image, loop_count):
    first, second = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    first.save(
        path := tmp_path / "a.png", save_all=True, append_images=[second], duration=50, loop=loop_count
    )
    output = rewrite_image(rewrite_image(path, tmp_path / "a.avif"))
    data = output.read_bytes()
    expected_duration = 100 * loop_count or 2**64 - 1
    assert struct.unpack_from(">Q", data, data.index(b"tkhd") + 32) == (expected_duration,)
    assert Image.open(rewrite_image(output, tmp_path / "b.png")).info["loop"] == loop_count


@pytest.mark.parametrize("cicp", [(2, 2), (12, 13)])
@pytest.mark.parametrize("frame_count", [1, 2])
def test_avif_keeps_color_tags(tmp_path, rewrite_image, create_gradient, cicp, frame_count):
    pixels = np.stack([create_gradient()] * frame_count).squeeze()
    encode(path := tmp_path / "a.avif", pixels, primaries=cicp[0], transfer=cicp[1])
    info = imagecodecs.avif_info(rewrite_image(path).read_bytes())
    assert (info["primaries"], info["transfer"]) == cicp


def test_avif_alpha_gets_transforms_of_color_image(tmp_path, rewrite_image, create_gradient):
    exif = Image.Exif()
    exif[274] = 5
    Image.fromarray(create_gradient(4)).save(path := tmp_path / "a.png", exif=exif)
    converted = rewrite_image(path, tmp_path / "a.avif")
    for output in converted, rewrite_image(converted):
        items = Container.parse(output.read_bytes()).items.values()
        assert [item.orientation for item in items if item.type == b"av01"] == [5, 5]


@pytest.mark.parametrize("defect", ["nonessential transform", "repeated tile", "invalid gain map"])
def test_avif_reads_files_that_libavif_rejects(tmp_path, rewrite_image, create_gradient, defect):
    expected = create_gradient(height=64)
    container = encode(path := tmp_path / "a.avif", expected)
    image = container.items[1]
    if defect == "nonessential transform":
        image.properties.append(Property(b"irot", b"\1"))
    elif defect == "repeated tile":
        size = Property(b"ispe", struct.pack(">4xII", 128, 64))
        grid = Item(
            b"grid", struct.pack(">3xBHH", 1, 128, 64), properties=[size], references={b"dimg": [1, 1]}
        )
        container.items[2], container.primary_id, expected = grid, 2, np.hstack([expected] * 2)
    else:
        container.items[2] = Item(image.type, image.data, hidden=True, properties=image.properties)
        container.items[3] = Item(
            b"tmap", bytes(3), properties=image.properties, references={b"dimg": [1, 2]}
        )
        container.brands.append(b"tmap")
        container.groups.append(isobmff.Box(b"altr", struct.pack(">4x4I", 4, 2, 3, 1)))
    path.write_bytes(container.serialize())
    with pytest.raises(imagecodecs.AvifError):
        imagecodecs.avif_decode(path.read_bytes())
    assert np.abs(next(read_frames(rewrite_image(path))).pixels.astype(int) - expected).mean() < 1.5


def test_avif_rejects_cyclic_derivation(tmp_path, create_gradient):
    container = encode(path := tmp_path / "a.avif", create_gradient())
    container.items[1].references[b"dimg"] = [1]
    path.write_bytes(container.serialize())
    with pytest.raises(FileError, match="cyclically"):
        open_image(path)


def test_container_round_trips_wide_ids_and_property_indices():
    items = {
        70000 + index: Item(
            b"test", bytes([index]), inline=index % 2 == 1, properties=[Property(b"abcd", bytes([index]))]
        )
        for index in range(200)
    }
    items[70000].references = {b"cdsc": [70001]}
    assert Container.parse(Container([b"mif1"], 70001, items).serialize()).items == items


def test_heic_keeps_premultiplied_alpha(tmp_path, rewrite_image, create_gradient):
    pixels = np.asarray(Image.fromarray(create_gradient(4)).convert("RGBa"))
    pillow_heif.encode(
        "RGBa", (64, 48), pixels.tobytes(), path := tmp_path / "a.heic", quality=-1, chroma=444
    )
    (frame,) = read_frames(rewrite_image(path, change=np.flipud))
    assert frame.premultiplied
    np.testing.assert_allclose(frame.pixels[::-1].astype(int), pixels, atol=2)
