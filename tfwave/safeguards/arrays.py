"""Array operations that are equivalent in NumPy and in a Keras graph of unknown size."""

from typing import Any

import numpy as np

from tfwave.array_types import Array, Ops


class NumpyOps:
    """NumPy under the names of `keras.ops`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def cast(self, x: Array, dtype: Any) -> Array:
        return np.asarray(x, dtype)

    def copy(self, x: Array) -> Array:
        return np.array(x, order="C")

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        # np.take would first copy all of a strided view.
        return x[(slice(None),) * axis + (indices,)]


NUMPY = NumpyOps()


def may_be_true(ops: Ops, mask: Array) -> bool:
    """Return False only if `mask` is known to be all False. In a graph this is always True."""
    return bool(mask.any()) if ops is NUMPY else True


def clip(ops: Ops, x: Array, limit: Array) -> Array:
    """Return a copy of `x` clipped to +-`limit`, in one pass with NumPy."""
    return np.clip(x, -limit, limit) if ops is NUMPY else ops.maximum(ops.minimum(x, limit), -limit)


def index_axis(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    """Return the index that slices `axis` from `start` to `stop`."""
    return (*[slice(None)] * axis, slice(start, stop))


def shift(ops: Ops, x: Array, step: int, axis: int) -> Array:
    """Return `x[i + step]` at each index `i` of `axis`, and zero where that is out of range."""
    before, after = x[index_axis(axis, None, step)], x[index_axis(axis, step, None)]
    return ops.concatenate(
        [after, ops.zeros_like(before)] if step > 0 else [ops.zeros_like(after), before], axis
    )


def overwrite(ops: Ops, target: Array, mask: Array, source: Array, step: int = 0, axis: int = 2) -> Array:
    """Return `where(mask, shift(source, step, axis), target)`. NumPy modifies `target` in place."""
    if ops is not NUMPY:
        return ops.where(mask, shift(ops, source, step, axis) if step else source, target)
    if step:
        early, late = index_axis(axis, None, -abs(step)), index_axis(axis, abs(step), None)
        to, start = (early, late) if step > 0 else (late, early)
        np.copyto(target[to], source[start], where=mask[to])
    else:
        np.copyto(target, source, where=mask)
    return target


def gather_pixels(ops: Ops, image: Array, rows: Array, columns: Array) -> Array:
    """Return `image[n, rows[n], columns[n]]` for each image n of a channels-last batch.

    `rows` and `columns` have four axes, the first of which is the batch, and broadcast against each other.
    """
    count, height, width, channels = ops.shape(image)
    images = ops.arange(count)[:, None, None, None]
    if ops is NUMPY:  # Flattening would copy a strided view.
        return image[images, rows, columns]
    return ops.take(ops.reshape(image, (-1, channels)), (images * height + rows) * width + columns, 0)


def correlate_planes(ops: Ops, planes: Array, reference_index: int, weights: Array) -> Array:
    """Return the circular cross-correlation, up to a factor, of N x C x H x W `planes` with one of them.

    Args:
        ops: `keras.ops` or `NUMPY`.
        planes: float32.
        reference_index: The channel that all are correlated with.
        weights: The H x W filter for the cross-spectrum, symmetric about frequency 0.
    """
    reference = (slice(None), slice(reference_index, reference_index + 1))
    if ops is NUMPY:  # Keras has no complex numbers, and no two-dimensional real FFT.
        spectrum = np.fft.rfft2(planes)
        spectrum *= spectrum[reference].conj() * weights[:, : spectrum.shape[3]]
        return np.fft.irfft2(spectrum, planes.shape[2:])
    real, imaginary = ops.fft2((planes, ops.zeros_like(planes)))
    cross_real = real * real[reference] + imaginary * imaginary[reference]
    conjugate_imaginary = real * imaginary[reference] - imaginary * real[reference]
    return ops.fft2((cross_real * weights, conjugate_imaginary * weights))[0]
