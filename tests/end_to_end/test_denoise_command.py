"""`tfwave denoise` with the default model, on files."""

import contextlib
import dataclasses
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageOps
from typer.testing import CliRunner

import tfwave
from tests import doc_examples, sample_images
from tfwave import hardware
from tfwave.cli import build_app
from tfwave.images import read_frames
from tfwave.presets import PRESETS

COMMAND = [sys.executable, "-m", "tfwave", "denoise"]
CLEAN = skimage.data.astronaut()[40:200, 140:332]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_denoise(*arguments, code=0):
    result = CliRunner().invoke(build_app(), ["denoise", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def create_noisy(clean=CLEAN, sigma=20):
    return np.rint(np.random.default_rng(0).normal(clean, sigma)).clip(0, 255).astype(np.uint8)


def write_image(name, pixels=None, **settings):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(create_noisy() if pixels is None else pixels).save(name, **settings)
    return name


def psnr(pixels, clean=CLEAN):
    return sample_images.psnr(pixels, clean, white=255)


def read_pixels(path):
    return next(read_frames(path)).pixels


def test_denoise_improves_photograph_and_prints_sigma():
    line = run_denoise(write_image("a.png")).stdout
    sigma = float(re.fullmatch(r"a.png -> a.denoised.png: noise sigma (\S+)\n", line)[1])
    assert psnr(read_pixels("a.denoised.png")) > psnr(create_noisy()) + 7
    assert sigma == pytest.approx(20, rel=0.25)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic"])
def test_lossy_formats_keep_the_result(suffix):
    pytest.importorskip("pillow_heif").register_heif_opener()
    write_image(f"a.{suffix}", quality=100)
    run_denoise(f"a.{suffix}"), run_denoise(f"a.{suffix}", "-o", "lossless.png")
    tolerance = 0.25 if suffix == "webp" else 0.15  # Lossy WebP halves the chroma resolution at any quality.
    assert psnr(read_pixels(f"a.denoised.{suffix}")) > psnr(read_pixels("lossless.png")) - tolerance


def test_strength_interpolates_from_input_to_result():
    scores = []
    for strength in (0, 0.3, 0.6, 1):
        run_denoise(write_image("a.png"), "--strength", strength, "-o", f"{strength}.tif")
        scores.append(psnr(read_pixels(f"{strength}.tif")))
    np.testing.assert_array_equal(read_pixels("0.tif"), create_noisy())
    assert min(np.diff(scores)) > 1


def test_tile_size_does_not_change_result():
    for tile in (64, 512):
        run_denoise(write_image("a.png"), "--tile", tile, "--precision", "float32", "-o", f"{tile}.png")
    np.testing.assert_allclose(read_pixels("64.png").astype(int), read_pixels("512.png"), atol=1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 3, 3), (39, 39, 4), (1, 2, 1, 33, 47)])
def test_denoise_preserves_shape(shape):
    tifffile.imwrite("a.tif", create_noisy(np.full(shape, 100)))
    run_denoise("a.tif")
    assert tifffile.imread("a.denoised.tif").shape == shape


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("uint16", 16, 100), ("int16", 100, -20000), ("float32", 1e-3, -0.1), ("float64", 1e6, 0)],
)
def test_denoise_preserves_stack_units(dtype, scale, offset):
    clean = np.moveaxis(CLEAN, -1, 0)
    stack = (create_noisy(clean) * np.float64(scale) + offset).astype(dtype)
    tifffile.imwrite("a.tif", stack, photometric="minisblack", metadata={"axes": "CYX"}, compression="zlib")
    run_denoise("a.tif", "--dtype", "same")
    result = tifffile.imread("a.denoised.tif")
    assert result.dtype == dtype
    assert psnr((result.astype(float) - offset) / scale, clean) > psnr(create_noisy()) + 5


def test_denoise_preserves_fits_blank_pixels():
    fits = pytest.importorskip("astropy.io.fits")
    hdu = fits.PrimaryHDU(create_noisy()[..., 1].astype(np.int16))
    hdu.data[50, 60] = -999
    hdu.header.update(BLANK=-999, BSCALE=0.5, BZERO=10)
    hdu.writeto("a.fits")
    run_denoise("a.fits")
    result = (fits.getdata("a.denoised.fits") - 10) * 2
    assert np.argwhere(np.isnan(result)).tolist() == [[50, 60]]
    assert psnr(np.where(np.isnan(result), CLEAN[..., 1], result), CLEAN[..., 1]) > psnr(create_noisy()) + 5


