"""Behavior that the formats share."""

import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, ImageSequence
from PIL.PngImagePlugin import PngInfo

from tests.images.rewriting import rewrite_with_notes
from tfwave.images import FileError, open_image, read_frames

pillow_heif = pytest.importorskip("pillow_heif")
pillow_heif.register_heif_opener()

METADATA_SUFFIXES = ["png", "jpg", "tif", "webp", "avif", "heic"]
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/">café</x:xmpmeta>'.encode()
ISO, EXIF, GPS = 34855, 34665, 34853


def flip_rows(pixels):
    return pixels[::-1]


def save_photograph(path, pixels, orientation):
    exif, text = Image.Exif(), PngInfo()
    exif.update({274: orientation, 271: "Camera", EXIF: {ISO: 6400}, GPS: {1: "N"}})
    text.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    exif.update({700: XMP} if path.suffix == ".tif" else {})
    settings = {"exif": exif.tobytes(), "icc_profile": ICC, "xmp": XMP, "pnginfo": text, "dpi": (300, 300)}
    Image.fromarray(pixels).save(path, **settings)
    return path


def read_displayed_pixels(path):
    with path.open("rb") as file, Image.open(file) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"), int)


@pytest.mark.parametrize("target_suffix", METADATA_SUFFIXES)
@pytest.mark.parametrize("source_suffix", METADATA_SUFFIXES)
def test_conversion_preserves_metadata(
    tmp_path, rewrite_image, create_gradient, source_suffix, target_suffix
):
    path = save_photograph(tmp_path / f"a.{source_suffix}", create_gradient(), 6)
    output = rewrite_image(path, tmp_path / f"b.{target_suffix}")
    with Image.open(output) as result:
        exif = result.getexif()
        assert (exif[271], exif.get_ifd(EXIF)[ISO], exif.get_ifd(GPS)[1]) == ("Camera", 6400, "N")
        assert (result.info["icc_profile"], result.info["xmp"]) == (ICC, XMP)
        if {source_suffix, target_suffix} <= {"png", "jpg", "tif"}:
            assert result.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert np.abs(read_displayed_pixels(output) - read_displayed_pixels(path)).mean() < 1.5


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("source_suffix", "target_suffix"), [("jpg", "avif"), ("heic", "heic"), ("heic", "png"), ("jpg", "bmp")]
)
def test_conversion_preserves_orientation(
    tmp_path, rewrite_image, create_gradient, source_suffix, target_suffix, orientation
):
    path = save_photograph(tmp_path / f"a.{source_suffix}", create_gradient(), orientation)
    assert (
        np.abs(
            read_displayed_pixels(rewrite_image(path, tmp_path / f"b.{target_suffix}"))
            - read_displayed_pixels(path)
        ).mean()
        < 1.5
    )


@pytest.mark.parametrize("samples", [2, 4])
@pytest.mark.parametrize("target_suffix", ["png", "tif", "webp", "avif", "heic", "bmp"])
def test_conversion_preserves_alpha(tmp_path, rewrite_image, create_noise, target_suffix, samples):
    (image := Image.fromarray(create_noise((40, 50, samples)))).save(path := tmp_path / "a.png")
    with Image.open(rewrite_image(rewrite_image(path, tmp_path / f"b.{target_suffix}"))) as result:
        np.testing.assert_array_equal(result.getchannel("A"), image.getchannel("A"))
        if target_suffix not in ("avif", "heic"):
            np.testing.assert_array_equal(result.convert("RGB"), image.convert("RGB"))


