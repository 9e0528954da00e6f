"""Resumable denoising of an OME-Zarr store into a new one."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwave import __version__
from tfwave.chunked.blocks import ArrayDenoiser, fit_chunk_shape, iterate_regions, plan_block_shape
from tfwave.chunked.ome_metadata import Pyramid, find_pyramids, get_ome_attributes
from tfwave.chunked.tasks import BlockTask, CheckedArray, open_task_runner
from tfwave.errors import InputError, import_extra
from tfwave.images.frame import Frame, FramePosition
from tfwave.permissions import create_directory

if TYPE_CHECKING:
    import zarr

PROVENANCE_ATTRIBUTE = "tfwave"
_SAMPLE_SIZE, _MAX_SAMPLE_IMAGES = 1024, 8
_METADATA_NAMES = ("zarr.json", ".zgroup", ".zarray")
_OME_XML_PIXEL_TYPE = re.compile(rb'(<(?:\w+:)?Pixels\b[^>]*?\sType=")\w+')


@dataclass(frozen=True)
class StoreResult:
    """How many of a store's blocks a call wrote. Both counts are 0 if the output was already complete."""

    written_count: int
    block_count: int

    def __str__(self) -> str:
        if not self.block_count:
            return "already done"
        resumed_count = self.block_count - self.written_count
        return f"{self.block_count} block{'s' * (self.block_count > 1)}" + (
            f", {resumed_count} from an interrupted run" if resumed_count else ""
        )


def is_zarr_store(path: Path) -> bool:
    """Return True if `path` is the directory of a Zarr group or array, whatever its name."""
    return any(os.path.isfile(path / name) for name in _METADATA_NAMES)  # noqa: PTH113


