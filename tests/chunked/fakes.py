"""Denoisers for the tests. They are in a module so that cluster workers can unpickle them."""

import os
import signal
from contextlib import suppress

import numpy as np
from scipy import ndimage


class FakeDenoiser:
    """Depends, as the real one does, on five neighboring planes and on statistics of each complete plane."""

    def __init__(self, dtype=None, max_calls=None):
        self.dtype, self.max_calls, self.shapes = dtype, max_calls, []

    def get_window(self, shape, axes):
        candidates = (axes.upper().find(letter) for letter in "TZ")
        return next(((axis, 2) for axis in candidates if axis >= 0 and shape[axis] > 1), (None, 0))

    def get_output_dtype(self, input_dtype):
        return np.dtype(self.dtype or input_dtype)

    def __call__(self, noisy, axes, frame_range=None):
        if len(self.shapes) == self.max_calls:
            raise KeyboardInterrupt
        self.shapes.append(noisy.shape)
        plane_axes = tuple(axis for axis, letter in enumerate(axes) if letter in "YXS")
        output = (noisy.astype(float) + noisy.max(plane_axes, keepdims=True)) / 2
        if (axis := self.get_window(noisy.shape, axes)[0]) is not None:
            output = ndimage.correlate1d(output, np.array([1, 2, 8, 4, 1]) / 16, axis, mode="mirror")
            output = output[(slice(None),) * axis + (frame_range or slice(None),)]
        return output.astype(self.get_output_dtype(noisy.dtype))


class CrashingDenoiser:
    """Kills the worker process that makes the second call, across all processes, and otherwise delegates."""

    def __init__(self, denoiser, state_directory):
        self.denoiser, self.state_directory = denoiser, state_directory
        self.get_window, self.get_output_dtype = denoiser.get_window, denoiser.get_output_dtype

    def __call__(self, noisy, axes, frame_range=None):
        if not self._claim("started") and self._claim("killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.denoiser(noisy, axes, frame_range=frame_range)

    def _claim(self, name):
        with suppress(FileExistsError):
            (self.state_directory / name).touch(exist_ok=False)
            return True
        return False
