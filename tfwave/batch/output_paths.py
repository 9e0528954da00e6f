"""Expanding the command's inputs into files, and choosing the output path of each."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfwave.batch.jobs import JobResult, Status
from tfwave.chunked import is_zarr_store
from tfwave.errors import InputError
from tfwave.images.discovery import find_images, get_output_name, is_image
from tfwave.images.formats import FORMATS, NAMES, find_format_by_suffix


@dataclass(frozen=True)
class PathPair:
    """An input file and its output path.

    Attributes:
        input: The noisy file.
        output: Where its result belongs.
        is_explicit: True if the user named the input, False if it was found in a directory.
        mirror_depth: As in `Job`.
    """

    input: Path
    output: Path
    is_explicit: bool
    mirror_depth: int = 0


def get_output_path(input_path: str | Path, suffix: str | None = None) -> Path:
    """Return the default output path, which is in the input's directory.

    Args:
        input_path: The noisy file.
        suffix: The extension of another format, such as ".tif".

    Returns:
        `a.denoised.jpg` for `a.jpg`. Camera raw files give DNG, and microscope vendors' files OME-TIFF.
    """
    input_path = Path(input_path)
    return input_path.parent / get_output_name(input_path.name, suffix)


def parse_format(name: str) -> str:
    """Validate the name of an output format.

    Args:
        name: A file extension, with or without the dot, in any case.

    Returns:
        The lowercase extension with its dot.

    Raises:
        InputError: If tfwave writes no format with that extension.
    """
    suffix = "." + name.lower().removeprefix(".")
    format = find_format_by_suffix(Path("image" + suffix)) if re.fullmatch(r"(\.\w+)+", suffix) else None
    if format is None or format.output_suffix:
        writable = ", ".join(format.suffixes[0][1:] for format in FORMATS if not format.output_suffix)
        raise InputError(f"{name!r} is not the extension of a writable format: {writable}")
    return suffix


def pair_paths(
    inputs: Sequence[Path], output: str | Path | None, suffix: str | None
) -> list[PathPair | JobResult]:
    """Pair each input file with its output path.

    Args:
        inputs: Files and directories.
        output: A file, a directory, or None for the default output paths.
        suffix: The extension of the outputs, or None to keep each input's format.

    Returns:
        A pair for each file, and a failed result for each directory that is unreadable or has no images.

    Raises:
        InputError: If `output` is not valid for `inputs` and `suffix`.
    """
    if output is not None and _is_output_file(inputs, output):
        if suffix and find_format_by_suffix(Path(output)) != find_format_by_suffix(Path("image" + suffix)):
            raise InputError(f"{output} is not in the requested format, {suffix}")
        return [PathPair(inputs[0], Path(output), is_explicit=True)]
    entries: list[PathPair | JobResult] = []
    for path in inputs:
        if not path.is_dir() or is_zarr_store(path):
            entries.append(_create_pair(path, None if output is None else Path(output), suffix))
            continue
        # Several directories keep their names under `output`, as with cp -r.
        name = Path(os.path.abspath(path)).name if len(inputs) > 1 else ""  # noqa: PTH100
        images, failures = _find_inputs(path, output)
        entries += failures
        for image in images:
            relative = image.relative_to(path)
            directory = None if output is None else Path(output, name, relative.parent)
            depth = 0 if output is None else len(relative.parts)
            entries.append(
                replace(_create_pair(image, directory, suffix), is_explicit=False, mirror_depth=depth)
            )
    _disambiguate_conversions(entries, suffix, marked=output is None)
    return entries


def _create_pair(path: Path, directory: Path | None, suffix: str | None) -> PathPair:
    if directory is None:
        return PathPair(path, get_output_path(path, suffix), is_explicit=True)
    return PathPair(path, directory / get_output_name(path.name, suffix, marked=False), is_explicit=True)


def _disambiguate_conversions(entries: list[PathPair | JobResult], suffix: str | None, marked: bool) -> None:
    """Keep the input's extension in an output name where dropping it collides: `IMG.CR3.jpg`."""
    pairs = {index: entry for index, entry in enumerate(entries) if isinstance(entry, PathPair)}
    input_names = defaultdict(set)
    for pair in pairs.values():
        input_names[str(pair.output).casefold()].add(pair.input.name.casefold())
    for index, pair in pairs.items():
        is_converted = pair.input.suffix.casefold() != pair.output.suffix.casefold()
        if is_converted and len(input_names[str(pair.output).casefold()]) > 1:
            format = find_format_by_suffix(pair.input)
            output_suffix = suffix or (format.output_suffix if format else "")
            name = get_output_name(pair.input.name + output_suffix, marked=marked)
            entries[index] = replace(pair, output=pair.output.with_name(name))


def _is_output_file(inputs: Sequence[Path], output: str | Path) -> bool:
    path, is_single_file = Path(output), len(inputs) == 1 and not inputs[0].is_dir()
    if (
        len(inputs) == 1
        and is_zarr_store(inputs[0])
        and (path.suffix.lower() == ".zarr" or is_zarr_store(path))
    ):
        return True
    if path.is_dir() or (str(output).endswith(("/", os.sep)) and not path.exists()):
        return False
    if is_single_file and (is_image(path) or (path.suffix and path.suffix == inputs[0].suffix)):
        return True
    if is_image(path) or path.exists():
        alternative = " or an image file" if is_single_file else " when there are several images"
        raise InputError(f"{path} must be a directory{alternative}")
    if is_single_file and path.suffix[1:2].isalpha():
        raise InputError(f"{path.suffix} is not one of {NAMES}; for a directory, write {path}{os.sep}")
    return False


def _find_inputs(directory: Path, output: str | Path | None) -> tuple[list[Path], list[JobResult]]:
    """Return the images in `directory` that are outside `output`, and a result for each search failure."""
    errors: list[OSError] = []
    images = find_images(directory, errors.append, include_unsupported=True)
    if output is not None and not directory.resolve().is_relative_to(output_root := Path(output).resolve()):
        images = [path for path in images if not path.parent.resolve().is_relative_to(output_root)]
    if not images and not errors:
        return [], [JobResult(directory, Status.FAILED, f"contains no images ({NAMES})")]
    return images, [
        JobResult(Path(error.filename), Status.FAILED, f"cannot be read: {error.strerror}")
        for error in errors
    ]
