"""Dynamic range compression: linear up to a knee, and logarithmic above it."""

from tfwave.array_types import Array, Ops


def compress_range(ops: Ops, x: Array, knee: Array) -> Array:
    """Return `x`, with magnitudes above `knee` on a logarithmic scale."""
    magnitude = ops.abs(x)
    return ops.where(
        magnitude > knee, ops.sign(x) * knee * (1 + ops.log(ops.maximum(magnitude, knee)) - ops.log(knee)), x
    )


def expand_range(ops: Ops, x: Array, knee: Array) -> Array:
    """Return the inverse of `compress`."""
    magnitude = ops.abs(x)
    return ops.where(magnitude > knee, ops.sign(x) * knee * ops.exp(magnitude / knee - 1), x)
