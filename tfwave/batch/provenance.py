"""The provenance record of an output: the input and the settings that produced it.

The record is an extended attribute, which appears atomically with the file and does not change its
content. On file systems without extended attributes it is a sidecar file in a hidden directory.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, Self

from tfwave.atomic import write_atomic
from tfwave.batch.jobs import Job, JobResult, Settings, Status
from tfwave.errors import InputError

# Records of version 1, written by tfwave 0.1 and 0.2, have no `version`, `notes` or `sample_digest`.
SCHEMA_VERSION = 2
_ATTRIBUTE = "user.tfwave"
_SIDECAR_DIRECTORY = ".tfwave"
_SAMPLE_SIZE = 2**14


class ProvenanceError(InputError):
    """A file has a provenance record that this version of tfwave cannot interpret."""


@dataclass(frozen=True)
class FileFingerprint:
    """Identifies a file's content.

    Attributes:
        size: The size in bytes.
        modified: The modification time in nanoseconds.
        inode: The inode number.
        digest: The SHA-256 of the content.
        sample_digest: A digest of 16 KiB from the middle of the file. Memory cards reuse inode numbers,
            and a camera whose clock is not set reuses modification times.
    """

    size: int
    modified: int
    inode: int
    digest: str
    sample_digest: str = ""

    @classmethod
    def compute(cls, file: BinaryIO) -> Self:
        """Return the fingerprint of `file`, which must be open for reading. Its position changes."""
        status = os.fstat(file.fileno())
        sample_digest = _compute_sample_digest(file, status.st_size)
        return cls(status.st_size, status.st_mtime_ns, status.st_ino, _compute_digest(file), sample_digest)

    def matches(self, path: Path, *, full_digest: bool = False) -> bool:
        """Return True if `path` has the fingerprinted content.

        Args:
            path: The file to compare.
            full_digest: Read the entire file even if its size, time, inode and sample are unchanged.

        Raises:
            OSError: If `path` cannot be read.
        """
        status = path.stat()
        if status.st_size != self.size:
            return False
        with path.open("rb") as file:
            current = status.st_mtime_ns, status.st_ino, _compute_sample_digest(file, self.size)
            if not full_digest and current == (self.modified, self.inode, self.sample_digest):
                return True
            return _compute_digest(file) == self.digest


@dataclass(frozen=True)
class ProvenanceRecord:
    """How an output was produced. The attribute names are the keys of the stored JSON.

    Attributes:
        origin: The input's path relative to the output's directory, which is stable if both are moved.
        input: The input's fingerprint.
        output: The output's fingerprint.
        settings: The settings of the job.
        noise: As in `JobResult`.
        removed: As in `JobResult`.
        notes: As in `JobResult`.
    """

    origin: str
    input: FileFingerprint
    output: FileFingerprint
    settings: Settings
    noise: float | None
    removed: float | None
    notes: tuple[str, ...] = ()

    def create_skipped_result(self, input_path: Path, output_path: Path) -> JobResult:
        """Return the result for `input_path`, given that `output_path` has this record and is up to date."""
        return JobResult(
            input_path,
            Status.SKIPPED,
            "already done",
            output_path,
            self.noise,
            self.removed,
            notes=self.notes,
        )


def attach_provenance(file: BinaryIO, job: Job, fingerprint: FileFingerprint, result: JobResult) -> None:
    """Store a record with an output that is complete but not yet renamed.

    Args:
        file: The open temporary file.
        job: The job that wrote it. A sidecar file is no more accessible than its input.
        fingerprint: The fingerprint of that input.
        result: The job's result.

    Raises:
        OSError: If the record needs a sidecar file, and that cannot be written.
    """
    file.flush()
    origin, fingerprints = get_origin(job.input, job.output), (fingerprint, FileFingerprint.compute(file))
    record = ProvenanceRecord(
        origin, *fingerprints, job.settings or {}, result.noise, result.removed, result.notes
    )
    content = json.dumps({"version": SCHEMA_VERSION} | asdict(record)).encode()
    try:
        os.setxattr(file.fileno(), _ATTRIBUTE, content)
    except AttributeError, OSError:
        write_atomic(_get_sidecar_path(job.output), content, sources=[job.input])


def get_origin(input_path: Path, output_path: Path) -> str:
    """Return `ProvenanceRecord.origin` for an output at `output_path` that is made from `input_path`."""
    path = input_path.parent.resolve() / input_path.name
    try:
        return os.path.relpath(path, output_path.parent.resolve())
    except ValueError:  # The paths are on different Windows drives.
        return str(path)


def read_provenance(path: Path, *, verify: bool = True) -> ProvenanceRecord | None:
    """Read the provenance record of a file.

    Args:
        path: The file.
        verify: Whether to ignore the record of a file that has been modified since it was written.

    Returns:
        The record, or None if the file has none or cannot be read.

    Raises:
        ProvenanceError: If the record is malformed, or has a later schema version.
    """
    with suppress(OSError):
        try:
            content = os.getxattr(path, _ATTRIBUTE)
        except AttributeError, OSError:
            content = _get_sidecar_path(path).read_bytes()
        record = _parse_record(content, path)
        if not verify or record.output.matches(path):
            return record
    return None


def _parse_record(content: bytes, path: Path) -> ProvenanceRecord:
    try:
        fields = json.loads(content)
        version = fields.pop("version", 1)
        if version <= SCHEMA_VERSION:
            fingerprints = {key: FileFingerprint(**fields[key]) for key in ("input", "output")}
            return ProvenanceRecord(**fields | fingerprints | {"notes": tuple(fields.get("notes", ()))})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ProvenanceError(f"the provenance record of {path} is malformed ({error!r})") from error
    raise ProvenanceError(
        f"{path} was written by a later tfwave (provenance schema version {version}, expected at most "
        f"{SCHEMA_VERSION})"
    )


def _compute_digest(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _compute_sample_digest(file: BinaryIO, size: int) -> str:
    file.seek(max(size - _SAMPLE_SIZE, 0) // 2)
    return hashlib.sha256(file.read(_SAMPLE_SIZE)).hexdigest()[:16]


def _get_sidecar_path(path: Path) -> Path:
    return path.parent / _SIDECAR_DIRECTORY / hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]
