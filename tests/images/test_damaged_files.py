"""False headers and seeded mutations."""

import io
import random
import struct

import numpy as np
import pytest
from PIL import Image

from tests.images.mutation import CASE_COUNT, is_unexplained, mutate, repair_png_checksums
from tfwave.errors import InputError
from tfwave.images import FileError, open_image, read_frames
from tfwave.images.codecs.heif_container import Container
from tfwave.images.codecs.heif_items import Property

pillow_heif = pytest.importorskip("pillow_heif")
pillow_heif.register_heif_opener()


def encode_sample(format_name, mode="RGB", frame_count=1, **settings):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = 6
    frames = np.random.default_rng(0).integers(90, 140, (frame_count, 8, 12, 3), np.uint8)
    first, *others = (Image.fromarray(frame).convert(mode) for frame in frames)
    settings |= {"save_all": True, "append_images": others, "duration": 50} if others else {}
    first.save(
        buffer, format_name, exif=exif.tobytes(), xmp=b"<x/>", icc_profile=b"icc", dpi=(9, 9), **settings
    )
    return bytearray(buffer.getvalue())


def create_false_header(kind, size):
    """Return a small file whose header claims `size` x `size` pixels."""
    match kind:
        case "GIF canvas" | "GIF frame":
            data = encode_sample("GIF")
            struct.pack_into(
                "<HH", data, 6 if kind == "GIF canvas" else data.index(b",\0\0\0\0") + 5, size, size
            )
        case "Huffman JPEG" | "arithmetic JPEG" | "padded JPEG":
            padding = (b"\xff\xe5\xff\xff" + bytes(65533)) * 30 if kind == "padded JPEG" else b""
            data = encode_sample("JPEG", extra=padding)
            marker = 0xC9 if kind == "arithmetic JPEG" else 0xC0
            struct.pack_into(">BHBHH", data, data.index(b"\xff\xc0") + 1, marker, 17, 8, size, size)
        case "PNG":
            struct.pack_into(">II", data := encode_sample("PNG"), 16, size, size)
            repair_png_checksums(data)
        case "BMP" | "RLE BMP":
            data = encode_sample("BMP", "L")
            struct.pack_into("<IIHHII", data, 18, size, size, 1, 8, kind == "RLE BMP", 0)
        case "WebP":
            data = encode_sample("WEBP", frame_count=2, lossless=True)
            data[24:30] = (size - 1).to_bytes(3, "little") * 2
        case _:
            container = Container.parse(bytes(encode_sample(kind)))
            image = container.items[container.primary_id]
            image.properties = [entry for entry in image.properties if entry.type not in (b"ispe", b"clap")]
            image.properties.insert(0, Property(b"ispe", struct.pack(">4xII", size, size)))
            data = container.serialize()
    return data


@pytest.mark.parametrize("size", [8000, 30000])
@pytest.mark.parametrize(
    "kind",
    [
        *(
            "GIF canvas",
            "GIF frame",
            "Huffman JPEG",
            "arithmetic JPEG",
            "padded JPEG",
            "PNG",
            "BMP",
            "RLE BMP",
        ),
        *("WebP", "AVIF", "HEIF"),
    ],
)
def test_open_image_rejects_false_size(tmp_path, kind, size):
    (path := tmp_path / "a.img").write_bytes(create_false_header(kind, size))
    with pytest.raises(FileError, match=r"cannot hold|truncated|GiB of memory"):
        open_image(path)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize(
    ("suffix", "arguments"),
    [
        (".jpg", ("MPO", "RGB", 2)),
        (".png", ("PNG", "RGBA", 2)),
        (".png", ("PNG", "P")),
        (".gif", ("GIF", "RGB", 2)),
        (".bmp", ("BMP", "RGBA")),
        (".bmp", ("BMP", "1")),
        (".webp", ("WEBP", "RGBA", 2)),
        (".avif", ("AVIF", "RGBA")),
        (".avif", ("AVIF", "RGB", 2)),
        (".heic", ("HEIF", "RGBA")),
    ],
)
def test_mutated_file_is_rewritten_or_rejected_with_cause(tmp_path, rewrite_image, suffix, arguments):
    sample, path, failures = encode_sample(*arguments), tmp_path / f"a{suffix}", []
    for seed in range(CASE_COUNT):
        path.write_bytes(mutate(sample, random.Random(seed)))
        try:
            with open_image(path) as reader:
                expected = [(layout.height, layout.width) for layout in reader.layouts]
            if expected[0][0] * expected[0][1] > 10**5:  # Valid, but slow to encode.
                continue
            output = rewrite_image(path, tmp_path / ("b.png" if seed % 4 == 0 else f"b{suffix}"))
        except InputError as error:
            failures += [(seed, repr(error.__cause__))] if is_unexplained(error) else []
            continue
        except Exception as error:
            failures.append((seed, repr(error)))
            continue
        try:
            assert [frame.pixels.shape[:2] for frame in read_frames(output)] == expected
        except (AssertionError, InputError) as error:
            failures.append((seed, f"invalid output: {error}"))
    assert not failures, "\n".join(map(str, failures))