@pytest.mark.parametrize("samples", [1, 3, 4])
@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_heif_preserves_depth_and_color_space(
    tmp_path, rewrite_image, create_gradient, suffix, bits, samples
):
    pixels, path = create_gradient(samples, bits), tmp_path / f"a.{suffix}"
    if suffix == "avif":
        path.write_bytes(
            imagecodecs.avif_encode(pixels, level=95, bitspersample=bits, primaries=9, transfer=16)
        )
    else:
        mode = f"{ {1: 'L', 3: 'RGB', 4: 'RGBA'}[samples] };{bits}"
        color = {"color_primaries": 9, "transfer_characteristics": 16}
        pillow_heif.encode(mode, (64, 48), pixels.tobytes(), path, quality=95, chroma=444, **color)
    result = rewrite_image(path, change=flip_rows)
    if suffix == "avif":
        decoded = imagecodecs.avif_decode(result.read_bytes())
    else:
        decoded = np.asarray(pillow_heif.open_heif(result, convert_hdr_to_8bit=False, hdr_to_16bit=False))
    assert np.abs(decoded[::-1].astype(int) - pixels).mean() < 2**bits / 400
    assert b"nclx\0\x09\0\x10" in result.read_bytes()
    converted = imagecodecs.png_decode(rewrite_image(path, tmp_path / "a.png").read_bytes())
    assert np.abs(converted / 65535 - pixels / (2**bits - 1)).mean() < 1 / 400


@pytest.mark.parametrize("suffix", ["webp", "avif"])
def test_writer_preserves_lossless_encoding(tmp_path, rewrite_image, create_noise, suffix):
    encode, decode = (getattr(imagecodecs, f"{suffix}_{operation}") for operation in ("encode", "decode"))
    (path := tmp_path / f"a.{suffix}").write_bytes(encode(pixels := create_noise((30, 40, 3))))
    np.testing.assert_array_equal(decode(rewrite_image(path, change=flip_rows).read_bytes()), pixels[::-1])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
@pytest.mark.parametrize("suffix", ["bmp", "gif"])
def test_bmp_and_gif_round_trip_exactly(tmp_path, rewrite_image, create_noise, suffix, mode):
    Image.fromarray(create_noise((31, 41, 3))).convert(mode).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(
        read_displayed_pixels(result := rewrite_image(path, change=flip_rows)),
        read_displayed_pixels(path)[::-1],
    )
    assert suffix == "gif" or Image.open(result).mode == {"P": "RGB"}.get(mode, mode)


def test_bmp_preserves_icc_profile(tmp_path, rewrite_image, create_gradient):
    bitmap = rewrite_image(
        save_photograph(tmp_path / "a.png", create_gradient(width=63), 1), tmp_path / "a.bmp"
    )
    assert Image.open(rewrite_image(rewrite_image(bitmap), tmp_path / "b.png")).info["icc_profile"] == ICC
    np.testing.assert_array_equal(Image.open(bitmap), create_gradient(width=63))


@pytest.mark.parametrize("alpha", [False, True])
@pytest.mark.parametrize(
    ("source_suffix", "target_suffix"),
    [("gif", "gif"), ("webp", "webp"), ("avif", "avif"), ("gif", "png"), ("png", "webp")],
)
def test_animation_preserves_frames_and_timing(tmp_path, rewrite_image, source_suffix, target_suffix, alpha):
    frames = np.full((3, 32, 48, 4), 255, np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 16 * index : 16 * index + 16] = (0, 0, 0, 0) if alpha else (90, 40 * index, 200, 255)
    first, *others = (Image.fromarray(frame if alpha else frame[..., :3]) for frame in frames)
    settings = {
        "duration": [30, 500, 70],
        "loop": 2,
        "lossless": True,
        "disposal": 2 if source_suffix == "gif" else 0,
    }
    first.save(path := tmp_path / f"a.{source_suffix}", save_all=True, append_images=others, **settings)

    def read_animation(path):
        with Image.open(path) as image:
            loop = image.info.get("loop")
            frames = [
                (np.array(f.convert("RGBA"), int), f.info["duration"]) for f in ImageSequence.Iterator(image)
            ]
        pixels, durations = zip(*frames, strict=True)
        return np.array(pixels) * (np.array(pixels)[..., 3:] > 127), durations, loop

    (before, _, _), (after, durations, loop) = (
        read_animation(path),
        read_animation(rewrite_image(path, tmp_path / f"b.{target_suffix}")),
    )
    assert np.abs(after - before).mean() <= (1 if target_suffix == "avif" else 0)
    assert durations == (30, 500, 70)
    # GIF counts repeats where the others count plays.
    assert loop == (
        None if target_suffix == "avif" else 3 if (source_suffix, target_suffix) == ("gif", "png") else 2
    )
    constant_output = rewrite_image(
        path, tmp_path / f"c.{target_suffix}", lambda pixels: np.full_like(pixels, 255)
    )
    assert Image.open(constant_output).n_frames == 3


