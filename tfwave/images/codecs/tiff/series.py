"""Assigning each frame of a TIFF its series and its indices along T, Z, C and other axes."""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from tifffile import TiffFile

from tfwave.images.codecs.tiff import ome
from tfwave.images.codecs.tiff.pages import Block
from tfwave.images.frame import FramePosition

# Kinds of file whose first series tifffile derives from vendor metadata.
_VENDOR_KINDS = ("imagej", "scanimage", "fluoview", "stk", "nih", "sis", "lsm", "qpi", "flimage")
_LEGACY_SCANIMAGE_CHANNELS = re.compile(r"state\.acq\.numberOfChannelsSave=([1-9])")

type _Positions = list[FramePosition | None]


def find_positions(tiff: TiffFile, path: Path, blocks: list[Block]) -> dict[int, _Positions]:
    """Return the positions of each block's frames, keyed by the offset of its first IFD.

    The position is None where the metadata does not say which frames are related.
    """
    blocks = [block for block in blocks if not block.is_subifd]
    if tiff.is_mmstack:
        return _read_micromanager_positions(tiff)
    if tiff.is_ome:
        by_ifd = _crop_to_file(ome.read_positions(tiff.pages.first.description, path, len(blocks)))
        return {
            block.page_offsets[0]: [by_ifd.get(index)] * block.frame_count
            for index, block in enumerate(blocks)
        }
    if tiff.is_micromanager and not tiff.is_imagej:
        return {}  # NDTiff interleaves channels and stage positions, and lists them in another file.

    result: dict[int, _Positions] = {}
    for series, run in enumerate(_split_runs([block for block in blocks if not block.is_preview])):
        frame_count = sum(block.frame_count for block in run)
        if run[0].array and _describes_stack(run[0]):
            axes, shape = _get_outer_axes(run[0].array["axes"], run[0].array["shape"], run[0])
        elif any(getattr(tiff.pages.first, f"is_{kind}", False) for kind in _VENDOR_KINDS):
            if series:
                break
            axes, shape = _read_vendor_axes(path, run[0], frame_count)
        else:
            axes, shape = "I", (frame_count,)
        if math.prod(shape) < frame_count:
            axes, shape = "I" + axes, (-(-frame_count // math.prod(shape)), *shape)
        positions = (FramePosition.from_index(series, axes, shape, index) for index in range(frame_count))
        for block in run:
            result[block.page_offsets[0]] = list(itertools.islice(positions, block.frame_count))
    return result


def _split_runs(blocks: list[Block]) -> list[list[Block]]:
    """Group consecutive blocks of one layout. A tifffile description starts a new group."""
    runs: list[list[Block]] = []
    for block in blocks:
        if (
            not runs
            or _describes_stack(block)
            or block.layout != runs[-1][0].layout
            or _is_complete(runs[-1])
        ):
            runs.append([])
        runs[-1].append(block)
    return runs


def _describes_stack(block: Block) -> bool:
    """Return whether a description of several frames starts here. Single frames form one sequence."""
    return bool(block.array and math.prod(block.array["shape"]) > _count_values(block))


def _count_values(block: Block) -> int:
    return block.layout.height * block.layout.width * (block.layout.samples - 2 * block.is_palette)


def _is_complete(run: list[Block]) -> bool:
    first, value_count = run[0], len(run) * run[0].frame_count * _count_values(run[0])
    return bool(first.array and _describes_stack(first) and value_count >= math.prod(first.array["shape"]))


def _get_outer_axes(axes: str, shape: tuple[int, ...], block: Block) -> tuple[str, tuple[int, ...]]:
    """Return the axes and shape of an array without the trailing axes that make up one frame."""
    count = len(shape)
    while count and math.prod(shape[count:]) < _count_values(block):
        count -= 1
    outer = [(axis, size) for axis, size in zip(axes or "Q" * count, shape[:count], strict=False) if size > 1]
    return "".join(axis for axis, _ in outer), tuple(size for _, size in outer)


def _read_vendor_axes(path: Path, block: Block, frame_count: int) -> tuple[str, tuple[int, ...]]:
    with TiffFile(path) as tiff:
        if match := _LEGACY_SCANIMAGE_CHANNELS.search(tiff.pages.first.description):
            return "TC", (-(-frame_count // int(match[1])), int(match[1]))
        return _get_outer_axes(tiff.series[0].axes, tiff.series[0].shape, block)


def _read_micromanager_positions(tiff: TiffFile) -> dict[int, _Positions]:
    """Read the index map, whose rows are channel, slice, frame, stage position and IFD offset."""
    rows = (tiff.micromanager_metadata or {})["IndexMap"].tolist()
    positions = {
        offset: FramePosition(series, "TZC", (t, z, c), ()) for c, z, t, series, offset in rows if offset
    }
    return {offset: [position] for offset, position in _crop_to_file(positions).items()}


def _crop_to_file(positions: dict[int, FramePosition]) -> dict[int, FramePosition]:
    """Restrict each series to the index ranges in this file, so that neighbors are sought only within it."""
    indices = defaultdict(list)
    for position in positions.values():
        indices[position.series].append(position.indices)
    starts = {series: np.min(values, axis=0) for series, values in indices.items()}
    shapes = {series: tuple((np.ptp(values, axis=0) + 1).tolist()) for series, values in indices.items()}
    return {
        key: replace(
            position,
            indices=tuple((position.indices - starts[position.series]).tolist()),
            shape=shapes[position.series],
        )
        for key, position in positions.items()
    }
