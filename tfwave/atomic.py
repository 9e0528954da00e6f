"""Atomic file writes: the destination holds either its previous content or the complete new content."""

import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from tfwave.permissions import AccessLimit

if sys.platform != "win32":
    import fcntl

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_PARTIAL_NAME = re.compile(r"(\.tfwave-\w{8})-\w{8}\.partial")
_rename_lock = Lock()


@contextmanager
def open_atomic(path: Path, *, sources: Iterable[Path] = (), replace: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that is renamed to `path` only if the block succeeds.

    On Linux the file has no name until then, so a killed process leaves nothing behind.

    Args:
        path: The destination. Missing parent directories are created.
        sources: The files that the content comes from. The result is never more accessible than any of
            them. Within that limit, a new file follows the umask, and a replacement keeps the owner,
            group and mode of the replaced file.
        replace: Whether an existing file at `path` may be replaced.

    Yields:
        The temporary file, open for reading and writing.

    Raises:
        FileExistsError: If `path` exists when the block ends and `replace` is False.
        OSError: If the file cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{_get_partial_prefix(path)}-{os.urandom(4).hex()}.partial")
    replaced = path.stat() if path.is_file() else None
    limit = AccessLimit(path, sources)
    mode = 0o600 if replaced else limit.get_creation_mode(0o666)
    unnamed = _open_unnamed(path.parent, mode)
    with ExitStack() as stack:
        stack.callback(partial_path.unlink, missing_ok=True)
        with open(
            partial_path, "x+b", opener=lambda name, flags: unnamed or os.open(name, flags, mode)
        ) as file:
            if sys.platform != "win32":
                # The duplicate keeps the lock until after the rename, which Windows allows only once closed.
                stack.callback(os.close, os.dup(file.fileno()))
                with suppress(OSError):  # Some cluster file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            limit.apply(file.fileno(), replaced)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                # Any src_dir_fd makes Python call linkat, which alone follows this link.
                os.link(_DESCRIPTOR_DIRECTORY / str(unnamed), partial_path, src_dir_fd=unnamed)
        if replace:
            partial_path.replace(path)
        else:
            _rename_exclusive(partial_path, path)


def write_atomic(path: Path, content: bytes, *, sources: Iterable[Path] = (), replace: bool = True) -> None:
    """Write `content` to `path` atomically.

    Args:
        path: The destination.
        content: The complete content of the file.
        sources: As in `open_atomic`.
        replace: As in `open_atomic`.

    Raises:
        OSError: As in `open_atomic`.
    """
    with open_atomic(path, sources=sources, replace=replace) as file:
        file.write(content)


def remove_partial_files(paths: Iterable[Path]) -> None:
    """Remove the temporary files that killed processes left. Those of running processes are kept.

    Args:
        paths: The destinations whose temporary files to remove.
    """
    prefixes_by_directory = defaultdict(set)
    for path in paths:
        prefixes_by_directory[path.parent].add(_get_partial_prefix(path))
    for directory, prefixes in prefixes_by_directory.items():
        with suppress(OSError):
            for path in directory.iterdir():
                if (match := _PARTIAL_NAME.fullmatch(path.name)) and match[1] in prefixes:
                    _remove_unless_locked(path)


def _remove_unless_locked(path: Path) -> None:
    with suppress(OSError):
        if sys.platform != "win32":  # Windows itself rejects the removal of an open file.
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()


def _rename_exclusive(partial_path: Path, path: Path) -> None:
    try:
        path.hardlink_to(partial_path)  # Unlike a rename, this fails atomically if `path` exists.
    except OSError:  # `path` exists, or the file system has no hard links, as on memory cards.
        with _rename_lock:
            if os.path.lexists(path):
                raise FileExistsError(f"{path} already exists and replace=False") from None
            partial_path.replace(path)


def _get_partial_prefix(path: Path) -> str:
    # A checksum replaces the name, which may already have the maximum length.
    return f".tfwave-{zlib.crc32(os.fsencode(path.name)):08x}"


def _open_unnamed(directory: Path, mode: int) -> int | None:
    if hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_RDWR, mode)
    return None
