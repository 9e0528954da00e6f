"""Denoising a batch of images with one network, tile by tile, in their own units."""

from dataclasses import dataclass

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST
from tfwave.errors import InputError
from tfwave.inference.engine import Engine
from tfwave.inference.settings import Settings
from tfwave.safeguards import (
    NUMPY,
    compute_correction,
    compute_dither,
    compute_finite_range,
    get_denoised_channels,
    measure_images,
)
from tfwave.tiling import TileRange, compute_mirror_indices, get_padded_size, plan_tiles

CHUNK_PIXELS = 1 << 18
# The sigma, relative to the white level, above which tiles get a wider halo.
STRONG_NOISE = 18 / 255


@dataclass(frozen=True)
class Encoding:
    """How the source stores its pixels, and how the result will be stored.

    Attributes:
        white_level: The input value that a network sees as 1.
        gain: The factor from input units to output units.
        is_rounded: Whether the result ends as integers.
    """

    white_level: float = 1.0
    gain: int = 1
    is_rounded: bool = False

    def store(
        self, values: np.ndarray, is_low_count: np.ndarray, core: tuple[slice, slice], out: np.ndarray
    ) -> None:
        """Write N x C x H x W `values`, which this overwrites, to the rows and columns `core` of `out`.

        Args:
            values: Floats in input units.
            is_low_count: N x 1 x 1 x 1: the images that are dithered if they are rounded.
            core: The rows and the columns.
            out: Channels-last. Values beyond its dtype's range are clipped.
        """
        if self.gain != 1:
            values *= self.gain
        elif self.is_rounded and is_low_count.any():
            values += compute_dither(NUMPY, np.r_[core[0]], np.r_[core[1]], is_low_count)
        if out.dtype.kind != "f":
            limits = np.iinfo(out.dtype)
            # The largest 64-bit integers round up, out of range, when they become floats.
            top = limits.max if out.itemsize < 8 else np.nextafter(float(limits.max), 0)
            np.clip(np.rint(values, out=values), limits.min, top, out=values)
        elif out.itemsize < values.itemsize:
            limit = np.finfo(out.dtype).max
            np.clip(values, -limit, limit, out=values, where=np.isfinite(values))
        for channel in range(values.shape[1]):  # Several times faster than one transposed assignment.
            out[:, *core, channel] = values[:, channel]


class TileProcessor:
    """Measures a batch of images once, and then denoises any of their tiles.

    Args:
        pixels: N x H x W x C, where C is a `NetworkKind` for which `engine` has a network.
        out: The array for the results, with one channel for a stack.
        engine: Runs the network.
        settings: The controls.
        encoding: The units of `pixels` and `out`.

    Raises:
        InputError: If `settings.noise_scale` is not 1 and the network is not conditioned.
    """

    def __init__(
        self, pixels: np.ndarray, out: np.ndarray, engine: Engine, settings: Settings, encoding: Encoding
    ) -> None:
        self.pixels, self.out, self.engine, self.settings, self.encoding = (
            pixels,
            out,
            engine,
            settings,
            encoding,
        )
        spec = engine.get_spec(pixels.shape[-1])
        assert spec is not None
        self.tiling, self.conditioned = spec.tiling, spec.conditioned
        if settings.noise_scale != 1 and not spec.conditioned:
            raise InputError(
                "noise_scale needs a model with a noise estimator, such as gwnet-fast; use strength"
            )
        estimate_profile = engine.estimate_profile if spec.conditioned else None
        with np.errstate(all="ignore"):
            self.statistics = measure_images(
                NUMPY,
                pixels,
                self._compute_finite_range(),
                encoding.white_level,
                estimate_profile,
                settings.noise_scale,
            )

    def compute_halo(self) -> int:
        """Return the context, in pixels on each side, that a tile of these images needs."""
        return self.tiling.compute_halo((self.statistics.noise > STRONG_NOISE * self.statistics.scale).any())

    def plan_tiles(self, stream_count: int) -> list[tuple[TileRange, TileRange]]:
        """Return the arguments for `denoise_tile`, for `stream_count` threads that have no other image."""
        tile_size, halo = self.settings.tile or self.tiling.tile_size, self.compute_halo()
        _, height, width, _ = self.pixels.shape
        return plan_tiles(height, width, tile_size, halo, self.tiling.alignment, stream_count)

    def denoise_tile(self, rows: TileRange, columns: TileRange) -> np.ndarray:
        """Write one tile's core to `out`, and return each image's sum of squared changes."""
        tile = self.pixels[:, rows.read, columns.read].transpose(TO_CHANNELS_FIRST)
        tile = self._pad(np.ascontiguousarray(tile, tile.dtype.newbyteorder("=")))
        core, corner = (..., rows.core_in_tile, columns.core_in_tile), (rows.read.start, columns.read.start)
        controls = self.conditioned, self.settings.strength, self.settings.chroma_strength
        with np.errstate(all="ignore"):
            change = compute_correction(NUMPY, tile, self.statistics, self.engine.run, corner, *controls)[
                core
            ]
            squares = np.einsum("nchw,nchw->nh", change, change).sum(1, np.float64)
            result = np.add(change, get_denoised_channels(tile)[core], out=change)
            self.encoding.store(result, self.statistics.is_low_count, (rows.core, columns.core), self.out)
        return squares

    def _compute_finite_range(self) -> tuple[np.ndarray, np.ndarray]:
        dtype = np.result_type(self.pixels.dtype, np.float32)
        limits = self.pixels.min((1, 2, 3), keepdims=True), self.pixels.max((1, 2, 3), keepdims=True)
        if not np.isfinite(limits).all():
            rows = max(CHUNK_PIXELS // self.pixels.shape[2], 1)
            chunks = np.split(self.pixels, range(rows, self.pixels.shape[1], rows), axis=1)
            minima, maxima = zip(
                *(compute_finite_range(NUMPY, chunk.astype(dtype)) for chunk in chunks), strict=True
            )
            limits = np.min(minima, 0), np.max(maxima, 0)
        return limits[0].astype(dtype), limits[1].astype(dtype)

    def _pad(self, tile: np.ndarray) -> np.ndarray:
        for axis in (2, 3):
            size = tile.shape[axis]
            padding = np.arange(size, get_padded_size(NUMPY, size, self.tiling.size_multiple))
            if padding.size:
                mirrored = tile.take(compute_mirror_indices(NUMPY, padding, size), axis)
                tile = np.concatenate([tile, mirrored], axis)
        return tile
