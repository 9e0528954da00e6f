import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(not (find_spec("napari") and shutil.which("xvfb-run")), reason="needs napari and Xvfb")
def test_plugin_in_napari(tmp_path):
    """Run `viewer_cases.py` in its own process, with a display and without the user's napari settings."""
    cases = Path(__file__).with_name("viewer_cases.py")
    command = ["xvfb-run", "--auto-servernum", sys.executable, "-m", "pytest", "-q", cases]
    environment = os.environ | {
        "NAPARI_CONFIG": "",
        "QT_QPA_PLATFORM": "xcb",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
