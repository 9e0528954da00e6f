import base64
import io
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tfwave.batch.report import check_report_path, write_report
from tfwave.errors import InputError

SETTINGS = {"model": "gwnet-fast", "strength": 1, "noise_scale": 1.5}


def decode_image(uri):
    return np.array(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))), int)


def test_previews_are_upright_limited_and_equal_on_rerun(write_images, run_batch):
    exif = Image.Exif()
    exif[274] = 6
    write_images("a.png", "b.png", exif=exif)
    first, second = run_batch(".", previews=1)
    view = first.comparison.overview
    assert (view.width, view.height, decode_image(view.before).max(), decode_image(view.after).max()) == (
        8,
        16,
        200,
        100,
    )
    assert second.comparison is None
    assert run_batch(".", previews=1)[0].comparison == first.comparison


def test_preview_shows_stretched_middle_plane(run_batch):
    stack = np.zeros((5, 16, 64), np.float32)
    stack[2], stack[2, 0, 0] = np.arange(1000, 1064), np.nan
    tifffile.imwrite("a.tif", stack)
    preview = decode_image(run_batch("a.tif", previews=1)[0].comparison.overview.before)
    np.testing.assert_allclose(preview[-1], np.linspace(0, 255, 64), atol=3)


def test_report_escapes_file_names(write_images, run_batch):
    write_images("<img src=x onerror=alert(1)>.png", os.fsdecode(b"caf\xe9.png"))
    write_report(Path("r.html"), run_batch(".", "<b>missing.png", previews=9), SETTINGS)
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<img src=x" not in page
    assert "<b>" not in page
    assert "&lt;img src=x onerror=alert(1)&gt;.png" in page
    assert "2 denoised, 1 failed. Model gwnet-fast, strength 1, noise scale 1.5." in page


@pytest.mark.parametrize("private_path", ["in/sub/b.png", "in/sub"])
def test_rewritten_report_takes_most_private_mode(write_images, run_batch, private_path):
    write_images("in/a.png")
    write_report(report := Path("r.html"), run_batch("in", previews=9), SETTINGS)
    assert report.stat().st_mode & 0o777 == 0o644
    write_images("in/sub/b.png")
    Path(private_path).chmod(0o700)
    write_report(report, run_batch("in", previews=1), SETTINGS)
    assert report.stat().st_mode & 0o777 == 0o600


def test_check_report_path_accepts_only_earlier_report_without_overwrite(write_images):
    write_report(Path("r.html"), [], SETTINGS)
    check_report_path(Path("r.html"), overwrite=False)
    Path("r.html").write_text("<title>Mine</title>")
    check_report_path(Path("r.html"), overwrite=True)
    for path, overwrite in [(Path("r.html"), False), (write_images("a.png"), True)]:
        with pytest.raises(InputError):
            check_report_path(path, overwrite)


@pytest.mark.slow
@pytest.mark.parametrize("output", ["a.dng", "a.tif"])
def test_preview_develops_camera_raw(run_batch, data, output):
    pytest.importorskip("rawpy")
    path = data / "raw/bmpcc_cup.dng"
    first, second = (run_batch(path, output=output, previews=1)[0] for _ in range(2))
    assert second.status == "skipped"
    before, after = map(decode_image, (first.comparison.overview.before, first.comparison.overview.after))
    assert before.shape == after.shape == (*before.shape[:2], 3)
    for image in (before, after):  # The scene is lit in blue, and a mosaic would be gray.
        assert image[..., 2].mean() > 2 * image[..., 0].mean()
    assert np.abs(decode_image(second.comparison.overview.after) - after).mean() < 2
