"""A batch of frames on its way through the networks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from tfwave.images.frame import Frame
from tfwave.images.masking import mask_nodata, restore_constraints
from tfwave.inference.engine import Engine
from tfwave.inference.mosaics import (
    limit_correction,
)
from tfwave.inference.neighbors import FrameWindow
from tfwave.inference.routing import NetworkInput, route_plane
from tfwave.inference.settings import Settings
from tfwave.inference.tile_processor import Encoding, TileProcessor
from tfwave.safeguards import NUMPY, ImageStatistics, get_denoised_channels
from tfwave.safeguards.masks import find_constant_regions
from tfwave.safeguards.mosaics import unpack_bayer
from tfwave.tiling import MIN_TILE_SIZE

# Small frames are batched until they have this many pixels, to amortize the cost of a call.
BATCH_PIXELS = 150_000

# Receives each count of newly finished pixels.
type Progress = Callable[[int], None]


@dataclass(frozen=True)
class DenoiseResult:
    """A denoised frame and its measurements.

    Attributes:
        frame: The input frame with the denoised pixels.
        noise: The estimated sigma of the input's noise, in the input's units.
        removed: The RMS change, in the input's units.
    """

    frame: Frame
    noise: float
    removed: float


def group_frames(items: Iterable[FrameWindow]) -> Iterator[list[FrameWindow]]:
    """Yield runs of consecutive frames with the same layout, of up to about `BATCH_PIXELS` pixels."""

    def get_layout(item: FrameWindow) -> tuple[Any, ...]:
        frame = item.frame
        return frame.pixels.shape, frame.pixels.dtype, frame.rgb, frame.alpha, frame.mosaic, len(item.window)

    group: list[FrameWindow] = []
    for item in items:
        if group and get_layout(item) != get_layout(group[0]):
            yield group
            group = []
        group.append(item)
        height, width = (max(size, MIN_TILE_SIZE) for size in item.frame.pixels.shape[:2])
        if len(group) * height * width >= BATCH_PIXELS:
            yield group
            group = []
    if group:
        yield group


def get_white_level(dtype: np.dtype) -> float:
    """Return the pixel value of `dtype` that a network sees as 1."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


