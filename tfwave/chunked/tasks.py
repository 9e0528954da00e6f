"""The tasks that each write one block of an output store, in this process or on a Dask cluster."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfwave.chunked.blocks import ArrayDenoiser, Region, denoise_region, fit_chunk_shape, iterate_regions
from tfwave.errors import InputError, TfwaveError, import_extra

type TaskRunner = Callable[[Sequence[BlockTask]], Iterator[bool]]


@dataclass(frozen=True)
class BlockTask:
    """Writes `region` of one array. It is idempotent, so a cluster may retry it.

    Attributes:
        source_path: The array to read.
        target_path: The array to write. No other task writes the chunks of `region`.
        checksum_path: Where the block's checksum is recorded once it is written.
        denoiser: Applied to the source; or None to downsample the source to the target's shape.
    """

    source_path: Path
    target_path: Path
    checksum_path: Path
    region: Region
    axes: str
    denoiser: ArrayDenoiser | None

    def run(self) -> bool:
        """Write the block, unless an earlier run did and it is intact.

        Returns:
            Whether the block was written.

        Raises:
            InputError: If a chunk of the source cannot be read.
        """
        import zarr

        source = CheckedArray(zarr.open_array(self.source_path, mode="r"), self.source_path)
        target = zarr.open_array(self.target_path, mode="r+")
        # Zarr does not sync chunks to disk, so after a power failure a checksum can outlive its block.
        with suppress(FileNotFoundError, InputError):
            recorded = self.checksum_path.read_bytes()
            if recorded == _compute_checksum(CheckedArray(target, self.target_path)[self.region]):
                return False
        if self.denoiser is None:
            block = _downsample_region(source, target, self.axes, self.region)
        else:
            block = denoise_region(self.denoiser, source, self.axes, self.region)
        target[self.region] = block = block.astype(target.dtype, copy=False)
        self.checksum_path.write_bytes(_compute_checksum(block))
        return True


class CheckedArray:
    """A Zarr array whose read errors are InputErrors. Each codec raises its own type."""

    def __init__(self, array: Any, path: Path) -> None:
        self.shape, self._array, self._path = array.shape, array, path

    def __getitem__(self, region: Region) -> np.ndarray:
        try:
            return self._array[region]
        except MemoryError:
            raise
        except Exception as error:
            ranges = ", ".join(f"{part.start}:{part.stop}" for part in region)
            raise InputError(f"cannot read [{ranges}] of {self._path}: {error}") from error


def _compute_checksum(block: np.ndarray) -> bytes:
    return b"%08x" % zlib.crc32(np.ascontiguousarray(block).data)


def _downsample_region(source: CheckedArray, target: Any, axes: str, region: Region) -> np.ndarray:
    """Return `region` of the block mean of `source` that has the shape and dtype of `target`."""
    edges = [
        _compute_bin_edges(source_size, target_size)[part.start : part.stop + 1]
        for source_size, target_size, part in zip(source.shape, target.shape, region, strict=True)
    ]
    block = np.empty([len(axis_edges) - 1 for axis_edges in edges], target.dtype)
    # The source is larger than the block, and is summed in float64, so it is read in parts.
    bytes_per_element = 8 * math.ceil(math.prod(source.shape) / math.prod(target.shape))
    for part in iterate_regions(
        block.shape, fit_chunk_shape(block.shape, block.shape, axes, bytes_per_element)
    ):
        part_edges = [item[span.start : span.stop + 1] for item, span in zip(edges, part, strict=True)]
        values = source[tuple(slice(int(item[0]), int(item[-1])) for item in part_edges)]
        for axis, item in reversed(list(enumerate(part_edges))):
            if values.shape[axis] != len(item) - 1:
                values = np.add.reduceat(values, item[:-1] - item[0], axis, np.float64)
                values /= np.diff(item).reshape(-1, *[1] * (values.ndim - axis - 1))
        block[part] = values if block.dtype.kind == "f" else np.rint(values)
    return block


def _compute_bin_edges(source_size: int, target_size: int) -> np.ndarray:
    """Writers either drop or keep the incomplete last bin of an integer factor."""
    factor = max(round(source_size / target_size), 1)
    is_integer_factor = target_size in (source_size // factor, -(-source_size // factor))
    indices = np.arange(target_size + 1)
    return (
        (indices * factor).clip(max=source_size)
        if is_integer_factor
        else indices * source_size // target_size
    )


@contextmanager
def open_task_runner(scheduler: str | None) -> Iterator[TaskRunner]:
    """Yield a function that runs tasks, and yields each one's result as it completes.

    Args:
        scheduler: The address of a dask.distributed scheduler, or None to run in this process.

    Raises:
        TfwaveError: If the scheduler is unreachable, or a task repeatedly kills its worker.
    """
    if scheduler is None:
        yield lambda tasks: map(BlockTask.run, tasks)
        return
    distributed = import_extra("distributed", "zarr", "A Dask scheduler")
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TfwaveError(f"cannot connect to the Dask scheduler at {scheduler!r}: {error}") from error

    def run_tasks(tasks: Sequence[BlockTask]) -> Iterator[bool]:
        futures = client.map(_run_on_worker, tasks, pure=False)
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise TfwaveError(f"the Dask cluster at {scheduler!r} did not finish a block: {error}") from error

    with client:
        yield run_tasks


def _run_on_worker(task: BlockTask) -> bool:
    for path in (task.source_path, task.target_path):
        if not path.is_dir():
            raise TfwaveError(f"a Dask worker cannot see {path}; all workers need the same file system paths")
    return task.run()
