import subprocess
import sys

import pytest

SCRIPT = """
import os, resource, sys
from tfwave.cli.native_logs import capture_native_logs
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with capture_native_logs():
    os.write(2, b"." * 200000 + b"native message")
    print("python message", file=sys.stderr)
    {statement}
"""


@pytest.mark.parametrize(
    ("statement", "is_printed"),
    [("pass", False), ("sys.exit(1)", False), ("1 / 0", True), ("os.abort()", True), ("os._exit(1)", True)],
)
def test_capture_native_logs_prints_only_on_crash(statement, is_printed):
    command = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    stderr = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    assert stderr.startswith("python message\n")
    assert ("native message" in stderr) == is_printed
    assert len(stderr) < 80000
