"""Running `tfwave serve` as a subprocess."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Self

from tfwave.errors import TfwaveError


class ServerProcess:
    """Starts `tfwave serve` and waits until it listens. The calling process does not import TensorFlow.

    Args:
        base_path: As for `Server`.
        port: The gRPC port; 0 selects a free one.
        rest_port: The REST port; 0 selects a free one.
        **options: Other options of the command: `model_name="other"` becomes `--model-name=other`.
            `log_level` defaults to "warning".

    Attributes:
        address: HOST:PORT of the gRPC API.
        rest_url: The base URL of the REST API.
        pid: The process ID.

    Raises:
        TfwaveError: The command exited before listening. It prints the cause on stderr.
    """

    def __init__(
        self, base_path: str | Path, *, port: int = 0, rest_port: int = 0, **options: object
    ) -> None:
        options = {"port": port, "rest_port": rest_port, "log_level": "warning"} | options
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "tfwave", "serve", *flags, "--", str(base_path)]
        # Importing TensorFlow sets this variable, and the inherited value would enable native logs.
        environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        self.pid = self._process.pid
        assert self._process.stdout is not None
        try:
            match = re.search(r"gRPC on (\S+), REST on (\S+)$", self._process.stdout.readline())
            if match is None:
                raise TfwaveError(f"tfwave serve did not start for {base_path}")
        except BaseException:
            self.kill()
            raise
        self.address, self.rest_url = match.groups()

    def close(self) -> int:
        """Send SIGTERM and wait while the server finishes its requests.

        Returns:
            The exit code.
        """
        self._process.terminate()
        with self._process:
            return self._process.wait()

    def kill(self) -> None:
        """Kill the server without finishing its requests."""
        with self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
