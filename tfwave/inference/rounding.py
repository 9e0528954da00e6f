"""The error that rounding a result to integers adds, relative to the error that denoising leaves."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST
from tfwave.images.masking import mask_nodata
from tfwave.inference.engine import Engine
from tfwave.inference.frame_batch import get_white_level
from tfwave.inference.neighbors import FrameWindow
from tfwave.inference.routing import route_plane
from tfwave.inference.settings import Settings
from tfwave.inference.tile_processor import Encoding, TileProcessor
from tfwave.safeguards import NUMPY, compute_correction, get_denoised_channels
from tfwave.safeguards.noise_blocks import sample_noise_blocks
from tfwave.tiling import CELL_SIZE

# The blocks are chosen from a grid with up to this many rows and columns.
GRID_SIZE = 24
# One block is denoised for this many pixels of the sequence, within the limits below.
PIXELS_PER_BLOCK = 2**14
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 4, 16
# The perturbation's size, relative to the local RMS of the correction.
PERTURBATION = 0.25
# The variance of rounding, which an integer input has even if it has no other noise.
QUANTIZATION_VARIANCE = 1 / 12
# The remaining error, as a fraction of the noise's variance, is limited to this range.
DIVERGENCE_RANGE = (0.001, 0.95)
# Above this sigma rounding costs under 1 dB, even if denoising gains 30 dB.
MAX_SIGMA = 18
# A plane with more contrast than this is not dim. If it changes by under half a unit, it is merely clean.
MAX_DIM_STDDEV = 10


def estimate_rounding_loss(items: Iterable[FrameWindow], engine: Engine, settings: Settings) -> float:
    """Estimate the PSNR that rounding costs the worst plane of `items`.

    Args:
        items: Frames with integer pixels. Of each sequence, the frame with the most neighbors is examined.
        engine: Runs the networks.
        settings: The controls.

    Returns:
        The loss in dB. It is 0 for planes that are too noisy to lose 1 dB, or that are already clean.
    """
    loss = 0.0
    for item, frame_count in _select_frames(items, settings.neighbors):
        pixels = mask_nodata(item.frame).pixels[None]
        encoding = Encoding(get_white_level(item.frame.pixels.dtype), is_rounded=True)
        for samples in item.frame.planes() if pixels.size else []:
            (network_input,) = route_plane([item], pixels, samples, engine, settings.mosaic)
            processor = TileProcessor(network_input.pixels, np.empty(0), engine, settings, encoding)
            block_count = frame_count * math.prod(network_input.pixels.shape[1:3]) // PIXELS_PER_BLOCK
            with np.errstate(all="ignore"):
                loss = max(loss, _estimate_plane_loss(processor, block_count))
    return loss


def _select_frames(items: Iterable[FrameWindow], neighbors: str) -> Iterator[tuple[FrameWindow, int]]:
    """Yield the frame of each sequence that has the most distinct neighbors, and the sequence's length."""
    sequences: dict[tuple[Hashable, int], list[FrameWindow]] = defaultdict(list)
    for item in items:
        position = item.frame.position
        axis = position.find_neighbor_axis("auto" if neighbors == "none" else neighbors) if position else None
        if position is None or axis is None:
            yield item, 1
        else:
            sequences[position.get_sequence_key(axis), position.shape[axis]].append(item)
    for (_, length), sequence in sequences.items():
        yield max(sequence, key=lambda item: len(set(map(id, item.window)))), length


def _estimate_plane_loss(processor: TileProcessor, block_count: int) -> float:
    """Return the loss in dB of the one image of `processor`, from about `block_count` of its blocks.

    A least-squares denoiser with a divergence of d leaves an error of d times the noise's variance, and its
    correction has 1 - d times that variance (Tweedie's formula). d is measured with one random perturbation,
    which is scaled by the local correction, since photon noise varies across an image.
    """
    statistics, strength = processor.statistics, processor.settings.strength
    if statistics.noise.min() > MAX_SIGMA or statistics.is_synthetic.all():
        return 0.0
    candidates = sample_noise_blocks(NUMPY, processor.pixels, GRID_SIZE)[0].transpose(TO_CHANNELS_FIRST)
    blocks, weights, stddev = _sample_blocks(
        candidates.astype(statistics.origin.dtype), min(max(block_count, MIN_BLOCK_COUNT), MAX_BLOCK_COUNT)
    )
    if not len(blocks):
        return 0.0

    def run_network(tiles: np.ndarray, context: np.ndarray) -> np.ndarray:
        return processor.engine.run(tiles, context.repeat(len(tiles), 0))

    def compute_change() -> np.ndarray:
        return compute_correction(NUMPY, blocks, statistics, run_network, (0, 0), processor.conditioned)

    def compute_mean(values: np.ndarray) -> float:
        return float(np.average(np.nan_to_num(values).mean((1, 2, 3)), weights=weights))

    noisy, change = get_denoised_channels(blocks), compute_change()
    removed_variance = compute_mean(change**2)
    if removed_variance == 0 or (removed_variance < 0.5**2 and stddev > MAX_DIM_STDDEV):
        return 0.0
    result = np.nan_to_num(noisy + strength * change)
    count, channels, size, _ = result.shape
    rounded = np.empty((count, size, size, channels), np.int64)
    processor.encoding.store(result.copy(), statistics.is_low_count, np.s_[0:size, 0:size], rounded)
    rounding_variance = compute_mean((rounded.transpose(TO_CHANNELS_FIRST) - result) ** 2 * (change != 0))

    cells = (change**2).reshape(count, channels, -1, CELL_SIZE, size // CELL_SIZE, CELL_SIZE).mean((3, 5))
    step = PERTURBATION * np.sqrt(cells).repeat(CELL_SIZE, 2).repeat(CELL_SIZE, 3) * (change != 0)
    step *= np.random.default_rng(0).choice([-1, 1], step.shape)
    noisy += step  # A view of `blocks`.
    divergence = 1 + compute_mean(step * (compute_change() - change)) / compute_mean(step**2)
    divergence = np.clip(divergence, *DIVERGENCE_RANGE)
    noise_variance = max(removed_variance / (1 - divergence), QUANTIZATION_VARIANCE)
    error = divergence * noise_variance + (1 - strength) ** 2 * removed_variance
    return 10 * math.log10(1 + rounding_variance / error)


def _sample_blocks(candidates: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Choose blocks in proportion to their standard deviation, since edges and highlights hold most error.

    Returns:
        Up to `count` of the N x C x H x W `candidates`, their weights in a mean over the plane, and the
        standard deviation of the plane.
    """
    planes = np.ma.masked_invalid(get_denoised_channels(candidates).reshape(len(candidates), -1))
    stddevs = planes.std(1).filled(0)
    if not stddevs.any():
        return candidates[:0], stddevs[:0], 0.0
    order = np.argsort(stddevs)
    quantiles = (np.arange(count) + 0.5) / count * stddevs.sum()
    indices, counts = np.unique(
        order[np.searchsorted(stddevs[order].cumsum(), quantiles)], return_counts=True
    )
    return candidates[indices], counts / stddevs[indices], float(planes.std())
