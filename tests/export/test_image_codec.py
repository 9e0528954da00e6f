import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, PngImagePlugin
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.export.reference import assert_matches, create_noisy_image
from tfwave.export.image_metadata import MAX_SEGMENTS

pytestmark = pytest.mark.slow

ORIENTATION = 0x0112


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.fixture
def pillow_image():
    return Image.fromarray((create_noisy_image() * 255).astype("uint8"))


@pytest.fixture
def denoise(small_export):
    return lambda *files: list(small_export("encoded", image_bytes=np.array(files, object)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_encoded_keeps_png_channels_depth_and_alpha(denoise, small_network, channels, dtype):
    pixels = (create_noisy_image(channels=channels) * np.iinfo(dtype).max).astype(dtype)
    (file,) = denoise(imagecodecs.png_encode(pixels))
    result = np.atleast_3d(imagecodecs.png_decode(file))
    assert dtype == "uint8" or (result % 257).any()  # Not merely 8 bits widened.
    colors = 1 if channels < 3 else 3
    assert_matches(result[..., :colors], pixels[..., :colors], small_network)
    np.testing.assert_array_equal(result[..., colors:], pixels[..., colors:], strict=True)


@pytest.mark.parametrize(
    ("mode", "format", "options", "expected_mode"),
    [
        ("RGB", "jpeg", {}, "RGB"),
        ("RGB", "jpeg", {"progressive": True}, "RGB"),
        ("L", "jpeg", {}, "L"),
        ("P", "png", {}, "RGB"),
        ("1", "png", {}, "L"),
    ],
)
def test_encoded_decodes_like_pillow(
    denoise, small_network, pillow_image, mode, format, options, expected_mode
):
    file = encode_image(pillow_image.convert(mode), format, **options)
    result = imagecodecs.png_decode(denoise(file)[0])
    assert_matches(result, np.asarray(Image.open(io.BytesIO(file)).convert(expected_mode)), small_network)


@pytest.mark.parametrize(("mode", "expected"), [("P", "RGBA"), ("L", "LA"), ("RGB", "RGBA")])
def test_encoded_converts_transparent_color_to_alpha(denoise, pillow_image, mode, expected):
    image = pillow_image.convert(mode)
    file = encode_image(image, "png", transparency=image.getpixel((0, 0)))
    result = Image.open(io.BytesIO(denoise(file)[0]))
    assert result.mode == expected
    alpha = Image.open(io.BytesIO(file)).convert("RGBA").getchannel("A")
    np.testing.assert_array_equal(result.getchannel("A"), alpha)


@pytest.mark.parametrize("format", ["jpeg", "png"])
@pytest.mark.parametrize("endian", ["<", ">"])
@pytest.mark.parametrize(("written", "kept"), [(None, None), (6, 6), (3, 3), (99, None)])
def test_encoded_keeps_orientation(denoise, pillow_image, format, endian, written, kept):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "Maker"} | ({ORIENTATION: written} if written else {}))
    result = Image.open(io.BytesIO(denoise(encode_image(pillow_image, format, exif=exif))[0]))
    assert (result.size, result.getexif().get(ORIENTATION)) == (pillow_image.size, kept)


def create_icc_profile(color_space, padding_size=0):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:16] + color_space + profile[20:] + np.random.default_rng(0).bytes(padding_size)


def create_chunk(chunk_type, content):
    return (
        struct.pack(">I", len(content)) + chunk_type + content + zlib.crc32(chunk_type + content).to_bytes(4)
    )


@pytest.mark.parametrize("format", ["jpeg", "png"])
@pytest.mark.parametrize(
    ("mode", "color_space", "padding_size"),
    [("RGB", b"RGB ", 0), ("RGB", b"RGB ", 200_001), ("L", b"GRAY", 1)],
)
def test_encoded_keeps_icc_profile(denoise, pillow_image, format, mode, color_space, padding_size):
    profile, exif = create_icc_profile(color_space, padding_size), Image.Exif()
    exif[ORIENTATION] = 6
    (file,) = denoise(encode_image(pillow_image.convert(mode), format, icc_profile=profile, exif=exif))
    # Pillow verifies the CRC of each chunk, and zlib the Adler-32 checksum.
    result = Image.open(io.BytesIO(file))
    assert (result.info["icc_profile"], result.getexif()[ORIENTATION]) == (profile, 6)