@pytest.mark.parametrize(
    ("shape", "dtype", "settings", "target_suffix", "loss"),
    [
        ((8, 9), "uint16", {}, "jpg", r"depth \(uint16\)"),
        ((8, 9), "uint16", {}, "avif", "depth"),
        ((8, 9), "float32", {}, "png", "depth"),
        ((8, 9), "int16", {}, "png", "depth"),
        ((8, 9, 3), "uint8", {}, "gif", "256 colors"),
        ((8, 9, 4), "uint8", {}, "jpg", "alpha"),
        ((8, 9, 4), "uint8", {"extrasamples": ["assocalpha"]}, "png", "premultiplied"),
        ((8, 9, 4), "uint8", {"photometric": "separated"}, "png", "CMYK"),
        (
            (8, 9, 3),
            "uint8",
            {"photometric": "minisblack", "planarconfig": "contig"},
            "png",
            "separate channels",
        ),
        ((5, 8, 9), "uint8", {}, "png", "5 frames"),
        ((5, 8, 9), "uint8", {}, "jpg", "5 frames"),
        ((1, 20000), "uint8", {}, "webp", "size"),
    ],
)
def test_conversion_rejects_data_loss(
    tmp_path, rewrite_image, create_noise, shape, dtype, settings, target_suffix, loss
):
    tifffile.imwrite(path := tmp_path / "a.tif", create_noise(shape, dtype), **settings)
    with pytest.raises(FileError, match=f"a.tif: .* would lose its .*{loss}"):
        rewrite_image(path, tmp_path / f"b.{target_suffix}")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", ["jpg", "avif", "heic"])
def test_lossy_writer_preserves_channel_means(tmp_path, rewrite_image, create_gradient, suffix):
    Image.fromarray(create_gradient()).save(path := tmp_path / "a.png")
    assert (
        np.abs(
            (read_displayed_pixels(rewrite_image(path, tmp_path / f"a.{suffix}")) - create_gradient()).mean(
                (0, 1)
            )
        ).max()
        < 0.3
    )


def test_conversion_drops_opaque_alpha(tmp_path, rewrite_image, create_gradient):
    Image.fromarray(create_gradient()).convert("RGBA").save(path := tmp_path / "a.png")
    np.testing.assert_allclose(
        read_displayed_pixels(rewrite_image(path, tmp_path / "a.jpg")), create_gradient(), atol=3
    )


@pytest.mark.filterwarnings("ignore:File may have been truncated", "ignore:Error validating header")
@pytest.mark.parametrize("suffix", [*METADATA_SUFFIXES, "bmp", "gif", "fits"])
def test_reader_rejects_truncated_file(tmp_path, rewrite_image, create_noise, suffix):
    Image.fromarray(create_noise((72, 80))).save(path := tmp_path / "a.png")
    data, truncated_path = (
        rewrite_image(path, tmp_path / f"b.{suffix}").read_bytes(),
        tmp_path / f"cut.{suffix}",
    )
    for length in [0, 3, 20, 100, *(len(data) * tenths // 10 for tenths in range(2, 10))]:
        truncated_path.write_bytes(data[:length])
        with pytest.raises(FileError, match=f"cut.{suffix}: ."):
            list(read_frames(truncated_path))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif"])
def test_reader_rejects_size_over_limit(tmp_path, suffix):
    Image.new("L", (48, 32)).save(path := tmp_path / f"a.{suffix}")
    data = bytearray(path.read_bytes())
    if suffix == "tif":
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages.first.tags[tag].overwrite(60000)
    else:
        field_format, offset = {"png": (">II", 16), "bmp": ("<II", 18), "gif": ("<HH", 6)}.get(suffix) or (
            ">HH",
            data.index(b"\xff\xc0") + 5,
        )
        struct.pack_into(field_format, data, offset, 60000, 60000)
        if suffix == "png":
            struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
        path.write_bytes(data)
    with pytest.raises(FileError, match=r"60000 x 60000 .* limit of 1000 megapixels"):
        open_image(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"BMW notes", "not an image"),
        ("a.NEF", b"II*\0", "raw file is damaged"),
        ("a.jpg", b"", "empty"),
    ],
)
def test_open_image_rejects_unsupported_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=f"{name}: .*{cause}"):
        open_image(tmp_path / name)


