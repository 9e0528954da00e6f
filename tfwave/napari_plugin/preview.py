"""Computing the preview tile by tile, starting at the center of the view. Nothing here touches napari or Qt.

The noise is measured on the entire plane, so each tile equals the result of a full run, and stays valid when
the view moves.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfwave.inference import Denoiser
from tfwave.inference.axes import resolve_axes, to_channels_last
from tfwave.inference.regions import Region, RegionDenoiser
from tfwave.napari_plugin.tile_order import TileGrid, get_center

# Of a larger plane, such as a whole slide, only an area of `AREA_SIZE` squared around the view is read.
MAX_PLANE_PIXELS = 2**26
AREA_SIZE = 4096


@dataclass(frozen=True)
class PreviewSource:
    """Everything that the denoised pixels of a plane depend on.

    Attributes:
        data: A NumPy or Dask array. Sources are compared by `data_key` instead.
        data_key: Changes whenever the pixels of `data` do.
        axes: The letters of the axes of `data`.
        area: One slice per axis: the part of one plane on which the noise is measured.
        settings: The arguments of `Denoiser`, except `strength`.
    """

    data: Any = field(compare=False)
    data_key: object
    axes: str
    area: tuple[slice, ...]
    settings: dict[str, Any]

    @property
    def is_entire_plane(self) -> bool:
        """Whether `area` covers its plane, so that the preview equals a full run."""
        axes = map(self.axes.index, "YX")
        return all(self.area[axis] == slice(0, self.data.shape[axis]) for axis in axes)


def select_area(shape: tuple[int, ...], axes: str, view: tuple[slice, ...]) -> tuple[slice, ...]:
    """Return the `PreviewSource.area` for a `view` that spans at most half of `AREA_SIZE`."""
    area, plane_axes = list(view), [axes.index(letter) for letter in "YX"]
    is_too_large = shape[plane_axes[0]] * shape[plane_axes[1]] > MAX_PLANE_PIXELS
    for axis in plane_axes:
        step = AREA_SIZE // 4
        start = max(view[axis].start // step - 1, 0) * step
        area[axis] = (
            slice(start, min(start + AREA_SIZE, shape[axis])) if is_too_large else slice(0, shape[axis])
        )
    return tuple(area)


class PlanePreview:
    """The measurements of one plane, and its finished tiles.

    Args:
        source: The plane and the settings.
        previous: An earlier preview, whose pixels and alignment are reused if they still apply.

    Raises:
        InputError: If the axes, the settings or the dtype is invalid.
    """

    def __init__(self, source: PreviewSource, previous: PlanePreview | None = None) -> None:
        self.source, denoiser = source, Denoiser(**source.settings)
        self.engine = denoiser.engine
        axes = resolve_axes(source.data.shape, source.axes)
        neighbor_axis, radius = denoiser.get_window(source.data.shape, axes)
        crop, frame_index = list(source.area), 0
        if neighbor_axis is not None:
            index = crop[neighbor_axis].start
            crop[neighbor_axis], frame_index = (
                slice(max(index - radius, 0), index + radius + 1),
                min(index, radius),
            )
        self._read_key: tuple[object, ...] = source.data_key, axes, crop
        self._measure_key: tuple[object, ...] = (
            self._read_key,
            source.area,
            self.engine,
            replace(denoiser.settings, noise_scale=1),
        )
        is_read = previous is not None and previous._read_key == self._read_key
        self._window: np.ndarray = (
            previous._window if previous and is_read else np.asarray(source.data[tuple(crop)])
        )
        self.denoiser: RegionDenoiser
        if previous and previous._measure_key == self._measure_key:
            self.denoiser = previous.denoiser.replace_noise_scale(denoiser.noise_scale)
        else:
            self.denoiser = denoiser.measure_frame(self._window, axes, frame_index)
        # Zero until a tile is finished, so that the input shows there.
        self.change = np.zeros(self.denoiser.pixels.shape, self.denoiser.change_dtype)
        self.finished = TileGrid(*self.change.shape[:2])

    def get_region(self, view: tuple[slice, ...]) -> Region:
        """Return the rows and columns of `view`, relative to the measured area."""
        pairs = ((view[axis], self.source.area[axis].start) for axis in map(self.source.axes.index, "YX"))
        rows, columns = (slice(part.start - origin, part.stop - origin) for part, origin in pairs)
        return rows, columns


@dataclass(frozen=True)
class Preview:
    """What to display. Any strength is blended from it without the network.

    Attributes:
        plane: The plane's finished tiles.
        view: One slice per axis of the layer's data.
        is_complete: Whether all of `view` is denoised. Its center always is, and the remainder is the input.
    """

    plane: PlanePreview
    view: tuple[slice, ...]
    is_complete: bool

    def get_denoised(self, strength: float) -> np.ndarray:
        """Return the result at `strength`, from 0 to 1."""
        region = self.plane.get_region(self.view)
        return self._restore_axes(
            self.plane.denoiser.apply_change(region, strength * self.plane.change[region])
        )

    def get_removed(self, strength: float) -> np.ndarray:
        """Return the input minus the result at `strength`, averaged over any color samples."""
        change = self.plane.change[self.plane.get_region(self.view)][..., :3]
        removed = self._restore_axes(-strength * change.mean(-1, keepdims=True))
        return removed[..., 0] if self.plane.source.axes.endswith("S") else removed

    def _restore_axes(self, pixels: np.ndarray) -> np.ndarray:
        axes, sizes = self.plane.source.axes, dict(zip("YXS", pixels.shape, strict=True))
        restored = np.empty([sizes.get(letter, 1) for letter in axes], pixels.dtype)
        to_channels_last(restored, axes)[...] = pixels
        return restored


class PreviewScheduler:
    """Keeps worker threads busy with the latest request. One thread calls its methods, which never block."""

    def __init__(self) -> None:
        self._measurement_executor = ThreadPoolExecutor(1, "tfwave-measure")
        self._tile_executors: dict[int, ThreadPoolExecutor] = {}
        self._source: PreviewSource | None = None
        self._measurement: Future[PlanePreview] | None = None
        self._plane: PlanePreview | None = None
        self._view: tuple[slice, ...] | None = None
        self._tiles: dict[Future[np.ndarray], Region] = {}
        self._has_preview = False

    @property
    def is_busy(self) -> bool:
        """Whether a later `update` may return a preview, even for the same request."""
        return self._measurement is not None or bool(self._tiles)

    def reset(self) -> None:
        """Cancel the queued work, and release the plane."""
        if self._measurement:
            self._measurement.cancel()
        self._cancel_queued_tiles()
        self._source = self._measurement = self._plane = self._view = None
        self._tiles.clear()

    def update(self, source: PreviewSource, view: tuple[slice, ...]) -> Preview | None:
        """Collect the finished work, and schedule what `view` still lacks.

        Args:
            source: The current plane and settings.
            view: One slice per axis, within `source.area`.

        Returns:
            A preview if there is something new to display. While a control is being dragged, it may be for
            an earlier `source`.

        Raises:
            Exception: The error of a worker, once for each `source`.
        """
        try:
            has_new_tiles = self._collect_tiles()
            if source != self._source:
                self._cancel_queued_tiles()
                self._source = None  # The canceled tiles are missing, even if that source is requested again.
            if self._measurement and self._measurement.done():
                self._plane, self._measurement = self._measurement.result(), None
                self._view, self._has_preview = None, False
        except Exception:
            failed_source = self._source
            self.reset()
            self._source = failed_source
            raise
        preview = None
        if (plane := self._plane) and not self._measurement:
            is_new_view = view != self._view
            # A superseded plane still gets its first tiles, so that dragging a control shows results.
            is_current = source == plane.source or (self._view is None and source.area == plane.source.area)
            if is_new_view and is_current:
                self._schedule_tiles(plane, view)
            if self._view and (has_new_tiles or (is_new_view and is_current)):
                preview = self._create_preview(plane, self._view)
        awaits_first_preview = self._measurement is not None or (bool(self._tiles) and not self._has_preview)
        if source != self._source and not awaits_first_preview:
            self._cancel_queued_tiles()
            self._tiles.clear()
            self._source = source
            self._measurement = self._measurement_executor.submit(PlanePreview, source, self._plane)
        return preview

    def _collect_tiles(self) -> bool:
        finished = [future for future in self._tiles if future.done()]
        for future in finished:
            assert self._plane
            region = self._tiles.pop(future)
            self._plane.change[region] = future.result()
            self._plane.finished.add(region)
        return bool(finished)

    def _cancel_queued_tiles(self) -> None:
        self._tiles = {future: region for future, region in self._tiles.items() if not future.cancel()}

    def _schedule_tiles(self, plane: PlanePreview, view: tuple[slice, ...]) -> None:
        self._view, worker_count = view, plane.engine.workers
        self._cancel_queued_tiles()
        if worker_count not in self._tile_executors:
            self._tile_executors[worker_count] = ThreadPoolExecutor(worker_count, "tfwave-preview")
        stream_count = plane.engine.get_stream_count()
        for region in plane.finished.plan_tiles(plane.get_region(view), self._tiles.values(), stream_count):
            self._tiles[self._tile_executors[worker_count].submit(plane.denoiser.compute_change, region)] = (
                region
            )

    def _create_preview(self, plane: PlanePreview, view: tuple[slice, ...]) -> Preview | None:
        region = plane.get_region(view)
        if not plane.finished.covers(get_center(region)):
            return None
        self._has_preview = True
        return Preview(plane, view, plane.finished.covers(region))