@pytest.mark.slow
def test_denoise_prints_one_line_for_each_invalid_file():
    write_image("in/good.JPG"), write_image("in/sub/[red]\x1b[31m.png"), write_image("in/cut.jpg")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:2000])
    Path("in/notes.txt").write_text("not an image")
    Path("in/damaged.tif").write_bytes(b"II*\0\x08\0\0\0\x01\0" + bytes(40))
    process = subprocess.run([*COMMAND, "in", "-o", "out"], capture_output=True, text=True)
    assert process.returncode == 1
    assert [line.split(":")[0] for line in process.stderr.splitlines()] == ["in/cut.jpg", "in/damaged.tif"]
    assert r"in/sub/[red]\x1b[31m.png -> " in process.stdout
    assert process.stdout.endswith("2 denoised, 2 failed\n")
    assert psnr(read_pixels("out/good.JPG")) > psnr(read_pixels("in/good.JPG"))


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_denoise_resumes_after_interruption(interruption):
    for index in range(60):
        write_image(f"in/{index}.png", compress_level=1)
    # A shell starts its background jobs, and so their children, with SIGINT ignored.
    script = "import signal, tfwave.cli; signal.signal(2, signal.default_int_handler); tfwave.cli.main()"
    command = [sys.executable, "-c", script, "denoise", "in", "-o", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(interruption)
        assert b"Traceback" not in process.communicate()[1]
    finished_count = len(list(Path("out").glob("*.png")))
    assert 0 < finished_count < 60
    assert run_denoise("in", "-o", "out").stdout.endswith(
        f"{60 - finished_count} denoised, {finished_count} skipped\n"
    )
    assert (
        min(psnr(read_pixels(path)) for path in Path("out").iterdir() if path.is_file())
        > psnr(create_noisy()) + 7
    )


@pytest.mark.slow
def test_simultaneous_runs_both_succeed():
    for index in range(12):
        write_image(f"in/{index % 3}/{index}.png", compress_level=1)
    processes = [subprocess.Popen([*COMMAND, "in", "-o", "out"], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert run_denoise("in", "-o", "out").stdout.endswith("\n12 skipped\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--noise-scale 0.5", {"noise_scale": 0.5}),
        ("--strength 0 --chroma-strength 1", {"strength": 0, "chroma_strength": 1}),
        ("--dtype uint16", {"dtype": "uint16"}),
    ],
)
def test_color_controls_match_python_api(arguments, expected):
    run_denoise(write_image("a.png"), "--precision", "float32", *arguments.split(), "--report", "r.html")
    expected = tfwave.denoise(create_noisy(), precision="float32", **expected)
    np.testing.assert_allclose(read_pixels("a.denoised.png"), expected, atol=1)
    assert "the settings changed" in run_denoise("a.png", "--precision", "float32").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", {"axes": "TYX"}),
        ("--neighbors none", {"axes": "TYX", "neighbors": "none"}),
        ("--axes cyx", {"axes": "CYX"}),
        ("--mosaic GRBG", {"axes": "TYX", "mosaic": "GRBG"}),
    ],
)
def test_stack_controls_match_python_api(arguments, expected):
    stack = create_noisy(np.stack([CLEAN[:64, :64, 1]] * 5)).astype(np.float32)
    tifffile.imwrite("a.tif", stack, metadata={"axes": "TYX"})
    run_denoise("a.tif", "--precision", "float32", *arguments.split())
    expected = tfwave.denoise(stack, precision="float32", **expected)
    np.testing.assert_allclose(tifffile.imread("a.denoised.tif"), expected, atol=0.01)


@pytest.mark.parametrize("suffix", ["tif", "fits"])
def test_dim_data_is_written_as_float32_with_provenance(suffix):
    clean = CLEAN[..., 1] / 255
    tifffile.imwrite("dim.tif", np.random.default_rng(0).poisson(clean).astype(np.uint16))
    tifffile.imwrite("bright.tif", create_noisy()[..., 1].astype(np.uint16))
    lines = run_denoise("bright.tif", "dim.tif", "-o", "auto", "--format", suffix).stdout.splitlines()
    run_denoise("dim.tif", "-o", f"same.{suffix}", "--dtype", "same")
    paths = f"auto/bright.{suffix}", f"auto/dim.{suffix}", f"same.{suffix}"
    bright, promoted, rounded = (read_pixels(path)[..., 0] for path in paths)
    assert [bright.dtype, promoted.dtype, rounded.dtype] == ["uint16", "float32", "uint16"]
    assert ["wrote float32" in line for line in lines[:2]] == [False, True]
    assert psnr(promoted, clean) > psnr(rounded, clean) + 1
    assert f"tfwave {tfwave.__version__}: model=gwnet-fast".encode() in Path(paths[1]).read_bytes()
    assert "wrote float32" in run_denoise("dim.tif", "-o", "auto", "--format", suffix).stdout


def test_unsupported_dtype_names_remedy():
    assert "--format tif" in run_denoise(write_image("a.jpg"), "--dtype", "float32", code=1).stderr


