"""Finding images and image pairs in directories, and naming outputs."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from tfwave.errors import InputError
from tfwave.images.formats import find_format_by_suffix, get_unsupported_reason

_OUTPUT_MARKER = ".denoised"
_SUFFIX = re.compile(r"(\.ome|\.f(?:its?|ts)(?=\.[fg]z$))?\.[^.]*$|$", re.IGNORECASE)
# Readers of Micro-Manager datasets find the member files by the prefix that precedes this infix.
_DATASET_INFIX = re.compile(r"_(MMStack|NDTiffStack)(?=.*\.(?i:tif)$)")
_NOISY_ENDING, _CLEAN_ENDING = "_real", "_mean"


def is_image(path: str | Path) -> bool:
    """Return whether the suffix of `path`, in any case, is that of a supported format."""
    return find_format_by_suffix(Path(path)) is not None


def get_output_name(name: str, suffix: str | None = None, *, marked: bool = True) -> str:
    """Return the file name of the output for an input.

    `a.jpg` becomes `a.denoised.jpg`, `a.ome.tif` becomes `a.denoised.ome.tif`, and `a_MMStack_Pos0.ome.tif`
    becomes `a.denoised_MMStack_Pos0.ome.tif`. A format that cannot be written gets its `output_suffix`.

    Args:
        name: The file name of the input.
        suffix: A replacement for its suffix, such as ".tif".
        marked: Whether to insert ".denoised". Pass False for an output in another directory.
    """
    stem = _SUFFIX.sub("", name, count=1)
    format = find_format_by_suffix(Path(name))
    suffix = suffix or (format and format.output_suffix) or name[len(stem) :]
    index = infix.start() if (infix := _DATASET_INFIX.search(stem + suffix)) else len(stem)
    return stem[:index] + (_OUTPUT_MARKER if marked else "") + stem[index:] + suffix


def is_output_name(name: str) -> bool:
    """Return whether `name` has the marker that `get_output_name` inserts."""
    stems = name, _SUFFIX.sub("", name, count=1), _DATASET_INFIX.split(name)[0]
    return any(stem.lower().endswith(_OUTPUT_MARKER) for stem in stems)


def _raise_error(error: OSError) -> None:
    raise error


def find_images(
    directory: str | Path,
    on_error: Callable[[OSError], None] = _raise_error,
    *,
    include_unsupported: bool = False,
) -> list[Path]:
    """Find the images under a directory, without hidden files. A linked directory is entered once.

    Args:
        directory: The root of the search.
        on_error: Called for each directory that cannot be listed. The default raises the error.
        include_unsupported: Whether to include image files for which `get_unsupported_reason` has a reason,
            and `*.zarr` directories, which are never entered.

    Returns:
        The sorted paths.

    Raises:
        InputError: If `directory` is not a directory.
    """
    if not Path(directory).is_dir():
        raise InputError(f"{directory} is not a directory")
    images: list[Path] = []
    visited: set[str] = set()
    ancestors: set[Path] = set()
    # Symlinks are appended to `roots`, so that a directory is found under its real name first.
    roots = [Path(directory)]
    for root in roots:
        real_root = root.resolve()
        if real_root in ancestors:
            continue
        ancestors.update(real_root.parents)
        pending = [(root, str(real_root))]
        while pending:
            parent, real_parent = pending.pop()
            if real_parent in visited:
                continue
            visited.add(real_parent)
            try:
                with os.scandir(parent) as iterator:
                    entries = [entry for entry in iterator if not entry.name.startswith(".")]
            except OSError as error:
                on_error(error)
                continue
            for entry in sorted(entries, key=lambda entry: entry.name):
                path = parent / entry.name
                if path.suffix.lower() == ".zarr" and path.is_dir():
                    images += [path] if include_unsupported else []
                elif entry.is_symlink() and path.is_dir():
                    roots.append(path)
                elif entry.is_dir(follow_symlinks=False):
                    pending.append((path, os.path.join(real_parent, entry.name)))  # noqa: PTH118
                elif is_image(path) or (include_unsupported and get_unsupported_reason(path)):
                    images.append(path)
    return sorted(images)


def find_originals(directory: str | Path) -> list[Path]:
    """Return `find_images(directory)` without the outputs of `tfwave denoise`."""
    return [path for path in find_images(directory) if not is_output_name(path.name)]


def is_paired_directory(directory: str | Path) -> bool:
    """Return whether `directory` has a layout that `find_pairs` accepts, even if pairs are incomplete."""
    if _has_pair_subdirectories(Path(directory)):
        return True
    stems = [path.stem.lower() for path in find_originals(directory)]
    return all(any(stem.endswith(ending) for stem in stems) for ending in (_NOISY_ENDING, _CLEAN_ENDING))


def find_pairs(directory: str | Path, clean_directory: str | Path | None = None) -> list[tuple[Path, Path]]:
    """Match noisy images with their clean references.

    Args:
        directory: The noisy images. Without `clean_directory`, it holds either the subdirectories `noisy`
            and `clean`, or files named `NAME_real` and `NAME_mean`; with neither it has no pairs.
        clean_directory: The references, matched by relative path without the suffix.

    Returns:
        Sorted (noisy, clean) paths.

    Raises:
        InputError: If an image has no counterpart, or more than one.
    """
    directory = Path(directory)
    if clean_directory is None and _has_pair_subdirectories(directory):
        directory, clean_directory = directory / "noisy", directory / "clean"
    if clean_directory is not None:
        noisy, clean = _index_by_name(directory, ""), _index_by_name(Path(clean_directory), "")
    else:
        noisy, clean = _index_by_name(directory, _NOISY_ENDING), _index_by_name(directory, _CLEAN_ENDING)
        if noisy or clean:
            for path in sorted({*find_originals(directory)} - {*noisy.values(), *clean.values()}):
                raise InputError(f"{path} is in a paired directory but is named neither *_real nor *_mean")
    for name in sorted(noisy.keys() ^ clean.keys()):
        path, missing = (noisy[name], "clean") if name in noisy else (clean[name], "noisy")
        raise InputError(f"{path} has no {missing} counterpart")
    return [(path, clean[name]) for name, path in noisy.items()]


def _has_pair_subdirectories(directory: Path) -> bool:
    return (directory / "noisy").is_dir() and (directory / "clean").is_dir()


def _index_by_name(directory: Path, ending: str) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in find_originals(directory):
        name = str(path.relative_to(directory).with_suffix(""))
        if name.lower().endswith(ending):
            other = paths.setdefault(name[: len(name) - len(ending)], path)
            if other != path:
                raise InputError(f"{other} and {path} have the same name, so their pairing is ambiguous")
    return paths
