import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence, PngImagePlugin

from tests.images.rewriting import rewrite_with_notes
from tfwave.images import FileError, read_frames


def create_chunk(kind, body):
    return struct.pack(">I4s", len(body), kind) + body + struct.pack(">I", zlib.crc32(kind + body))


def create_gray_png(width, bits, row, *chunks):
    header = create_chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, bits, 0, 0, 0, 0))
    pixels = create_chunk(b"IDAT", zlib.compress(b"\0" + row))
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *chunks, pixels, create_chunk(b"IEND", b"")])


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4), st.sampled_from(["uint8", "uint16"]))
def test_png_round_trips_any_shape_and_depth(
    tmp_path_factory, rewrite_image, create_noise, height, width, samples, dtype
):
    pixels, path = create_noise((height, width, samples), dtype), tmp_path_factory.mktemp("png") / "a.png"
    path.write_bytes(imagecodecs.png_encode(pixels))
    result = imagecodecs.png_decode(rewrite_image(path, change=lambda pixels: pixels[::-1]).read_bytes())
    np.testing.assert_array_equal(np.atleast_3d(result), pixels[::-1], strict=True)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_png_preserves_low_bit_depth(tmp_path, rewrite_image, bits):
    (path := tmp_path / "a.png").write_bytes(create_gray_png(16 // bits - 1, bits, b"\x1b\xe4"))
    result = rewrite_image(path)
    assert result.read_bytes()[24] == bits
    np.testing.assert_array_equal(Image.open(result), Image.open(path))


def test_png_copies_only_pixel_independent_chunks(tmp_path, rewrite_image):
    kept = [
        create_chunk(b"gAMA", (100000).to_bytes(4)),
        create_chunk(b"pHYs", bytes(8) + b"\1"),
        create_chunk(b"prVt", b"safe"),
    ]
    kept += [
        create_chunk(b"tEXt", b"Title\0caf\xe9"),
        create_chunk(b"cICP", bytes([9, 16, 0, 1])),
        create_chunk(b"bKGD", bytes(2)),
    ]
    (path := tmp_path / "a.png").write_bytes(
        create_gray_png(1, 8, b"\7", *kept, create_chunk(b"prVT", b"unsafe"))
    )
    result = rewrite_image(path).read_bytes()
    assert b"".join(kept) in result
    assert b"prVT" not in result


@pytest.mark.parametrize(("mode", "key"), [("L", 7), ("RGB", (7, 7, 7)), ("P", 7)])
def test_png_converts_color_key_to_alpha(tmp_path, rewrite_image, mode, key):
    image = Image.fromarray(np.array([[7, 8]], np.uint8)).convert(mode)
    image.save(path := tmp_path / "a.png", transparency=key)
    with Image.open(rewrite_image(path)) as result:
        assert "transparency" not in result.info
        assert np.asarray(result.convert("LA")).tolist() == [[[7, 0], [8, 255]]]


def test_png_expands_palette(tmp_path, rewrite_image, create_noise):
    Image.fromarray(create_noise((30, 40, 3))).quantize(4).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(
        Image.open(rewrite_image(path, change=lambda _: create_noise((30, 40, 3)))), create_noise((30, 40, 3))
    )


@pytest.mark.parametrize(("disposal", "blend"), [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("default_image", [False, True])
def test_apng_preserves_composited_frames(
    tmp_path, rewrite_image, create_noise, disposal, blend, default_image
):
    frames = np.stack([create_noise((20, 30, 4))] * 4)
    frames[..., 3] = 255
    for index, frame in enumerate(frames):
        frame[index * 3 : index * 3 + 5, 4:9] = (index * 60, 0, 0, 255 * (index % 2))
    first, *others = map(Image.fromarray, frames)
    settings = {"duration": [100 / 3, 50, 7000, 20], "blend": blend, "loop": 3}
    # Pillow departs from the standard in how it disposes of a first frame.
    settings["disposal"] = [PngImagePlugin.Disposal.OP_NONE, *[disposal] * 3]
    first.save(
        path := tmp_path / "a.png",
        save_all=True,
        append_images=others,
        default_image=default_image,
        **settings,
    )

    def read_animation(path):
        with Image.open(path) as image:
            frames = [
                (np.array(frame), frame.info.get("duration")) for frame in ImageSequence.Iterator(image)
            ]
            return frames, image.info["loop"], image.default_image

    np.testing.assert_equal(read_animation(rewrite_image(path)), read_animation(path))


def test_apng_composites_partial_alpha(tmp_path):
    red, blue = (Image.new("RGBA", (2, 2), color) for color in [(255, 0, 0, 128), (0, 0, 255, 128)])
    red.save(
        path := tmp_path / "a.png", save_all=True, append_images=[blue], blend=PngImagePlugin.Blend.OP_OVER
    )
    np.testing.assert_array_equal(list(read_frames(path))[1].pixels, Image.alpha_composite(red, blue))


def test_apng_restores_previous_frame(tmp_path):
    red, *others = (Image.new("RGBA", (2, 2), color) for color in ["red", "blue", (0, 0, 0, 0)])
    red.save(path := tmp_path / "a.png", save_all=True, append_images=others, disposal=[0, 2, 0], blend=1)
    np.testing.assert_array_equal([frame.pixels for frame in read_frames(path)], [red, others[0], red])


def test_png_rejects_wrong_checksum(tmp_path):
    (path := tmp_path / "a.png").write_bytes(create_gray_png(1, 8, b"\7").replace(b"IDATx", b"IDATy"))
    with pytest.raises(FileError, match="checksum"):
        list(read_frames(path))


def test_png_names_dropped_chunks_and_keeps_trailer(tmp_path):
    chunks = (
        create_chunk(b"prVT", b"unsafe"),
        create_chunk(b"caBX", b"manifest"),
        create_chunk(b"tEXt", b"Title\0a"),
    )
    (path := tmp_path / "a.png").write_bytes(create_gray_png(1, 8, b"\7", *chunks) + b"trailer")
    output, notes = rewrite_with_notes(path)
    assert output.read_bytes().endswith(create_chunk(b"IEND", b"") + b"trailer")
    assert len(notes) == 2
    assert "prVT" in notes[0]
    assert "C2PA" in notes[1]
    assert rewrite_with_notes(path, ".tif")[1][2:] == ["dropped the data after the image", "dropped the text"]


def test_png_ignores_frames_without_animation_control(tmp_path, rewrite_image):
    control = create_chunk(b"fcTL", struct.pack(">IIIIIHHBB", 0, 1, 1, 0, 0, 1, 1, 0, 0))
    (path := tmp_path / "a.png").write_bytes(create_gray_png(1, 8, b"\7", control))
    assert np.asarray(Image.open(rewrite_image(path))).tolist() == [[7]]
