"""Denoising any region of one frame, with the result that the entire frame has there."""

import copy
from dataclasses import replace

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST
from tfwave.errors import InputError
from tfwave.inference.engine import Engine
from tfwave.inference.frame_batch import get_white_level
from tfwave.inference.neighbors import FrameWindow
from tfwave.inference.routing import route_plane
from tfwave.inference.settings import Settings
from tfwave.inference.tile_processor import Encoding, TileProcessor
from tfwave.safeguards import NUMPY, get_denoised_channels
from tfwave.safeguards.mosaics import unpack_bayer
from tfwave.tiling import TileRange

# The rows and the columns of a part of a frame.
type Region = tuple[slice, slice]


class RegionDenoiser:
    """Aligns and measures one frame once. Several threads may then denoise its regions.

    Args:
        item: A gray, RGB or RGBA frame without nodata, and its window.
        engine: Runs the network.
        settings: The controls. `strength` is an argument of `apply_change` instead.

    Attributes:
        pixels: The frame's H x W x S pixels.
        change_dtype: The dtype of the result of `compute_change`.

    Raises:
        InputError: If the frame's dtype or `settings` does not suit the model, or the frame is a mosaic
            that the model has no network for, whose correction depends on every pixel.
    """

    def __init__(self, item: FrameWindow, engine: Engine, settings: Settings) -> None:
        self.pixels, self._engine = item.frame.pixels, engine
        self._output_dtype = settings.get_output_dtype(self.pixels.dtype)
        self.change_dtype = np.result_type(self.pixels.dtype, np.float32)
        (self._samples,) = item.frame.planes()
        (self._input,) = route_plane([item], self.pixels[None], self._samples, engine, settings.mosaic)
        if self._input.is_flattened:
            raise InputError("the model has no network for this mosaic, and can only denoise all of it")
        self._settings = replace(settings, strength=1.0, chroma_strength=None)
        self._processor = self._create_processor()

    @property
    def sigma(self) -> float:
        """The estimated standard deviation of the frame's noise, in its units."""
        return float(self._processor.statistics.noise.mean())

    def replace_noise_scale(self, noise_scale: float) -> RegionDenoiser:
        """Return a denoiser with another `noise_scale`, without aligning the frame's window again."""
        denoiser = copy.copy(self)
        denoiser._settings = replace(self._settings, noise_scale=noise_scale)
        denoiser._processor = denoiser._create_processor()
        return denoiser

    def compute_change(self, region: Region) -> np.ndarray:
        """Return the result at full strength minus the input, in `region`."""
        processor, red_offset = copy.copy(self._processor), self._input.red_offset
        noisy = self.pixels[region]
        change = np.zeros(noisy.shape, self.change_dtype)
        if noisy.dtype == bool or processor.statistics.is_synthetic.all():
            return change
        cell_size, offsets = (2, red_offset) if red_offset else (1, (0, 0))
        halo, alignment = processor.compute_halo(), processor.tiling.alignment
        ranges, phases = [], []
        for part, offset, length in zip(region, offsets, processor.pixels.shape[1:3], strict=True):
            start, phase = divmod(part.start + offset, cell_size)
            stop = -(-(part.stop + offset) // cell_size)
            read_stop = min(-(-(stop + halo) // alignment) * alignment, length)
            read = slice(max(start - halo, 0) // alignment * alignment, read_stop)
            ranges.append(TileRange(read, slice(start, stop)))
            phases.append(phase)
        pixels, cores = get_denoised_channels(processor.pixels, 3), np.s_[:, ranges[0].core, ranges[1].core]
        processor.out = np.empty(pixels.shape, self.change_dtype)  # Only the core's pages are ever touched.
        processor.denoise_tile(*ranges)
        is_finite = np.isfinite(pixels[cores])  # NaN and infinite pixels are returned unchanged.
        core = np.subtract(
            processor.out[cores], pixels[cores], out=np.zeros(is_finite.shape, change.dtype), where=is_finite
        )
        if red_offset:
            core = unpack_bayer(NUMPY, core, (phases[0], phases[1]), noisy.shape[:2])
        change[..., self._samples] = core[0]
        return change

    def apply_change(self, region: Region, change: np.ndarray) -> np.ndarray:
        """Return the pixels of `region` plus `change`, rounded and clipped as in a full run."""
        encoding = replace(
            self._processor.encoding,
            gain=self._settings.get_output_gain(self.pixels.dtype),
            is_rounded=self._output_dtype.kind in "iu",
        )
        values = (self.pixels[region] + change)[None].transpose(TO_CHANNELS_FIRST)
        out = np.empty((1, *self.pixels.shape), self._output_dtype)  # Only the region's pages are touched.
        encoding.store(values, self._processor.statistics.is_low_count, region, out)
        return out[0][region]

    def _create_processor(self) -> TileProcessor:
        encoding = Encoding(get_white_level(self.pixels.dtype))
        return TileProcessor(self._input.pixels, np.empty(0), self._engine, self._settings, encoding)
