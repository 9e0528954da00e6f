"""Camera raw in, DNG out. tifffile, LibRaw, ExifTool and darktable read the results independently."""

import io
import random
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from tests.images.mutation import CASE_COUNT, is_unexplained, mutate
from tfwave.batch import FileOptions, denoise_file
from tfwave.errors import InputError
from tfwave.images import FileError, open_image, read_frames
from tfwave.images.codecs.isobmff import join_boxes
from tfwave.inference import Denoiser

rawpy = pytest.importorskip("rawpy")

from tfwave.images.codecs.raw.camera_metadata import read_camera_metadata  # noqa: E402
from tfwave.images.codecs.raw.negative import find_saturation_level  # noqa: E402

BLACK, WHITE, GAIN = 256, 4095, 16
X_TRANS = ("GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG")
ACTIVE_AREA = np.s_[6:, 12:]
SAMPLES = ["magiclantern_colorchart.dng", "bmpcc_cup.dng", "RAW_CANON_G1.CRW"]
LINEAR_SETTINGS = {
    "gamma": (1, 1),
    "no_auto_bright": True,
    "adjust_maximum_thr": 0,
    "output_bps": 16,
    "half_size": True,
}
LENS_MODEL, MAKER_NOTE = (
    "50mm f/1.8",
    b"Nikon\0\2\x10\0\0II*\0" + struct.pack("<IHHHI4s4x", 8, 1, 1, 7, 4, b"0210"),
)


def create_samples(shape=(102, 132)):
    """Return a dark noisy frame with values under the black level, and a clipped square."""
    samples = np.random.default_rng(0).normal(BLACK + 60, 40, shape).astype(np.uint16)
    samples[30:40, 30:40] = WHITE
    return samples


def create_pattern_tags(pattern):
    colors = bytes("RGB".index(letter) for letter in "".join(pattern))
    return [(33421, 3, 2, (len(pattern), len(pattern[0]))), (33422, 1, len(colors), colors)]


def write_dng(path, samples=None, pattern=("RG", "GB"), tags=(), omitted=(), **settings):
    samples = create_samples() if samples is None else samples
    sample_count = np.atleast_3d(samples).shape[2]
    matrix = [part for value in (65, -12, -8, -38, 116, 25, -4, 15, 60) for part in (value, 100)]
    defaults = [
        *((271, 2, 0, "Maker"), (272, 2, 0, "Model"), (274, 3, 1, 6), (50708, 2, 0, "Maker Model")),
        *((50706, 1, 4, b"\1\4\0\0"), (50714, 3, sample_count, (BLACK,) * sample_count)),
        *((50717, 3, sample_count, (WHITE,) * sample_count), (50829, 4, 4, (6, 12, *samples.shape[:2]))),
        *((50719, 4, 2, (4, 2)), (50720, 4, 2, (100, 80))),
        *([(50721, 10, 9, matrix), (50728, 5, 3, (1, 2, 1, 1, 2, 3))] if pattern or sample_count > 1 else []),
        *(create_pattern_tags(pattern) if pattern else []),
    ]
    tifffile.imwrite(
        path,
        samples,
        photometric="cfa" if pattern else "linear_raw",
        planarconfig="contig" if sample_count > 1 else None,
        extrasamples=False,
        metadata=None,
        extratags=list({tag[0]: tag for tag in [*defaults, *tags] if tag[0] not in omitted}.values()),
        **settings,
    )
    return path


def create_exif():
    exif = Image.Exif()
    exif.endian = "<"
    exif.update({271: "NIKON CORPORATION", 272: "NIKON D5100", 274: 8, 34853: {1: "N"}})
    exif[34665] = {34855: 6400, 42036: LENS_MODEL, 37500: MAKER_NOTE}
    return exif