def test_encoded_reads_jpeg_segments_in_any_order_with_padding(denoise, pillow_image):
    profile, jpeg = create_icc_profile(b"RGB "), encode_image(pillow_image, "jpeg")
    segments = [
        b"\xff\xff\xff\xe2" + (16 + len(part)).to_bytes(2) + b"ICC_PROFILE\0" + bytes([number, 2]) + part
        for number, part in ((2, profile[100:]), (1, profile[:100]))
    ]
    (file,) = denoise(jpeg[:2] + b"".join(segments) + jpeg[2:])
    assert Image.open(io.BytesIO(file)).info["icc_profile"] == profile


def test_encoded_omits_cmyk_profile_from_rgb_result(denoise, pillow_image):
    jpeg = encode_image(pillow_image.convert("CMYK"), "jpeg", icc_profile=create_icc_profile(b"CMYK"))
    result = Image.open(io.BytesIO(denoise(jpeg)[0]))
    assert (result.mode, result.info) == ("RGB", {})


def test_encoded_keeps_png_gamma_and_trailing_orientation(denoise, pillow_image):
    chunks, exif = PngImagePlugin.PngInfo(), Image.Exif()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    chunks.add_text("Comment", "tRNS" * 50_000)
    exif[ORIENTATION] = 8
    png = encode_image(pillow_image, "png", pnginfo=chunks)
    result = Image.open(
        io.BytesIO(denoise(png[:-12] + create_chunk(b"eXIf", exif.tobytes()[6:]) + png[-12:])[0])
    )
    assert (result.mode, result.info["gamma"], result.getexif()[ORIENTATION]) == ("RGB", 1, 8)


def test_encoded_rejects_too_many_chunks(denoise, pillow_image):
    png = encode_image(pillow_image, "png")
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"over {MAX_SEGMENTS} chunks"):
        denoise(png[:-12] + create_chunk(b"abCd", b"") * MAX_SEGMENTS + png[-12:])


def test_graph_has_no_string_tensor_list(small_export_directory):
    """A TensorList of strings fails on a GPU, where the warm-up would then stop the model from loading."""
    (graph,) = SavedModel.FromString((small_export_directory / "saved_model.pb").read_bytes()).meta_graphs
    nodes = [node for function in graph.graph_def.library.function for node in function.node_def]
    element_types = {node.attr["element_dtype"].type for node in nodes if "element_dtype" in node.attr}
    assert element_types == {tf.float32.as_datatype_enum, tf.int64.as_datatype_enum}


def test_encoded_ignores_invalid_exif(denoise, pillow_image):
    assert denoise(encode_image(pillow_image, "jpeg", exif=b"Exif\0\0II*\0" + b"\xff" * 9)) == denoise(
        encode_image(pillow_image, "jpeg")
    )


def test_encoded_accepts_mixed_sizes_and_formats(denoise, pillow_image):
    files = [
        encode_image(pillow_image, "png"),
        encode_image(pillow_image.convert("L").resize((9, 20)), "jpeg"),
    ]
    assert denoise(*files) == [denoise(file)[0] for file in files]


def test_encoded_checks_pixel_limit_before_decoding(denoise, pillow_image):
    png, jpeg = bytearray(encode_image(pillow_image, "png")), bytearray(encode_image(pillow_image, "jpeg"))
    png[16:24] = struct.pack(">II", 2**31 - 1, 2**31 - 1)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 20_000, 20_000)
    half = encode_image(Image.new("L", (800, 800)), "png")
    for files in ([bytes(png)], [bytes(jpeg)], [half, half]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 1 megapixels"):
            denoise(*files)


def test_encoded_rejects_unsupported_and_truncated_files(denoise, pillow_image):
    truncated = [
        encode_image(pillow_image, format)[:size] for format in ("png", "jpeg") for size in (18, 900)
    ]
    for file in (b"", encode_image(pillow_image, "gif"), encode_image(pillow_image, "bmp"), *truncated):
        with pytest.raises(tf.errors.InvalidArgumentError):
            denoise(file)