class FrameBatch:
    """Measures frames of one layout, and submits their tiles. `finish` waits for the results.

    Args:
        items: One group from `group_frames`.
        engine: Runs the networks.
        settings: The controls.
        executor: Runs the tiles.
        out: The N x H x W x S array for the results, if it exists already.
        stream_count: The threads that have nothing but this batch to do.

    Attributes:
        version: The engine's version when the batch started.
    """

    def __init__(
        self,
        items: list[FrameWindow],
        engine: Engine,
        settings: Settings,
        executor: Executor,
        out: np.ndarray | None = None,
        stream_count: int = 1,
    ) -> None:
        self.items, self.version = items, engine.version
        frames = [item.frame for item in items]
        self._engine, self._settings, self._executor, self._stream_count = (
            engine,
            settings,
            executor,
            stream_count,
        )
        self._tiles: list[tuple[slice | None, Future[np.ndarray]]] = []
        self._finalizers: list[Callable[[], None]] = []
        self._noise, self._squares = np.zeros(len(frames)), np.zeros(len(frames))

        first, input_dtype = frames[0], frames[0].pixels.dtype
        self._dtype = settings.get_output_dtype(input_dtype)
        self._encoding = Encoding(
            get_white_level(input_dtype), settings.get_output_gain(input_dtype), self._dtype.kind in "iu"
        )
        pixels = _stack_images([mask_nodata(frame).pixels for frame in frames])
        # Nodata pixels are NaN until `finish`.
        dtype = self._dtype if pixels.dtype.kind == input_dtype.kind else pixels.dtype
        self.out = np.empty(pixels.shape, dtype) if out is None else out
        has_intensities = pixels.size > 0 and pixels.dtype != bool
        unchanged = list(first.alpha) if has_intensities else slice(None)
        self.out[..., unchanged] = self._convert(pixels[..., unchanged])
        self._sample_count = max(pixels.shape[-1] - len(first.alpha), 1)
        try:
            for samples in first.planes() if has_intensities else []:
                for network_input in route_plane(items, pixels, samples, engine, settings.mosaic):
                    self._submit_input(network_input, pixels, samples)
        except BaseException:
            self.cancel()
            raise

    @property
    def tile_count(self) -> int:
        """The number of submitted tiles."""
        return len(self._tiles)

    def cancel(self) -> None:
        """Cancel the tiles that have not started."""
        for _, tile in self._tiles:
            tile.cancel()

    def finish(self, progress: Progress | None = None) -> list[DenoiseResult]:
        """Wait for the tiles, and return one result for each frame."""
        frame_count, height, width, _ = self.out.shape
        pixel_count, step_count = frame_count * height * width, max(self.tile_count, 1)
        try:
            for step in range(step_count):
                if self._tiles:
                    indices, tile = self._tiles[step]
                    squares = tile.result()
                    if indices:
                        self._squares[indices] += squares
                if progress:
                    progress(pixel_count * (step + 1) // step_count - pixel_count * step // step_count)
        finally:  # After an error or an interrupt, the queued tiles are of no use.
            self.cancel()
        while self._finalizers:
            self._finalizers.pop()()
        removed = np.sqrt(self._squares / max(height * width * self._sample_count, 1))
        return [
            DenoiseResult(self._restore(item.frame, pixels), float(noise), float(change))
            for item, pixels, noise, change in zip(self.items, self.out, self._noise, removed, strict=True)
        ]

    def _submit_input(self, network_input: NetworkInput, pixels: np.ndarray, samples: slice) -> None:
        indices, input_pixels, red_offset, is_flattened = network_input
        out = self.out[indices, ..., samples]
        if red_offset:
            self._submit_bayer(indices, input_pixels, out, red_offset)
        elif is_flattened:
            self._submit_mosaic(indices, pixels[indices, ..., samples], input_pixels, out)
        else:
            self._submit(indices, input_pixels, out, sample_count=out.shape[-1])

    def _submit_bayer(
        self, indices: slice, packed: np.ndarray, out: np.ndarray, red_offset: tuple[int, int]
    ) -> None:
        packed_out = np.empty(packed.shape, out.dtype)
        self._submit(indices, packed, packed_out)
        self._finalizers.append(
            lambda: np.copyto(out, unpack_bayer(NUMPY, packed_out, red_offset, out.shape[1:3]))
        )

    def _submit_mosaic(
        self, indices: slice, pixels: np.ndarray, flattened: np.ndarray, out: np.ndarray
    ) -> None:
        denoised = np.empty_like(flattened)
        statistics = self._submit(indices, flattened, denoised, encoding=Encoding(self._encoding.white_level))

        def apply_correction() -> None:
            with np.errstate(all="ignore"):
                change = np.nan_to_num(np.subtract(denoised, flattened, out=denoised), copy=False)
                planar = pixels.transpose(TO_CHANNELS_FIRST)
                change[find_constant_regions(NUMPY, planar).transpose(TO_CHANNELS_LAST)] = 0
                for frame_change, frame in zip(change[..., 0], flattened[..., 0], strict=True):
                    limit_correction(frame_change, frame, self._settings.strength, self._settings.noise_scale)
            self._squares[indices] += np.square(change).sum((1, 2, 3), np.float64)
            result = np.add(change, pixels, out=change).transpose(TO_CHANNELS_FIRST)
            self._encoding.store(
                result, statistics.is_low_count, np.s_[0 : out.shape[1], 0 : out.shape[2]], out
            )

        self._finalizers.append(apply_correction)

    def _submit(
        self,
        indices: slice,
        pixels: np.ndarray,
        out: np.ndarray,
        sample_count: int = 1,
        encoding: Encoding | None = None,
    ) -> ImageStatistics:
        """Measure `pixels`, which stand for `sample_count` samples of the frames `indices`, and submit tiles.

        With an `encoding`, `out` is an intermediate result, whose change is not counted.
        """
        processor = TileProcessor(pixels, out, self._engine, self._settings, encoding or self._encoding)
        statistics, settings = processor.statistics, self._settings
        self._noise[indices] += statistics.noise.mean((1, 2, 3)) * sample_count / self._sample_count
        if (settings.strength == 0 and not settings.chroma_strength) or statistics.is_synthetic.all():
            out[...] = pixels if encoding else self._convert(get_denoised_channels(pixels, 3))
        else:
            for ranges in processor.plan_tiles(self._stream_count):
                self._tiles.append(
                    (None if encoding else indices, self._executor.submit(processor.denoise_tile, *ranges))
                )
        return statistics

    def _convert(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self._encoding.gain == 1 else pixels * np.uint16(self._encoding.gain)

    def _restore(self, frame: Frame, pixels: np.ndarray) -> Frame:
        if frame.nodata is not None or frame.premultiplied:
            nodata = None if frame.nodata is None else frame.nodata * self._encoding.gain
            frame = replace(frame, pixels=self._convert(frame.pixels), nodata=nodata)
            pixels = restore_constraints(frame, pixels, self._dtype)
        return replace(frame, pixels=pixels)


def _stack_images(images: list[np.ndarray]) -> np.ndarray:
    return images[0][None] if len(images) == 1 else np.stack(images)