def write_nef(path):
    """Write an uncompressed TIFF/EP file that LibRaw takes for a Nikon camera's."""
    samples, exif = create_samples((100, 200)) * 3, create_exif()
    exif.update({256: 200, 257: 100, 258: 16, 259: 1, 262: 32803, 277: 1, 279: samples.nbytes})
    exif.update({273: 0, 33421: (2, 2), 33422: b"\0\1\1\2"})  # Pillow moves the strip behind the tags.
    path.write_bytes(exif.tobytes()[6:] + samples.astype("<u2").tobytes())
    return path


def read_dng(path):
    """Return the samples of an output, and the tag values of both of its IFDs."""
    with tifffile.TiffFile(path) as tiff:
        preview = tiff.pages.first
        return preview.pages[0].asarray(), {
            tag.name: tag.value for tag in [*preview.tags, *preview.pages[0].tags]
        }


def develop_linearly(path, use_camera_wb=True, **overrides):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(use_camera_wb=use_camera_wb, **LINEAR_SETTINGS, **overrides)


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("pattern", [("RG", "GB"), ("GR", "BG"), ("GB", "RG"), ("BG", "GR"), X_TRANS])
def test_raw_frame_is_scaled_active_area_with_pattern(tmp_path, pattern):
    (frame,) = read_frames(write_dng(tmp_path / "a.dng", pattern=pattern))
    np.testing.assert_array_equal(frame.pixels[..., 0], create_samples()[ACTIVE_AREA] * GAIN)
    assert frame.mosaic.pattern == pattern
    assert ({*frame.mosaic.black_levels}, frame.mosaic.white_level) == ({BLACK * GAIN}, WHITE * GAIN)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("pattern", "shape"), [(("GB", "RG"), ()), (X_TRANS, ()), (None, (3,)), (None, ())])
def test_dng_replaces_only_unclipped_active_samples(tmp_path, rewrite_image, pattern, shape, byte_order):
    samples = create_samples((102, 300, *shape))
    path = write_dng(tmp_path / "a.dng", samples, pattern, byteorder=byte_order)
    output = rewrite_image(path, change=lambda pixels: pixels - 1)
    expected = samples * GAIN
    expected[ACTIVE_AREA] -= samples[ACTIVE_AREA] < WHITE
    assert (expected[ACTIVE_AREA] < BLACK * GAIN).any()
    np.testing.assert_array_equal(read_dng(output)[0], expected)
    np.testing.assert_allclose(
        develop_linearly(output).mean((0, 1)), develop_linearly(path).mean((0, 1)), rtol=0.01
    )


def test_dng_keeps_tags_and_scales_levels(tmp_path, rewrite_image):
    gain_map = struct.pack(">5I", 1, 9, 0x01030000, 1, 4) + b"gain"
    tags = [(51009, 7, len(gain_map), gain_map), (50730, 10, 1, (-1, 2)), (50830, 4, 4, (0, 0, 6, 132))]
    tags += [(50716, 10, 96, (1, 4) * 96), (51041, 12, 2, (1e-4, 1e-6)), (51111, 1, 16, bytes(16))]
    path = write_dng(tmp_path / "a.dng", tags=tags)
    with tifffile.TiffFile(path) as tiff:
        expected = {
            tag.name: tag.value for tag in tiff.pages.first.tags if tag.code > 33000 or tag.code == 274
        }
    expected |= {"BlackLevel": (BLACK * GAIN, 1), "WhiteLevel": WHITE * GAIN, "BlackLevelDeltaV": (4, 1) * 96}
    actual = read_dng(rewrite_image(path))[1]
    assert expected.keys() - actual.keys() == {"NoiseProfile", "NewRawImageDigest"}
    assert all(actual[name] == expected[name] for name in expected.keys() & actual.keys())


@pytest.mark.parametrize(
    ("version", "expected"),
    [((1, 0), [(1, 4), (1, 1)]), ((1, 3), [(1, 4), (1, 3)]), ((1, 6), [(1, 6), (1, 6)])],
)
def test_dng_has_required_tags_and_version_of_its_compression(tmp_path, rewrite_image, version, expected):
    path = write_dng(tmp_path / "a.dng", tags=[(50706, 1, 4, bytes([*version, 0, 0]))], omitted=(274, 50708))
    tags = read_dng(rewrite_image(path))[1]
    assert [tuple(tags[name][:2]) for name in ("DNGVersion", "DNGBackwardVersion")] == expected
    assert (tags["Orientation"], tags["UniqueCameraModel"], tags["PreviewColorSpace"]) == (
        1,
        "Maker Model",
        2,
    )