def test_fits_extensions_are_copied_unless_selected():
    fits = pytest.importorskip("astropy.io.fits")
    plane = create_noisy()[:48, :48, 1].astype(np.float32)
    names = ["SCI", "INVVAR", "PSF"]
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(plane, name=name) for name in names)]).writeto("a.fits")
    for arguments, expected in [([], ["SCI"]), (["--extension", "psf"], ["PSF"])]:
        line = run_denoise("a.fits", *arguments).stdout
        changed = [name for name in names if (fits.getdata("a.denoised.fits", name) != plane).any()]
        assert (changed, "INVVAR" in line) == (expected, True)


@pytest.mark.slow
def test_ome_zarr_store_is_one_input():
    zarr = pytest.importorskip("zarr")
    clean = CLEAN[..., 1] / 255
    group = zarr.open_group("in/a.ome.zarr", mode="w")
    group.create_array(
        "0", data=np.random.default_rng(0).poisson(clean).astype(np.uint16), dimension_names="yx"
    )
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]}
    for arguments, output in [
        (["in"], "in/a.denoised.ome.zarr"),
        (["in/a.ome.zarr", "-o", "b.zarr"], "b.zarr"),
    ]:
        assert run_denoise(*arguments).stdout.startswith(f"in/a.ome.zarr -> {output}: 1 block; wrote float32")
        assert f"{output}: skipped, already done" in run_denoise(*arguments).stdout
        assert psnr(zarr.open_group(output)["0"][:], clean) > psnr(group["0"][:], clean) + 7
    assert "cannot be converted" in run_denoise("in/a.ome.zarr", "--format", "tif", code=1).stderr


def test_threads_limits_cpu_count(monkeypatch):
    monkeypatch.setattr(hardware, "_thread_limit", None)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run_denoise(write_image("a.png"), "--threads", 1)
    assert (hardware.get_cpu_count(), os.environ["OMP_NUM_THREADS"]) == (1, "1")
    assert "already done" in run_denoise("a.png").stdout


def test_format_and_quality_select_encoding():
    write_image("in/a.png")
    for quality in (30, 95):
        run_denoise("in", "-o", quality, "--format", "JPG", "--quality", quality)
    assert Image.open("30/a.jpg").format == "JPEG"
    assert Path("30/a.jpg").stat().st_size < Path("95/a.jpg").stat().st_size / 2
    assert "the settings changed" in run_denoise("in", "-o", 30, "--format", "jpg", "--quality", 31).stdout


