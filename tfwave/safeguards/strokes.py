"""Keeping text and lines on a constant background exact, where a conditioned network finds no noise."""

from tfwave.array_types import Array, Ops
from tfwave.safeguards.arrays import may_be_true, shift
from tfwave.safeguards.masks import include_strokes
from tfwave.safeguards.mean_correction import compute_local_mean

# The RMS change of strokes, relative to their RMS gradient, at which it starts to apply and applies in full.
# Clean text measures 0.02 or less, and noisy objects of a few hundred photons 0.1 or more.
DEAD_ZONE = (0.025, 0.04)


def suppress_stroke_changes(ops: Ops, change: Array, noisy: Array, background: Array) -> Array:
    """Return `change`, set to zero on strokes where it is negligible against their contrast.

    Args:
        ops: `keras.ops` or `NUMPY`.
        change: The network's correction of `noisy`.
        noisy: N x C x H x W normalized pixels.
        background: The N x 1 x H x W mask of the regions that are constant in every channel.
    """
    strokes = include_strokes(ops, background) & ~background
    if not may_be_true(ops, strokes):
        return change
    inside = ops.ones_like(noisy[:, :1])
    gradient = sum(
        ((shift(ops, noisy, 1, axis) - noisy) * shift(ops, inside, 1, axis)) ** 2 for axis in (2, 3)
    )
    energies = ops.concatenate([ops.sum(energy, 1, keepdims=True) for energy in (change**2, gradient)], 1)
    energies = ops.maximum(compute_local_mean(ops, energies * ops.cast(strokes, "float32"), None), 1e-30)
    start, stop = DEAD_ZONE
    gain = ops.clip((ops.sqrt(energies[:, :1] / energies[:, 1:]) - start) / (stop - start), 0.0, 1.0)
    return ops.where(strokes, change * gain, change)