@pytest.mark.parametrize("difference", [0, 1])
def test_dng_declares_noise_reduction_if_samples_changed(tmp_path, rewrite_image, difference):
    path = write_dng(tmp_path / "a.dng", tags=[(50935, 5, 1, (0, 1))])
    tags = read_dng(rewrite_image(path, change=lambda pixels: pixels - difference))[1]
    assert tags["NoiseReductionApplied"] == (difference, 1)


@pytest.mark.parametrize("tag", [(50974, 3, 2, (2, 2)), (50975, 3, 1, 2), (52547, 3, 1, 2)])
def test_raw_rejects_dng_with_reordered_samples(tmp_path, tag):
    with pytest.raises(FileError, match="is over 1"):
        open_image(write_dng(tmp_path / "a.dng", tags=[tag]))


def test_dng_linearizes_samples_and_keeps_bad_pixel_marks(tmp_path, rewrite_image):
    samples, table = create_samples() // 4, np.arange(1024) * 3 + 5
    samples[50, 50] = 0
    opcodes = struct.pack(">7I", 1, 4, 0x01030000, 0, 8, 0, 0)
    tags = [(50712, 3, 1024, tuple(table)), (51008, 7, len(opcodes), opcodes)]
    path = write_dng(tmp_path / "a.dng", samples, tags=tags)
    actual, tags = read_dng(rewrite_image(path, change=lambda pixels: pixels + 1))
    assert "LinearizationTable" not in tags
    assert actual[60, 60] == table[samples[60, 60]] * GAIN + 1
    assert actual[50, 50] == 5 * GAIN == int.from_bytes(tags["OpcodeList1"][20:24])


def test_dng_is_not_scaled_under_value_dependent_opcode(tmp_path, rewrite_image):
    opcodes = struct.pack(">5I", 1, 8, 0x01030000, 1, 0)
    path = write_dng(tmp_path / "a.dng", tags=[(51008, 7, len(opcodes), opcodes)])
    np.testing.assert_array_equal(read_dng(rewrite_image(path))[0], create_samples())


def test_dng_preview_shows_new_pixels(tmp_path, rewrite_image):
    output = rewrite_image(
        write_dng(tmp_path / "a.dng"), change=lambda pixels: np.full_like(pixels, WHITE * GAIN)
    )
    with rawpy.imread(str(output)) as raw:
        preview = np.asarray(Image.open(io.BytesIO(raw.extract_thumb().data)))
    assert preview.shape == (80, 100, 3)
    assert preview.min() > 250


def test_proprietary_raw_keeps_exif_and_colors(tmp_path, rewrite_image):
    path = write_nef(tmp_path / "a.NEF")
    output = rewrite_image(path, tmp_path / "a.dng")
    tags = read_dng(output)[1]
    assert (tags["UniqueCameraModel"], tags["Orientation"]) == ("NIKON D5100", 8)
    assert (tags["ExifTag"]["ISOSpeedRatings"], tags["ExifTag"]["LensModel"]) == (6400, LENS_MODEL)
    assert tags["GPSTag"]["GPSLatitudeRef"] == "N"
    offset = path.read_bytes().index(MAKER_NOTE).to_bytes(4)
    assert tags["DNGPrivateData"].endswith(b"II" + offset + MAKER_NOTE)
    actual, expected = (develop_linearly(file, use_camera_wb=False) for file in (output, path))
    np.testing.assert_allclose(actual, expected, rtol=0.002, atol=8)