def denoise_store(
    input_path: str | Path,
    output_path: str | Path,
    denoiser: ArrayDenoiser,
    settings: Mapping[str, Any],
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> StoreResult:
    """Denoise every image of an OME-Zarr store, block by block.

    Lower resolutions are recomputed from the result; labels and all other content are copied. The output is
    built in a hidden directory beside `output_path` and renamed when complete. After an interruption, a
    call with the same input and settings resumes from that directory.

    Args:
        input_path: The store's directory.
        output_path: The directory to create.
        denoiser: A `tfwave.Denoiser`.
        settings: JSON values that identify the model and everything else that affects the result. They are
            recorded in the output.
        overwrite: Whether to replace a Zarr store at `output_path`.
        scheduler: The address of a dask.distributed scheduler whose workers share this file system.
        progress: Called with the fraction of the work that each block adds.

    Returns:
        The block counts.

    Raises:
        InputError: If the input is not valid OME-Zarr, or `output_path` may not be written.
        MissingExtraError: If the `zarr` extra is not installed.
        TfwaveError: If the cluster fails.
    """
    input_path, output_path = Path(input_path).resolve(), Path(output_path).resolve()
    if output_path.is_relative_to(input_path) or input_path.is_relative_to(output_path):
        raise InputError(f"the output {output_path} must be outside the input store, and not contain it")
    source, pyramids = _open_images(input_path)
    provenance = {"version": __version__, "settings": settings, "input": _fingerprint_store(input_path)}
    provenance = json.loads(json.dumps(provenance))
    if _is_up_to_date(output_path, provenance, overwrite):
        return StoreResult(0, 0)

    # The name depends on the provenance, so blocks from other inputs or settings are never mixed in.
    prefix = f".tfwave-{_compute_digest(output_path.name)}"
    staging_directory = output_path.with_name(f"{prefix}-{_compute_digest(provenance)}.staging")
    store_path, checksum_directory = staging_directory / "store", staging_directory / "checksums"
    with open_task_runner(scheduler) as run_tasks:
        create_directory(staging_directory, input_path)
        if not (checksum_directory.is_dir() and store_path.is_dir()):
            shutil.rmtree(store_path, ignore_errors=True)
            _create_store(source, input_path, store_path, pyramids, denoiser, provenance)
            checksum_directory.mkdir(exist_ok=True)
        stages: dict[int, list[BlockTask]] = {}
        for pyramid in pyramids:
            for level, task in _plan_tasks(pyramid, input_path, store_path, checksum_directory, denoiser):
                stages.setdefault(level, []).append(task)
        block_count, written_count = sum(map(len, stages.values())), 0
        for tasks in stages.values():
            for written in run_tasks(tasks):
                written_count += written
                if progress:
                    progress(1 / block_count)

    if output_path.exists() and not _is_up_to_date(output_path, provenance, overwrite):
        output_path.rename(staging_directory / f"replaced-{os.urandom(4).hex()}")
    if not output_path.exists():
        store_path.rename(output_path)
    for directory in output_path.parent.glob(f"{prefix}-*.staging"):
        shutil.rmtree(directory, ignore_errors=True)
    return StoreResult(written_count, block_count)


def read_samples(path: Path, denoiser: ArrayDenoiser) -> Iterator[list[Frame]]:
    """Read bounded samples of a store, to choose the output's dtype.

    Args:
        path: The store's directory.
        denoiser: Determines which planes are neighbors.

    Yields:
        For each channel of the first few images, a central crop of the central plane and of its neighbors.

    Raises:
        InputError: If the store is not valid OME-Zarr.
        MissingExtraError: If the `zarr` extra is not installed.
    """
    group, pyramids = _open_images(path)
    for pyramid in pyramids[:_MAX_SAMPLE_IMAGES]:
        array, axes = CheckedArray(group[pyramid.level_paths[0]], path), pyramid.axes
        neighbor_axis, radius = denoiser.get_window(array.shape, axes)
        region = []
        for axis, (size, letter) in enumerate(zip(array.shape, axes, strict=True)):
            length = _SAMPLE_SIZE if letter in "YX" else 2 * radius + 1 if axis == neighbor_axis else 1
            start = max(size - length, 0) // 2
            region.append(slice(start, start + length))
        for channel in range(array.shape[axes.index("C")] if "C" in axes else 1):
            if "C" in axes:
                region[axes.index("C")] = slice(channel, channel + 1)
            block = np.moveaxis(array[tuple(region)], (axes.index("Y"), axes.index("X")), (-2, -1))
            planes = block.reshape(math.prod(block.shape[:-2]), *block.shape[-2:], 1)
            yield [
                Frame(plane, position=FramePosition(0, "I", (index,), (len(planes),)))
                for index, plane in enumerate(planes)
            ]


def _open_images(path: Path) -> tuple[zarr.Group, list[Pyramid]]:
    import_extra("zarr", "zarr", "OME-Zarr")
    group = _open_group(path)
    if not (pyramids := list(find_pyramids(group))):
        raise InputError(f"{path} contains no OME-Zarr image, apart from any labels")
    return group, pyramids


def _open_group(path: Path) -> zarr.Group:
    import zarr

    try:
        return zarr.open_group(path, mode="r", use_consolidated=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an OME-Zarr group: {error}") from error


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _fingerprint_store(path: Path) -> str:
    """Return a digest of each file's name, size and modification time. It reads no pixels."""
    digest = hashlib.sha256()
    for directory, subdirectories, names in path.walk(follow_symlinks=True):
        subdirectories.sort()
        for name in sorted(names):
            status = (directory / name).stat()
            entry = directory.relative_to(path).parts, name, status.st_size, status.st_mtime_ns
            digest.update(ascii(entry).encode())
    return digest.hexdigest()[:16]


def _is_up_to_date(output_path: Path, provenance: dict[str, Any], overwrite: bool) -> bool:
    """Return True if `output_path` is the requested result, and False if it may be created or replaced."""
    if not output_path.exists() or (output_path.is_dir() and not any(output_path.iterdir())):
        return False
    if not is_zarr_store(output_path):
        raise InputError(f"{output_path} exists and is not a Zarr store; choose another output")
    if overwrite:
        return False
    if _open_group(output_path).attrs.get(PROVENANCE_ATTRIBUTE) != provenance:
        # Users add labels and tables to a store, so even an earlier output is not replaced unasked.
        raise InputError(f"{output_path} exists with another input or settings; --overwrite replaces it")
    return True


def _create_store(
    source: zarr.Group,
    input_path: Path,
    store_path: Path,
    pyramids: list[Pyramid],
    denoiser: ArrayDenoiser,
    provenance: dict[str, Any],
) -> None:
    """Copy the input without its image arrays, and create those empty."""
    import zarr

    array_paths = {input_path / path for pyramid in pyramids for path in pyramid.level_paths}
    create_directory(store_path, input_path)
    for directory, subdirectories, names in input_path.walk(follow_symlinks=True):
        subdirectories[:] = [name for name in subdirectories if directory / name not in array_paths]
        create_directory(copy := store_path / directory.relative_to(input_path), directory)
        for name in names:
            shutil.copyfile(directory / name, copy / name)
    target = zarr.open_group(store_path, mode="r+", use_consolidated=False)
    target.attrs[PROVENANCE_ATTRIBUTE] = provenance
    for pyramid in pyramids:
        for path in pyramid.level_paths:
            array: Any = source[path]
            if array.dtype.kind not in "biuf":
                raise InputError(f"pixels must be integers or real floats; '{path}' has {array.dtype}")
            create_directory(store_path / path, input_path / path)
            dtype = denoiser.get_output_dtype(array.dtype)
            _create_array(array, store_path / path, pyramid.axes, dtype)
        if dtype != array.dtype:
            _update_pixel_type(target, store_path, pyramid, array.dtype, dtype)
    if (input_path / ".zmetadata").exists() or zarr.open_group(
        input_path, mode="r"
    ).metadata.consolidated_metadata:
        zarr.consolidate_metadata(store_path)


def _create_array(source: Any, path: Path, axes: str, dtype: np.dtype) -> None:
    """Create an array with the chunks, shards and compression of `source`, as far as a block fits memory."""
    import zarr

    chunks, shards = fit_chunk_shape(source.shape, source.chunks, axes, dtype.itemsize), source.shards
    if shards and fit_chunk_shape(source.shape, shards, axes, dtype.itemsize) != shards:
        shards = None
    is_version_2 = source.metadata.zarr_format == 2
    zarr.create_array(
        path,
        shape=source.shape,
        dtype=dtype,
        chunks=chunks,
        shards=shards,
        compressors=source.compressors,
        fill_value=source.fill_value if dtype == source.dtype else 0,
        zarr_format=source.metadata.zarr_format,
        attributes=dict(source.attrs),
        chunk_key_encoding=(
            {"name": "v2", "separator": source.metadata.dimension_separator}
            if is_version_2
            else source.metadata.chunk_key_encoding
        ),
        dimension_names=None if is_version_2 else source.metadata.dimension_names,
    )


def _update_pixel_type(
    target: zarr.Group, store_path: Path, pyramid: Pyramid, input_dtype: np.dtype, dtype: np.dtype
) -> None:
    """Update the copied metadata that depends on the dtype: OME-XML, and the display windows."""
    if (xml_path := store_path / "OME" / "METADATA.ome.xml").is_file():
        name = b"float" if dtype == np.float32 else dtype.name.encode()
        xml_path.write_bytes(_OME_XML_PIXEL_TYPE.sub(rb"\g<1>" + name, xml_path.read_bytes()))
    if (input_dtype, dtype) == (np.uint8, np.uint16):
        group = target[pyramid.group_path] if pyramid.group_path else target
        attributes = dict(group.attrs)
        for channel in get_ome_attributes(attributes).get("omero", {}).get("channels", ()):
            if "window" in channel:
                channel["window"] = {key: 257 * value for key, value in channel["window"].items()}
        group.attrs.put(attributes)


def _plan_tasks(
    pyramid: Pyramid, input_path: Path, store_path: Path, checksum_directory: Path, denoiser: ArrayDenoiser
) -> Iterator[tuple[int, BlockTask]]:
    """Yield each task with its resolution level. A level's tasks read the level before it."""
    import zarr

    source_path = input_path / pyramid.level_paths[0]
    for level, path in enumerate(pyramid.level_paths):
        target = zarr.open_array(target_path := store_path / path, mode="r")
        neighbor_axis, _ = denoiser.get_window(target.shape, pyramid.axes)
        write_shape = target.shards or target.chunks
        block_shape = plan_block_shape(
            target.shape, write_shape, pyramid.axes, target.dtype.itemsize, neighbor_axis
        )
        for index, region in enumerate(iterate_regions(target.shape, block_shape)):
            checksum_path = checksum_directory / f"{_compute_digest(path)}-{index}"
            yield (
                level,
                BlockTask(
                    source_path, target_path, checksum_path, region, pyramid.axes, None if level else denoiser
                ),
            )
        source_path = target_path