def test_open_image_names_missing_extra(tmp_path):
    (tmp_path / "a.fits").write_bytes(b"SIMPLE  =")
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    script = """
import sys
sys.modules.update(astropy=None, pillow_heif=None)
from tfwave.images import FileError, open_image
for name in sys.argv[1:]:
    try:
        open_image(name)
    except FileError as error:
        print(error)
"""
    stdout = subprocess.check_output([sys.executable, "-c", script, *sorted(tmp_path.iterdir())], text=True)
    assert "a.fits: FITS needs the 'fits' extra" in stdout
    assert "a.heic: HEIC needs the 'heic' extra" in stdout


def test_sample_files_round_trip(data, tmp_path, rewrite_image):
    samples = [path for path in (data / "formats").glob("*.*") if path.suffix != ".md"]
    assert len(samples) == 36
    for path in samples:
        for before, after in zip(
            read_frames(path), read_frames(rewrite_image(path, tmp_path / path.name)), strict=True
        ):
            if path.suffix in (".jpg", ".webp"):
                assert np.abs(before.pixels.astype(int) - after.pixels).mean() < 2, path
            else:
                np.testing.assert_array_equal(after.pixels, before.pixels, strict=True, err_msg=path.name)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp"])
def test_reader_decodes_gray_palette_as_gray(tmp_path, create_noise, suffix):
    (image := Image.fromarray(create_noise((20, 30))).quantize(16)).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(
        next(read_frames(path)).pixels, np.atleast_3d(image.convert("L")), strict=True
    )


def test_gif_reads_color_frame_after_gray_frame(tmp_path):
    gray, red = Image.linear_gradient("L"), Image.new("RGB", (256, 256), "red")
    gray.save(path := tmp_path / "a.gif", save_all=True, append_images=[red])
    np.testing.assert_array_equal([frame.pixels for frame in read_frames(path)], [gray.convert("RGB"), red])


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".heic"])
@pytest.mark.parametrize("is_conversion", [False, True])
def test_quality_trades_size_for_error(tmp_path, rewrite_image, create_noise, suffix, is_conversion):
    pixels = create_noise((64, 64, 1)).repeat(3, -1) // 4 + 100
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    path = path if is_conversion else rewrite_image(path, path.with_suffix(suffix))
    sizes, errors = [], []
    for quality in (20, 80):
        output, _ = rewrite_with_notes(path, suffix, quality=quality)
        sizes.append(output.stat().st_size)
        errors.append(np.abs(read_displayed_pixels(output) - pixels).mean())
    assert sizes[0] < 0.8 * sizes[1]
    assert errors[0] > 1.5 * errors[1]


@pytest.mark.parametrize("suffix", [".webp", ".avif", ".heic"])
def test_low_quality_keeps_alpha_exact(tmp_path, rewrite_image, create_noise, suffix):
    Image.fromarray(pixels := create_noise((40, 50, 4))).save(path := tmp_path / "a.png")
    output, _ = rewrite_with_notes(rewrite_image(path, path.with_suffix(suffix)), quality=20)
    np.testing.assert_array_equal(Image.open(output).getchannel("A"), pixels[..., 3])
