"""Loading and unloading a model's versions as its base path changes."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus

from tfwave.errors import InputError
from tfwave.export.versions import find_versions
from tfwave.serving.server.servable import Servable

logger = logging.getLogger(__name__)


class SingleVersion:
    """One version that never changes.

    Attributes:
        loaded: The servable by its version.
    """

    def __init__(self, servable: Servable) -> None:
        self.loaded = {servable.version: servable}

    def get_statuses(self) -> list[ModelVersionStatus]:
        """Return the status of the version."""
        return [ModelVersionStatus(version=version, state="AVAILABLE", status={}) for version in self.loaded]


class VersionManager:
    """Keeps the newest loadable versions under a base path in memory.

    Args:
        base_path: The directory of numbered versions.
        load_servable: Loads one version directory.
        version_count: How many versions stay loaded.

    Attributes:
        loaded: The servables by version. The dictionary is replaced, never mutated, so readers need no lock.

    Raises:
        InputError: `base_path` has no version that loads.
    """

    def __init__(
        self, base_path: Path, load_servable: Callable[[Path], Servable], version_count: int
    ) -> None:
        self.loaded: dict[int, Servable] = {}
        self._base_path = base_path
        self._load_servable = load_servable
        self._version_count = version_count
        self._ever_loaded: set[int] = set()
        self._failures: dict[int, tuple[object, str]] = {}
        if not find_versions(base_path):
            hint = "pass its parent" if (base_path / "saved_model.pb").exists() else "run tfwave export"
            raise InputError(f"{base_path} has no numbered version directory: {hint}")
        self.refresh_versions()
        if not self.loaded:
            raise InputError(f"no version under {base_path} loads: {self._failures[max(self._failures)][1]}")

    def poll_versions(self, interval: float, stopped: threading.Event) -> None:
        """Call `refresh_versions` every `interval` seconds until `stopped` is set."""
        while not stopped.wait(interval):
            try:
                self.refresh_versions()
            except OSError as error:
                logger.warning("cannot check for new versions: %s", error)

    def refresh_versions(self) -> None:
        """Load and warm up new versions, then unload the ones that they replace.

        Raises:
            OSError: The base path cannot be listed.
        """
        loaded: dict[int, Servable] = {}
        failures = {}
        for version, directory in sorted(find_versions(self._base_path).items(), reverse=True):
            if len(loaded) == self._version_count:
                break
            if version in self.loaded:
                loaded[version] = self.loaded[version]
                continue
            # A version that failed is retried when its files change: it may have been partially copied.
            fingerprint = {
                path: (path.stat().st_size, path.stat().st_mtime_ns) for path in directory.rglob("*")
            }
            if version in self._failures and self._failures[version][0] == fingerprint:
                failures[version] = self._failures[version]
                continue
            try:
                loaded[version] = self._load_servable(directory)
                logger.info("loaded version %d", version)
            except Exception as error:  # One invalid version must not stop the others from serving.
                failures[version] = fingerprint, str(error)
                logger.warning("version %d failed to load: %s", version, error)
        self._failures = failures
        self.loaded = loaded or self.loaded
        self._ever_loaded = self._ever_loaded | self.loaded.keys()

    def get_statuses(self) -> list[ModelVersionStatus]:
        """Return the status of each loaded, unloaded and failed version, newest first."""
        loaded, failures = self.loaded, self._failures
        # Like TensorFlow Serving, keep listing a version after it is unloaded.
        statuses = [
            ModelVersionStatus(version=version, state="AVAILABLE" if version in loaded else "END", status={})
            for version in (self._ever_loaded | loaded.keys()) - failures.keys()
        ]
        for version, (_, message) in failures.items():
            error = {"error_code": "UNKNOWN", "error_message": message}
            statuses.append(ModelVersionStatus(version=version, state="END", status=error))
        return sorted(statuses, key=lambda status: -status.version)


type VersionSource = SingleVersion | VersionManager
