import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from tfwave.batch import JobResult, Status
from tfwave.batch.report import write_report
from tfwave.reports.comparison import create_comparison

# Operates the first slider, and writes the observed state into the page.
DRIVER = """<script>
addEventListener("load", () => {
  const query = (selector) => [...document.querySelectorAll(selector)].find((node) => node.checkVisibility());
  const [zoom, noise] = document.querySelectorAll("button");
  const found = { heading: query("h2").textContent, removedAtFirst: !!query(".removed") };
  query("input").value = 25;
  query("input").dispatchEvent(new Event("input", { bubbles: true }));
  found.clip = getComputedStyle(query(".before")).clipPath;
  zoom.click();
  found.zoomedWidth = query(".after").getBoundingClientRect().width * devicePixelRatio;
  noise.click();
  found.removedWidth = query(".removed").naturalWidth;
  document.body.textContent = JSON.stringify(found);
});
</script>"""


def test_create_comparison_downsamples_large_image_and_adds_center_crop():
    assert create_comparison(np.zeros((9, 1280, 1)), np.zeros((9, 1280, 1))).detail is None
    large = create_comparison(*np.zeros((2, 700, 2600, 3), np.uint8))
    assert [(view.height, view.width) for view in (large.overview, large.detail)] == [(234, 867), (640, 960)]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.slow
def test_slider_works_in_browser(tmp_path):
    name = tmp_path / "<i>&amp;.png"
    name.touch()
    comparison = create_comparison(*np.random.default_rng(0).random((2, 700, 1400, 3)))
    result = JobResult(name, Status.DENOISED, "", name, 2, 1, comparison)
    write_report(page := tmp_path / "report.html", [result], {"model": "gwnet-fast", "strength": 1})
    page.write_text(page.read_text() + DRIVER)
    flags = "--headless --dump-dom --force-device-scale-factor=2 --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync --disable-quic"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(html.unescape(re.search("<body>({.*})", dom)[1])) == {
        "heading": str(name),
        "removedAtFirst": False,
        "clip": "inset(0px 75% 0px 0px)",
        "zoomedWidth": 960,
        "removedWidth": 960,
    }
