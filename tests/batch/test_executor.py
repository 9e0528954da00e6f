import contextlib
import errno
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tfwave import batch
from tfwave.batch import executor
from tfwave.errors import InputError, TfwaveError


def test_run_isolates_invalid_file_and_completes_progress(write_images, run_batch):
    write_images("in/a.png", "in/b.jpg", "in/c.png")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:-9])
    increments = []
    results = run_batch("in", output="out", progress=increments.append)
    assert [result.status for result in results] == ["denoised", "failed", "denoised"]
    assert str(results[1]) == "in/b.jpg: the file is truncated"
    assert sorted(path.name for path in Path("out").glob("*.*g")) == ["a.png", "c.png"]
    assert sum(increments) == pytest.approx(sum(path.stat().st_size for path in Path("in").iterdir()))


def test_run_leaves_no_output_for_corrupt_stack(run_batch):
    tifffile.imwrite("a.tif", np.zeros((9, 30, 30), np.uint8), compression="zlib")
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tiff.filehandle.seek(tiff.pages[5].dataoffsets[0])
        tiff.filehandle.write(b"damage")
    assert str(*run_batch("a.tif")).startswith("a.tif: cannot be read")
    assert list(Path().iterdir()) == [Path("a.tif")]


def test_run_leaves_no_output_on_full_disk(write_images, run_batch, read_levels, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_no_space)
    assert (
        str(*run_batch(write_images("a.png")))
        == "a.png: cannot write a.denoised.png: No space left on device"
    )
    assert read_levels() == {"a.png": 200}


def test_run_loads_invalid_model_once(write_images, run_batch, read_levels):
    attempts = []

    def load():
        attempts.append(1)
        raise InputError("no such model")

    write_images(*(f"{n}.png" for n in range(20)))
    with pytest.raises(InputError, match="no such model"):
        run_batch(".", load=load)
    assert (len(attempts), len(read_levels())) == (1, 20)


def test_run_stops_on_server_failure_and_resumes(write_images, run_batch, fake_denoiser):
    calls = []

    class FailingDenoiser(type(fake_denoiser)):
        def stream(self, frames, progress):
            calls.append(1)
            if len(calls) > 10:
                raise TfwaveError("the server is gone")
            return fake_denoiser.stream(frames, progress)

    write_images(*(f"in/{n}.png" for n in range(40)))
    with pytest.raises(TfwaveError, match="gone"):
        run_batch("in", output="out", load=FailingDenoiser)
    assert len(calls) <= 18
    finished_count = len(list(Path("out").glob("*.png")))
    statuses = [result.status for result in run_batch("in", output="out")]
    assert 2 <= finished_count <= 10
    assert (statuses.count("skipped"), statuses.count("denoised")) == (finished_count, 40 - finished_count)


def test_close_cancels_running_jobs(write_images, fake_denoiser):
    class BlockingDenoiser(type(fake_denoiser)):
        def stream(self, frames, progress):
            frame = next(frames)
            while frame.pixels.max() == 9:
                progress(0)
            return fake_denoiser.stream([frame], progress)

    write_images("a.png"), write_images("b.png", "c.png", level=9)
    results = batch.run(batch.plan([Path()], "out", {}), BlockingDenoiser)
    assert next(results).status == "denoised"
    results.close()
    assert [path.name for path in Path("out").glob("*.png")] == ["a.png"]


@pytest.mark.parametrize(
    ("capacity", "cpu_count", "is_concurrent"), [(256, 2, True), (255, 2, False), (256, 1, False)]
)
def test_run_overlaps_files_only_within_memory_and_thread_limits(
    write_images, run_batch, fake_denoiser, monkeypatch, capacity, cpu_count, is_concurrent
):
    monkeypatch.setattr(executor, "_MAX_CONCURRENT_BYTES", capacity)
    monkeypatch.setattr(executor, "get_cpu_count", lambda: cpu_count)
    barrier = threading.Barrier(2)

    class SynchronizedDenoiser(type(fake_denoiser)):
        def stream(self, frames, progress):
            with contextlib.suppress(threading.BrokenBarrierError):
                barrier.wait(30 if is_concurrent else 0.2)
            return fake_denoiser.stream(frames, progress)

    run_batch(write_images("a.png"), write_images("b.png"), load=SynchronizedDenoiser)
    assert barrier.broken != is_concurrent


