"""TensorFlow Serving's layout: one numbered directory for each version of a model."""

import os
from pathlib import Path


def find_versions(base_path: Path) -> dict[int, Path]:
    """List a model's versions.

    Args:
        base_path: The directory of numbered versions.

    Returns:
        The version directories by number.
    """
    directories = (path for path in base_path.iterdir() if path.name.isascii() and path.name.isdigit())
    return {int(directory.name): directory for directory in directories if directory.is_dir()}


def publish_version(staging_directory: Path, base_path: Path) -> Path:
    """Rename a complete export to the next free version, so that no server sees it partially written.

    Args:
        staging_directory: The export, on the same file system as `base_path`.
        base_path: The directory of numbered versions.

    Returns:
        The new version directory.
    """
    version = max(find_versions(base_path), default=0) + 1
    while True:
        directory = base_path / str(version)
        try:
            return staging_directory.rename(directory)
        except OSError:
            if not os.path.lexists(directory):
                raise
            version += 1  # A concurrent export took that number.
