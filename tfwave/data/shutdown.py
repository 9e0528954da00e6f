"""A workaround for a TensorFlow deadlock at exit. A test fails once it is obsolete.

A tf.data thread that calls into Python during interpreter finalization never returns, and its iterator's
destructor then waits for it forever.
"""

import atexit
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tfwave.array_types import Tensor

EXIT_TIMEOUT_SECONDS = 10


class PythonCallGate:
    """Stops tfwave's pipelines from calling into Python at exit. Other pipelines are not affected.

    Its state is in TensorFlow resources, which a graph reads without Python. They are not `tf.Variable`s,
    which a distribution strategy would mirror.
    """

    def __init__(self) -> None:
        import tensorflow as tf

        self._ops = tf.raw_ops
        with tf.init_scope(), tf.device("CPU:0"):
            self._is_closed, self._call_count = (
                self._ops.VarHandleOp(dtype=tf.int64, shape=(), shared_name=f"tfwave_gate_{name}")
                for name in ("is_closed", "call_count")
            )
            for resource in (self._is_closed, self._call_count):
                self._ops.AssignVariableOp(resource=resource, value=tf.constant(0, tf.int64))

    def call(self, function: Callable[..., Any], arguments: list[Tensor], dtypes: list[Any]) -> list[Tensor]:
        """Add `tf.numpy_function(function, arguments, dtypes)` to a graph. After `close` it fails instead."""
        import tensorflow as tf

        with tf.control_dependencies([self._add(self._call_count, 1)]):
            is_open = self._read(self._is_closed) == 0
        results = tf.cond(
            is_open,
            lambda: tf.numpy_function(function, arguments, dtypes),
            lambda: [tf.zeros((), dtype) for dtype in dtypes],
        )
        with tf.control_dependencies(results):
            decrement = self._add(self._call_count, -1)
        # A failure skips all later operations, so it must follow the decrement.
        with tf.control_dependencies([decrement]):
            assertion = tf.debugging.Assert(is_open, ["the interpreter is exiting"])
        with tf.control_dependencies([assertion]):
            return tf.identity_n(results)

    def close(self) -> None:
        """Reject new calls, and wait for the running ones."""
        self._add(self._is_closed, 1)
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        while self._read(self._call_count) > 0 and time.monotonic() < deadline:
            time.sleep(0.01)

    def _add(self, resource: Tensor, value: int) -> Any:
        return self._ops.AssignAddVariableOp(resource=resource, value=np.int64(value))

    def _read(self, resource: Tensor) -> Tensor:
        return self._ops.ReadVariableOp(resource=resource, dtype="int64")


@functools.cache
def get_python_call_gate() -> PythonCallGate:
    """Return the process's gate, which closes at exit."""
    gate = PythonCallGate()
    atexit.register(gate.close)
    return gate