@pytest.mark.parametrize("container", ["CR3", "RAF", "MRW"])
def test_read_camera_metadata_finds_exif_in_container(container):
    block, lens = create_exif().tobytes(), Image.Exif()
    lens[42036] = LENS_MODEL
    boxes = join_boxes((b"CMT1", block[6:]), (b"CMT2", lens.tobytes()[6:]))
    movie = join_boxes((b"uuid", bytes.fromhex("85c0b687820f11e08111f4ce462b6a48") + boxes))
    data = {
        "CR3": join_boxes((b"ftyp", b"crx "), (b"moov", movie)),
        "RAF": b"FUJIFILM".ljust(84) + struct.pack(">IHHH", 88, 0xFFD8, 0xFFE1, len(block) + 2) + block,
        "MRW": b"\0MRM\0\0\0\0\0TTW\0\0\0\0" + block[6:],
    }[container]
    exif = Image.Exif()
    exif.load(read_camera_metadata(data).serialize_exif(3))
    assert (exif[272], exif[274], exif.get_ifd(34665)[42036]) == ("NIKON D5100", 3, LENS_MODEL)


@pytest.mark.parametrize(("clip_level", "expected"), [(15000, 15000), (16383, 16383), (None, 16383)])
def test_find_saturation_level_detects_only_clipping(clip_level, expected):
    rng = np.random.default_rng(0)
    # Without clipping, a bright wall is the most frequent value.
    values = rng.uniform(0, 20000, 10**5).clip(0, clip_level) if clip_level else rng.normal(14000, 150, 10**5)
    assert find_saturation_level(values.astype(np.uint16), 16383) == expected


@pytest.mark.parametrize(("suffix", "dtype"), [(".tif", np.uint16), (".jpg", np.uint8)])
def test_raw_develops_new_pixels_as_cropped_srgb(tmp_path, rewrite_image, suffix, dtype):
    def fill_with_gray(pixels):
        neutral = np.tile([[1 / 2, 1], [1, 2 / 3]], (48, 60))[..., None]
        return ((BLACK + 0.18 * (WHITE - BLACK) * neutral) * GAIN).astype(pixels.dtype)

    output = rewrite_image(write_dng(tmp_path / "a.dng"), tmp_path / f"a{suffix}", change=fill_with_gray)
    with open_image(output) as reader:
        (frame,) = reader.frames()
        assert (frame.pixels.shape, frame.pixels.dtype, reader.metadata.orientation) == (
            (80, 100, 3),
            dtype,
            6,
        )
    np.testing.assert_allclose(frame.pixels[50:, 50:] / np.iinfo(dtype).max, 0.461, atol=0.005)


def test_raw_rejects_floating_point_dng(tmp_path):
    with pytest.raises(FileError, match="floating-point"):
        open_image(write_dng(tmp_path / "a.dng", create_samples().astype(np.float32)))


def test_raw_rejects_truncated_file_and_false_size(tmp_path):
    data = write_dng(path := tmp_path / "a.dng").read_bytes()
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[name].overwrite(8000)
    with pytest.raises(FileError, match="cannot hold"):
        open_image(path)
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(FileError, match="truncated"):
        open_image(path)


@pytest.mark.parametrize(("name", "write"), [("a.dng", write_dng), ("a.nef", write_nef)])
def test_mutated_raw_is_rewritten_or_rejected_with_cause(tmp_path, rewrite_image, name, write):
    data, failures = bytearray(write(path := tmp_path / name).read_bytes()), []
    for seed in range(CASE_COUNT // 2):
        path.write_bytes(mutate(data[:600], random.Random(seed)) + data[600:])
        try:
            open_image(rewrite_image(path, tmp_path / ("b.dng" if seed % 4 else "b.jpg")))
        except InputError as error:
            failures += [(seed, repr(error.__cause__))] if is_unexplained(error) or "b." in str(error) else []
        except Exception as error:
            failures.append((seed, repr(error)))
    assert not failures, "\n".join(map(str, failures))


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_sample_raw_develops_like_its_dng(data, tmp_path, rewrite_image, name):
    path = data / "raw" / name
    actual, expected = develop_linearly(rewrite_image(path, tmp_path / "a.dng")), develop_linearly(path)
    np.testing.assert_allclose(actual, expected, rtol=0.002, atol=8)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "write"), [("a.dng", write_dng), ("a.nef", write_nef)])