def test_stack_noise_is_rms_of_planes(run_batch):
    tifffile.imwrite("a.tif", np.stack([np.full((8, 9), level, np.uint8) for level in (10, 70)]))
    assert str(*run_batch("a.tif")) == "a.tif -> a.denoised.tif: noise sigma 50"


def test_output_format_follows_content_unless_extension_changes(write_images, run_batch):
    write_images("a.jpg", format="PNG"), write_images("scan", format="TIFF")
    run_batch("a.jpg", "scan"), run_batch("a.jpg", output="b.bmp")
    assert [Image.open(name).format for name in ("a.denoised.jpg", "scan.denoised", "b.bmp")] == [
        "PNG",
        "TIFF",
        "BMP",
    ]


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp", "gif"])
@pytest.mark.parametrize("name", ["写真 é", os.fsdecode(b"caf\xe9"), "-a [1] *\n"])
def test_run_supports_unusual_file_names(write_images, run_batch, read_levels, name, suffix):
    write_images(f"in/{name}.{suffix}")
    assert [result.status for _ in range(2) for result in run_batch("in")] == ["denoised", "skipped"]
    assert read_levels()[f"in/{name}.denoised.{suffix}"] == pytest.approx(100, abs=1)


def test_output_of_private_input_is_private(write_images, run_batch):
    write_images("a.png").chmod(0o400)
    assert run_batch("a.png")[0].output.stat().st_mode & 0o777 == 0o600


def test_mirrored_directories_and_sidecars_keep_private_modes(write_images, run_batch, monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)
    write_images("in/private/deep/a.png", "in/public/a.png")
    Path("in/private").chmod(0o700)
    run_batch("in", output="out")
    paths = "out", "out/public", "out/public/a.png", "out/private", "out/private/deep/a.png"
    assert [Path(path).stat().st_mode & 0o777 for path in paths] == [0o755, 0o755, 0o644, 0o700, 0o600]
    assert [path.stat().st_mode & 0o777 for path in Path("out/private/deep/.tfwave").iterdir()] == [0o600]


@pytest.mark.parametrize(("output", "overwrite"), [("out", False), ("in", True)])
def test_run_skips_job_that_another_run_finished(write_images, run_batch, read_levels, output, overwrite):
    steps = batch.plan([write_images("in/a.png").parent], output, {"strength": 1}, overwrite=overwrite)
    run_batch("in", output=output, overwrite=overwrite)
    assert [result.status for result in batch.run(steps, None)] == ["skipped"]
    assert read_levels()[f"{output}/a.png"] == 100


@pytest.mark.parametrize(("other_input", "status"), [("a.png", "skipped"), ("b.png", "failed")])
def test_run_keeps_output_that_appears_while_writing(
    write_images, run_batch, fake_denoiser, other_input, status
):
    class OvertakenDenoiser(type(fake_denoiser)):
        def stream(self, frames, progress):
            run_batch(other_input, output="out.png")
            return fake_denoiser.stream(frames, progress)

    write_images("a.png"), write_images("b.png", level=8)
    assert run_batch("a.png", output="out.png", load=OvertakenDenoiser)[0].status == status
    assert run_batch(other_input, output="out.png")[0].note == "already done"


def test_denoise_file_writes_same_bytes_as_batch(write_images, run_batch, fake_denoiser):
    (expected,) = run_batch(write_images("a.jpg"))
    result = batch.denoise_file(Path("a.jpg"), Path("b.jpg"), fake_denoiser, preview=True)
    assert (result.output.read_bytes(), result.noise) == (expected.output.read_bytes(), expected.noise)
    assert result.comparison.overview.width == 16


def test_denoise_file_separates_file_errors_from_model_errors(write_images, fake_denoiser):
    path = write_images("a.png")
    with pytest.raises(InputError, match="128 pixels exceed max_pixels=127"):
        batch.denoise_file(path, Path("b.png"), fake_denoiser, batch.FileOptions(max_pixels=127))
    fake_denoiser.stream = lambda frames, progress: 1 / 0
    with pytest.raises(ZeroDivisionError):
        batch.denoise_file(path, Path("b.png"), fake_denoiser, batch.FileOptions(max_pixels=128))
    assert list(Path().iterdir()) == [path]
