"""Deciding, before anything is written, which inputs are denoised, skipped or rejected."""

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from tfwave.batch.jobs import Job, JobResult, Settings, Status
from tfwave.batch.output_paths import PathPair, pair_paths
from tfwave.batch.provenance import ProvenanceError, get_origin, read_provenance
from tfwave.chunked import is_zarr_store
from tfwave.errors import InputError
from tfwave.images.discovery import is_output_name
from tfwave.images.formats import find_format_by_suffix, open_image
from tfwave.images.reader import TRUNCATED, FileError, wrap_file_errors


def plan(
    inputs: Sequence[str | Path],
    output: str | Path | None,
    settings: Settings,
    *,
    overwrite: bool = False,
    suffix: str | None = None,
) -> list[Job | JobResult]:
    """Plan a batch without writing anything.

    Args:
        inputs: Image files, and directories to search for them.
        output: An output file, a directory to mirror the inputs under, or None for `NAME.denoised.EXT`.
        settings: Everything that determines the outputs, as JSON values. An output that was made from
            the same input with other settings is redone.
        overwrite: Whether existing files may be replaced, including the inputs themselves.
            A camera raw file is never replaced.
        suffix: The extension of the outputs, such as ".tif", or None to keep each input's format.

    Returns:
        In input order, a `Job` for each file to denoise, and a `JobResult` for each that is skipped
        or rejected.

    Raises:
        InputError: If `output` is not valid for `inputs`.
    """
    entries = pair_paths(list(dict.fromkeys(map(Path, inputs))), output, suffix)
    planner = _Planner([entry for entry in entries if isinstance(entry, PathPair)], settings, overwrite)
    steps = (planner.plan_step(entry) if isinstance(entry, PathPair) else entry for entry in entries)
    return [step for step in steps if step is not None]


class _Planner:
    """Checks each pair against the existing files and against the other pairs of the batch."""

    def __init__(self, pairs: list[PathPair], settings: Settings, overwrite: bool) -> None:
        self.settings, self.overwrite = settings, overwrite
        self.keys = {path: _get_entry_key(path) for pair in pairs for path in (pair.input, pair.output)}
        self.output_keys = {self.keys[pair.output] for pair in pairs if not self._is_in_place(pair)}
        self.previous_outputs = {pair for pair in pairs if self._is_previous_output(pair)}
        self.inputs_by_inode = {
            _get_inode_key(pair.input): pair.input for pair in pairs if pair not in self.previous_outputs
        }
        self.planned_keys: set[Hashable] = set()
        self.inputs_by_output: dict[Hashable, Path] = {}

    def plan_step(self, pair: PathPair) -> Job | JobResult | None:
        """Return the step for `pair`, or None if another step already covers its input."""
        key = self.keys[pair.input]
        if key in self.planned_keys:
            return None
        self.planned_keys.add(key)
        if pair in self.previous_outputs:
            if key in self.output_keys:
                return None
            return JobResult(pair.input, Status.SKIPPED, "it is the output of an earlier run")
        try:
            with wrap_file_errors(pair.input):
                return self._plan_job(pair)
        except FileError as error:
            return JobResult(pair.input, Status.FAILED, error.cause)

    def _is_in_place(self, pair: PathPair) -> bool:
        return self.keys[pair.input] == self.keys[pair.output]

    def _is_previous_output(self, pair: PathPair) -> bool:
        """An explicit input is denoised again, unless a glob such as `*.jpg` also matched its original."""
        is_candidate = not pair.is_explicit or self.keys[pair.input] in self.output_keys
        try:
            if is_candidate:
                return is_output_name(pair.input.name) or read_provenance(pair.input) is not None
            record = read_provenance(pair.input) if self._is_in_place(pair) else None
            return record is not None and record.origin == pair.input.name
        except ProvenanceError:  # Only tfwave writes records, so the file is an output.
            return True

    def _plan_job(self, pair: PathPair) -> Job | JobResult:
        input_path, output_path, size = pair.input, pair.output, pair.input.stat().st_size

        def create_job(replace_reason: str = "") -> Job:
            return Job(input_path, output_path, size, self.settings, replace_reason, pair.mirror_depth)

        is_store = is_zarr_store(input_path)
        if not (is_store or input_path.is_file()):
            raise InputError("not a regular file")
        if (other := self.inputs_by_output.setdefault(self.keys[output_path], input_path)) != input_path:
            raise InputError(f"{output_path} is already the output of {other}; choose another output")
        if is_store:  # It is checked against its existing output when it runs.
            if find_format_by_suffix(output_path):
                raise InputError("an OME-Zarr store cannot be converted to another format")
            return create_job("overwritten" if self.overwrite else "")
        if not os.path.lexists(output_path):
            return create_job()

        if not output_path.is_file():
            raise InputError(f"{output_path} exists and is not a regular file")
        inode = _get_inode_key(output_path)
        is_input = inode == _get_inode_key(input_path)
        if _is_camera_raw(output_path) and (
            is_input or not (read_provenance(output_path) or _is_truncated_output(input_path, output_path))
        ):
            raise InputError(
                f"{output_path} is a camera raw file, which is never replaced; choose another output"
            )
        if is_input:
            if not self.overwrite:
                raise InputError("its output would replace it; choose another output, or pass --overwrite")
        elif inode in self.inputs_by_inode:
            raise InputError(f"its output would replace another input, {self.inputs_by_inode[inode]}")
        if self.overwrite:
            return create_job("overwritten")

        record = read_provenance(output_path)
        if record is None:
            if _is_truncated_output(input_path, output_path):
                return create_job("replaced an incomplete file")
            raise InputError(f"{output_path} exists and is not an unmodified output; --overwrite replaces it")
        is_current = record.settings == self.settings
        if not record.input.matches(input_path, full_digest=not is_current):
            is_reused_path = record.origin == get_origin(input_path, output_path)
            source = "a different image that had this path" if is_reused_path else record.origin
            raise InputError(
                f"{output_path} was made from {source}; choose another output, or pass --overwrite"
            )
        if is_current:
            return record.create_skipped_result(input_path, output_path)
        return create_job("redone: the settings changed")


def _is_camera_raw(path: Path) -> bool:
    format = find_format_by_suffix(path)
    return format is not None and format.module == "raw"


def _is_truncated_output(input_path: Path, output_path: Path) -> bool:
    """Return True if `output_path` is empty or a truncated output of `input_path`."""
    record = read_provenance(output_path, verify=False)
    if record and record.input.matches(input_path, full_digest=True):
        try:
            open_image(output_path).close()
        except FileError as error:
            if error.cause == TRUNCATED:
                return True
    return output_path.stat().st_size == 0


def _get_inode_key(path: Path) -> Hashable:
    """Return a key that is equal for all hard and symbolic links to one file."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _get_entry_key(path: Path) -> Hashable:
    """Return a key that is equal for all spellings of one directory entry.

    Letter case is significant only if the file system distinguishes it.
    """
    name = path.name.casefold() if os.path.lexists(path) else path.name
    return _get_inode_key(path.parent), name, _get_inode_key(path)