def test_dng_passes_exiftool_validation(tmp_path, rewrite_image, name, write):
    output = rewrite_image(write(tmp_path / name), tmp_path / "b.dng")
    command = [find_program("exiftool"), "-s3", "-a", "-FileType", "-validate", "-warning", "-error", output]
    assert subprocess.check_output(command, text=True).splitlines() == ["DNG", "OK"]


def develop_with_darktable(path, directory):
    output = directory / f"{path.name}.png"
    settings = ["--width", "256", "--core", "--configdir", directory, "--cachedir", directory]
    command = [find_program("darktable-cli"), path, output, *settings, "--disable-opencl"]
    subprocess.run(command, check=True, capture_output=True)
    return np.asarray(Image.open(output), int)


@pytest.mark.slow
def test_darktable_develops_dng_like_source(tmp_path, rewrite_image):
    path = write_dng(tmp_path / "a.dng")
    expected, actual = (develop_with_darktable(file, tmp_path) for file in (path, rewrite_image(path)))
    assert expected.std() > 10
    np.testing.assert_allclose(actual, expected, atol=1)


@pytest.mark.slow
def test_darktable_separates_four_filter_colors(data, tmp_path, rewrite_image):
    path = data / "raw/RAW_CANON_G1.CRW"
    output = rewrite_image(path, tmp_path / "a.dng")
    expected, actual = (develop_with_darktable(file, tmp_path) for file in (path, output))
    # darktable uses a daylight white balance for the DNG, and crops it by 1% more.
    expected, actual = (
        np.asarray(Image.fromarray(x.astype(np.uint8)).resize((32, 24))) for x in (expected, actual)
    )
    for channel in range(3):
        assert np.corrcoef(actual[..., channel].ravel(), expected[..., channel].ravel())[0, 1] > 0.8


@pytest.mark.slow
def test_raw_develops_in_forked_worker(tmp_path):
    script = """
import multiprocessing, sys
from tfwave.images import open_image

def compute_sum():
    with open_image(sys.argv[1]) as reader:
        return int(next(reader.develop(reader.frames(), 8).frames()).pixels.sum())

expected = compute_sum()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(compute_sum).get(20) == expected)
"""
    command = [sys.executable, "-c", script, write_dng(tmp_path / "a.dng")]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == "True"


def compute_srgb_means(path, block_size):
    """Return the means in linear sRGB, after averaging each site of a 2x2 pattern over `block_size` cells."""
    with rawpy.imread(str(path)) as raw:
        for row, column in np.ndindex(2, 2):
            site = raw.raw_image_visible[row::2, column::2]
            site[...] = ndimage.uniform_filter(site, block_size, np.float32).round()
        return raw.postprocess(use_camera_wb=True, **LINEAR_SETTINGS).mean((0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_denoise_file_keeps_channel_means_of_sample_raw(data, tmp_path, name):
    """`pytest -rP` shows the measured changes."""
    denoise_file(path := data / "raw" / name, output := tmp_path / "a.dng", Denoiser(), FileOptions())
    actual, expected = (develop_linearly(file, output_color=rawpy.ColorSpace.raw) for file in (output, path))
    changes = {"camera RGB": actual.mean((0, 1)) / expected.mean((0, 1)) - 1}
    for label, block_size in {"sRGB, averaged first": 8, "sRGB": 1}.items():
        changes[label] = compute_srgb_means(output, block_size) / compute_srgb_means(path, block_size) - 1
    print(name, *(f"{label}: {(100 * change).round(2)}%" for label, change in changes.items()), sep="\n  ")
    # LibRaw clips negative sRGB values, so the input's noise raises its means unless it is averaged first.
    assert np.abs([*changes["camera RGB"], *changes["sRGB, averaged first"]]).max() < 0.01
    actual_roughness, input_roughness = (
        np.median(np.abs(np.diff(x.astype(int), 2, 0))) for x in (actual, expected)
    )
    assert actual_roughness < 0.8 * input_roughness
