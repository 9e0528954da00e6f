"""Keeping the log output of C++ libraries off the terminal, unless the process crashes."""

import faulthandler
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A fatal error in a C++ library ends the process without running Python code, so the buffer is held by
# another process, which prints it when the pipe closes.
_COLLECTOR = """
import os
tail = b""
while chunk := os.read(0, 65536):
    tail = (tail + chunk)[-65536:]
os.write(2, tail)
"""
_COLLECTOR_TIMEOUT = 2


@contextmanager
def capture_native_logs() -> Iterator[None]:
    """Capture what is written to file descriptor 2, while `sys.stderr` still reaches the terminal.

    Some TensorFlow messages ignore `TF_CPP_MIN_LOG_LEVEL`. The last 64 KiB are printed if the process dies
    or the block raises an `Exception`, and are discarded if it returns, exits or is interrupted.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    command = [sys.executable, "-I", "-S", "-c", _COLLECTOR]
    collector = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )
    assert collector.stdin is not None
    sys.stderr = os.fdopen(
        os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace"
    )
    faulthandler.enable(sys.stderr)
    with collector.stdin:
        os.dup2(collector.stdin.fileno(), 2)
    try:
        yield
    except Exception:
        _close_pipe()
        with suppress(subprocess.TimeoutExpired):  # A child process may still hold the pipe open.
            collector.wait(_COLLECTOR_TIMEOUT)
        raise
    finally:
        collector.kill()
        collector.wait()
        _close_pipe()


def _close_pipe() -> None:
    descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(descriptor, 2)
    os.close(descriptor)
