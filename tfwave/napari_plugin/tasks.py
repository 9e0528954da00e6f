"""Denoising an entire layer off the UI thread. Nothing here touches napari or Qt."""

import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from typing import Any

import dask.array
import numpy as np

from tfwave.chunked.blocks import denoise_region
from tfwave.inference import Denoiser


def _denoise_planes_lazily(denoiser: Denoiser, data: dask.array.Array, axes: str) -> dask.array.Array:
    """Return a lazy result with one plane per chunk. `Denoiser`'s own chunks are too long to browse."""
    template = denoiser(data, axes)  # Validates the arguments, and computes nothing.
    shape = [size if letter in "YXS" else 1 for size, letter in zip(data.shape, axes, strict=True)]

    def denoise_plane(block_id: tuple[int, ...]) -> np.ndarray:
        region = tuple(slice(index, index + size) for index, size in zip(block_id, shape, strict=True))
        return np.asarray(denoise_region(denoiser, data, axes, region))

    return dask.array.map_blocks(
        denoise_plane,
        name=f"{template.name}-planes",
        chunks=dask.array.core.normalize_chunks(shape, data.shape),
        meta=np.empty((0,) * data.ndim, template.dtype),
    )


class DenoiseTask:
    """Denoises every resolution level of a layer. Dask arrays stay lazy.

    Args:
        levels: NumPy or Dask arrays with the same axes.
        axes: The letters of those axes.
        settings: The arguments of `Denoiser`.
    """

    def __init__(self, levels: list[Any], axes: str, settings: Mapping[str, Any]) -> None:
        self._levels, self._axes, self._settings = levels, axes, settings
        self._cancelled = threading.Event()
        self._pixel_count = sum(level.size // (level.shape[-1] if "S" in axes else 1) for level in levels)
        self._finished_count = 0

    @property
    def finished_fraction(self) -> float:
        """The fraction of the pixels that is denoised. Any thread may read it."""
        return self._finished_count / max(self._pixel_count, 1)

    def run(self) -> list[Any]:
        """Return the denoised levels.

        Raises:
            CancelledError: If `cancel` was called.
            InputError: If the axes, the settings or the dtype is invalid.
        """
        denoiser = Denoiser(**self._settings)
        results = [
            denoiser(level, self._axes, progress=self._advance)
            if isinstance(level, np.ndarray)
            else _denoise_planes_lazily(denoiser, level, self._axes)
            for level in self._levels
        ]
        self._advance(0)
        return results

    def cancel(self) -> None:
        """Make `run` stop after the tiles that are in progress."""
        self._cancelled.set()

    def _advance(self, pixel_count: int) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self._finished_count += pixel_count
