"""Windows of consecutive frames: their indices, their alignment, and whether their frames agree.

A window is N x H x W x 5, with the frame to denoise in the center.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tfwave.array_types import TO_CHANNELS_FIRST, Array, Ops
from tfwave.safeguards.arrays import correlate_planes, gather_pixels, index_axis, may_be_true
from tfwave.safeguards.noise_blocks import sample_noise_blocks
from tfwave.tiling import NetworkKind, compute_mirror_indices, compute_reflect_indices

WINDOW_RADIUS = NetworkKind.STACK // 2
WINDOW_OFFSETS = np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1, dtype="int32")
# Shifts are measured on the central half of a frame, within these sizes.
MIN_CROP_SIZE, MAX_CROP_SIZE = 128, 512
# The sigma, in cycles per pixel, of the low-pass filter that keeps noise out of the correlation.
CORRELATION_BANDWIDTH = 0.12
# A correlation peak must be this many standard deviations high. Noise alone gives about 5.
MIN_PEAK_SIGNIFICANCE = 7
# A shift must also lower the neighbor's mean `log_ratio` by this much.
MIN_ALIGNMENT_GAIN = 0.01
# Frames are compared in up to this many rows and columns of blocks.
GRID_SIZE = 6
# Frames are compared with the center frame shifted by this many pixels.
REFERENCE_LAG = 3
# A block agrees with a neighbor if their difference is no larger, and no smoother, than noise: if its ratio
# and its smoothness, relative to the roughest block's, are below these limits.
MAX_BLOCK_RATIO, MAX_BLOCK_SMOOTHNESS = 1.15, 1.25
# Frames agree if this fraction of their content does, and the geometric mean ratio is below the limit.
MIN_AGREEING_FRACTION, MAX_MEAN_RATIO = 0.45, 1.02
# The standard deviation of one block's log ratio for pure noise.
RATIO_STDDEV = 0.05
# Independent noise gives a ratio near 1 in smooth blocks. If no block reaches this, the frames are copies.
MIN_PEAK_RATIO = 0.12


class _Comparison(NamedTuple):
    """The differences between the frames of windows and their center frames, as N x blocks x 5.

    Attributes:
        log_ratio: Of the variance of the temporal difference to that of the spatial one. Noise adds to
            both equally, so it is negative where the content moves less than `REFERENCE_LAG`.
        smoothness: The variance of the temporal difference's 2x2 means, relative to that of white noise.
        contrast: The standard deviation of the spatial difference, which weighs a block. N x blocks x 1.
    """

    log_ratio: Array
    smoothness: Array
    contrast: Array


def compute_window_indices(ops: Ops, index: Any, frame_count: Any) -> Array:
    """Return the indices of the window of frame `index`, reflected about the first and the last frame."""
    return compute_reflect_indices(ops, index + WINDOW_OFFSETS, frame_count)


def align_windows(ops: Ops, windows: Array) -> tuple[Array, Array]:
    """Shift each neighbor by whole pixels onto its center frame, and measure how well they then agree.

    Args:
        ops: `keras.ops` or `NUMPY`.
        windows: N x H x W x 5 pixels of any dtype.

    Returns:
        The aligned windows, and N booleans: whether the neighbors help to denoise the center frame.
    """
    comparison = _compare_frames(ops, windows)
    row_shifts, column_shifts = _estimate_shifts(ops, windows)
    if may_be_true(ops, (row_shifts != 0) | (column_shifts != 0)):
        shifted = _shift_frames(ops, windows, row_shifts, column_shifts)
        log_ratio, smoothness, _ = _compare_frames(ops, shifted)
        is_better = ops.mean(log_ratio - comparison.log_ratio, 1, keepdims=True) < -MIN_ALIGNMENT_GAIN
        windows = ops.where(is_better[:, :, None], shifted, windows)
        comparison = comparison._replace(
            log_ratio=ops.where(is_better, log_ratio, comparison.log_ratio),
            smoothness=ops.where(is_better, smoothness, comparison.smoothness),
        )
    return windows, _check_agreement(ops, comparison)


def _check_agreement(ops: Ops, comparison: _Comparison) -> Array:
    """Return whether each center frame agrees with the frame before or the frame after it."""
    nearest = (..., slice(WINDOW_RADIUS - 1, WINDOW_RADIUS + 2, 2))
    log_ratio, smoothness, contrast = (
        comparison.log_ratio[nearest],
        comparison.smoothness[nearest],
        comparison.contrast,
    )
    noise_smoothness = ops.maximum(ops.min(smoothness, (1, 2), keepdims=True), 1.0)
    agrees = (log_ratio < math.log(MAX_BLOCK_RATIO)) & (smoothness < MAX_BLOCK_SMOOTHNESS * noise_smoothness)
    is_majority = ops.sum(ops.cast(agrees, "float32") * contrast, 1) > MIN_AGREEING_FRACTION * ops.sum(
        contrast, 1
    )
    tolerance = RATIO_STDDEV / ops.sqrt(ops.cast(ops.shape(log_ratio)[1], "float32"))
    is_similar = ops.mean(log_ratio, 1) < math.log(MAX_MEAN_RATIO) + tolerance
    is_independent = ops.any((log_ratio > math.log(MIN_PEAK_RATIO)) & (contrast > 0), 1)
    return ops.any(is_majority & is_similar & is_independent, 1)


def _standardize(ops: Ops, pixels: Array) -> Array:
    """Return float32 values within +-1 for each window, with 0 for non-finite pixels."""
    pixels = ops.cast(pixels, "float64" if pixels.dtype == "float64" else "float32")
    axes = tuple(range(1, len(pixels.shape)))
    if may_be_true(ops, missing := ~ops.isfinite(pixels)):
        pixels = ops.where(missing, 0.0, pixels)
    peak = ops.max(ops.abs(pixels), axes, keepdims=True)
    pixels = pixels / ops.where(peak > 0, peak, 1.0)
    return ops.cast(pixels - ops.mean(pixels, axes, keepdims=True), "float32")


def _compare_frames(ops: Ops, windows: Array) -> _Comparison:
    lag = REFERENCE_LAG
    blocks = sample_noise_blocks(ops, windows, GRID_SIZE)
    blocks = _standardize(ops, ops.copy(ops.transpose(blocks, (0, 1, 4, 2, 3))))
    center = blocks[:, :, WINDOW_RADIUS : WINDOW_RADIUS + 1]

    def compute_variance(differences: Array) -> Array:
        *_, frame_count, height, width = differences.shape
        flat = ops.reshape(differences, (-1, ops.shape(blocks)[1], frame_count, height * width))
        sums, squares = ops.einsum("nbfp->nbf", flat), ops.einsum("nbfp,nbfp->nbf", flat, flat)
        return ops.maximum(squares - sums**2 / (height * width), 0.0) / (height * width)

    spatial = compute_variance(center[..., lag:, :] - center[..., :-lag, :]) / 2
    spatial += compute_variance(center[..., lag:] - center[..., :-lag]) / 2
    difference = blocks - center
    row_sums = difference[..., ::2, :] + difference[..., 1::2, :]
    temporal, pooled = (
        compute_variance(difference),
        compute_variance(row_sums[..., ::2] + row_sums[..., 1::2]) / 4,
    )
    # A few blocks, such as those with a one-frame event, must not outweigh the rest.
    log_ratio = ops.log(ops.clip((temporal + 1e-30) / (spatial + 1e-30), 0.1, 10.0))
    # A constant block counts as perfectly smooth, so that it is never the roughest.
    return _Comparison(log_ratio, (pooled + 4e-30) / (temporal + 1e-30), ops.sqrt(spatial))


def _estimate_shifts(ops: Ops, windows: Array) -> tuple[Array, Array]:
    """Return the N x 5 row and column offsets at which each frame correlates best with the center one."""
    frames, tapers, frequencies, sizes = ops.transpose(windows, TO_CHANNELS_FIRST), [], [], []
    for axis in (2, 3):
        length = ops.shape(frames)[axis]
        size = ops.minimum(ops.minimum(ops.maximum(length // 2, MIN_CROP_SIZE), MAX_CROP_SIZE), length)
        frames = frames[index_axis(axis, (length - size) // 2, (length + size) // 2)]
        phase = ops.cast(ops.arange(size), "float32") / ops.cast(size, "float32")
        tapers.append(ops.sin(math.pi * phase))
        frequencies.append(ops.minimum(phase, 1 - phase) ** 2)
        sizes.append(size)
    frames = _standardize(ops, ops.copy(frames))
    frames = (frames - ops.mean(frames, (2, 3), keepdims=True)) * (tapers[0][:, None] * tapers[1])
    # A band-pass: low frequencies give a broad peak, which the taper would pull toward zero.
    squared_frequency = (frequencies[0][:, None] + frequencies[1]) / CORRELATION_BANDWIDTH**2
    correlation = correlate_planes(
        ops, frames, WINDOW_RADIUS, squared_frequency * ops.exp(-squared_frequency)
    )
    height, width = sizes
    correlation = ops.reshape(correlation, (-1, NetworkKind.STACK, height * width))
    is_significant = ops.max(correlation, 2) > MIN_PEAK_SIGNIFICANCE * ops.std(correlation, 2)
    peak = ops.cast(ops.argmax(correlation, 2), "int32") * ops.cast(is_significant, "int32")
    return (peak // width + height // 2) % height - height // 2, (
        peak % width + width // 2
    ) % width - width // 2


def _shift_frames(ops: Ops, windows: Array, row_shifts: Array, column_shifts: Array) -> Array:
    _, height, width, _ = ops.shape(windows)
    frames = []
    for index in range(NetworkKind.STACK):
        frame = windows[..., index : index + 1]
        if index != WINDOW_RADIUS:
            rows = compute_mirror_indices(ops, ops.arange(height) + row_shifts[:, index, None], height)
            columns = compute_mirror_indices(ops, ops.arange(width) + column_shifts[:, index, None], width)
            frame = gather_pixels(ops, frame, rows[:, None, :, None], columns[:, None, None, :])[:, 0]
        frames.append(frame)
    return ops.concatenate(frames, 3)