@pytest.mark.slow
def test_denoise_shows_progress_without_optional_packages():
    blocked = [
        "astropy",
        "pillow_heif",
        "openvino",
        "onnxruntime",
        "ai_edge_litert",
        "starlette",
        "uvicorn",
    ]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from tfwave.cli import main; main()"
    reader, terminal = pty.openpty()
    command, environment = (
        [sys.executable, "-c", script, "denoise", write_image("a.png")],
        os.environ | {"TERM": "xterm"},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        terminal_output = b""
        with os.fdopen(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while part := screen.read(4096):
                terminal_output += part
        assert process.stdout.read().startswith(b"a.png -> a.denoised.png")
    assert process.returncode == 0
    assert re.search(b"Denoising.*100%", terminal_output)
    assert b"tensorflow" not in terminal_output.lower()


@pytest.mark.parametrize(
    "arguments",
    [
        "--strength 2",
        "--strength nan",
        "--tile 0",
        "-o b.xyz",
        "--report a.png",
        "--tls",
        "--format xyz",
        "--format ../a.png",
        "--format tif -o b.png",
        "--quality 0",
        "--noise-scale -1",
        "--chroma-strength 2",
        "--mosaic RGB",
        "--neighbors X",
        "--scheduler unused",
        "--scheduler unused --server unused",
        "--server unused --model gwnet-base",
    ],
)
def test_usage_error_writes_nothing(arguments):
    run_denoise(write_image("a.png"), *arguments.split(), code=2)
    assert list(Path().iterdir()) == [Path("a.png")]


def test_unknown_model_is_reported_once():
    process = subprocess.run(
        [*COMMAND, write_image("a.png"), write_image("b.png"), "--model", "nope"],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
    assert "nope" in process.stderr


@pytest.mark.slow
def test_rerun_redoes_output_when_model_file_changes():
    tfwave.load_model("gwnet-fast").save("model.keras")
    assert "noise" in run_denoise(write_image("a.png"), "--model", ".").stdout
    assert "already done" in run_denoise("a.png", "--model", ".").stdout
    os.utime("model.keras", (0, 0))
    assert "already done" in run_denoise("a.png", "--model", ".").stdout
    retrained = tfwave.load_model(".")
    retrained.set_weights([weight / 2 for weight in retrained.get_weights()])
    retrained.save("model.keras")
    assert "the settings changed" in run_denoise("a.png", "--model", ".").stdout


def test_rerun_redoes_output_when_preset_weights_change(monkeypatch):
    run_denoise(write_image("a.png"))
    newer = dataclasses.replace(PRESETS["gwnet-fast"], name="gwnet-base")
    monkeypatch.setitem(PRESETS, "gwnet-fast", newer)
    assert "the settings changed" in run_denoise("a.png", "--model", "gwnet-fast").stdout


@pytest.mark.slow
def test_unreachable_server_is_reported_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        process = subprocess.run(
            [*COMMAND, write_image("a.png"), write_image("b.png"), "--server", address],
            capture_output=True,
            text=True,
        )
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
    assert address in process.stderr


@pytest.mark.parametrize("page", ["photographs.md", "microscopy.md", "formats.md"])
def test_guide_examples_run(page):
    write_image("holiday/beach.jpg")
    tifffile.imwrite(
        "cells.ome.tif", np.stack([create_noisy()[..., 0]] * 2).astype(np.uint16), metadata={"axes": "ZYX"}
    )
    pytest.importorskip("astropy.io.fits").writeto("m42.fits", create_noisy()[..., 0].astype(np.float32))
    examples = doc_examples.read_examples(f"docs/{page}")
    assert examples
    for language, code in examples:
        if language == "python":
            exec(code, {})
        elif language == "sh":
            assert " -> " in run_denoise(*shlex.split(code.removeprefix("tfwave denoise"))).stdout


@pytest.mark.slow
class TestSamples:
    """Files that other programs wrote, read back with other readers than tfwave's."""

    @pytest.fixture(scope="class")
    @classmethod
    def get_paths(cls, data, tmp_path_factory):
        results = tmp_path_factory.mktemp("samples")
        assert run_denoise(data / "formats", "-o", results).stdout.endswith("\n36 denoised\n")
        return lambda name: (data / "formats" / name, results / name)

    @pytest.mark.parametrize("name", ["basn2c16.png", "dispose_none.gif", "cat.jpg"])
    def test_strength_zero_is_exact(self, get_paths, name):
        run_denoise(get_paths(name)[0], "--strength", 0, "-o", name)
        assert Path(name).read_bytes() == get_paths(name)[0].read_bytes()

    @pytest.mark.parametrize(
        "name", ["basn2c16.png", "basn4a08.png", "basn6a16.png", "tbbn3p08.png", "tbrn2c08.png"]
    )
    def test_png_depth_and_alpha_are_preserved(self, get_paths, name):
        before, after = (imagecodecs.png_decode(path.read_bytes()) for path in get_paths(name))
        assert (after.shape, after.dtype) == (before.shape, before.dtype)
        assert before.shape[-1] == 3 or np.array_equal(after[..., -1], before[..., -1])

    @pytest.mark.parametrize("name", ["Landscape_6.jpg", "Portrait_5.jpg", "pil_sample_cmyk.jpg"])
    def test_jpeg_orientation_and_color_are_preserved(self, get_paths, name):
        before, after = (np.array(ImageOps.exif_transpose(Image.open(path))) for path in get_paths(name))
        assert psnr(after, before) > 30

    @pytest.mark.parametrize("name", ["icc_profile_big.jpg", "flower2.jpg", "flower2.webp"])
    def test_metadata_is_kept_byte_for_byte(self, get_paths, name):
        keys = ["icc_profile", "exif", "xmp", "dpi", "photoshop"]
        before, after = ([Image.open(path).info.get(key) for key in keys] for path in get_paths(name))
        assert after == before
        assert before[0]

    @pytest.mark.parametrize(
        "name",
        ["hyperstack_tzcyx.tif", "4D-series.ome.tif", "stack.tif", "multipage.tiff", "16bit.MM.cropped.tif"],
    )
    def test_tiff_axes_dtypes_and_calibration_are_preserved(self, get_paths, name):
        def read_description(path):
            with tifffile.TiffFile(path) as tiff:
                series = [(s.axes, s.shape, s.dtype, s.keyframe.resolution) for s in tiff.series]
                ome_images = (tiff.ome_metadata or "").partition("</Pixels>")[0]  # Provenance follows.
                return series, tiff.imagej_metadata, ome_images

        np.testing.assert_equal(*map(read_description, get_paths(name)))

    def test_floats_are_not_clipped(self, get_paths):
        before, after = map(tifffile.imread, get_paths("10ct_32bit_128.tiff"))
        assert after.dtype == np.float32
        assert (after.min() < -2, after.max() > 2) == (True, True)
        assert after.mean() == pytest.approx(before.mean(), abs=0.05)
