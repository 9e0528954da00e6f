"""Functions and branches that keep a graph small and quick to load.

A session optimizes the graph of each signature separately. By default it inlines every call, and then
optimizes every function that the signature can reach, whether a request runs it or not.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

# Grappler's pass over the function library skips a function with the second attribute, and all its callees.
_DEFERRED_ATTRIBUTES = {"_noinline": True, "_tf_data_function": True}


def create_function(function: Callable[..., Any], *specs: tf.TensorSpec, deferred: bool = False) -> Any:
    """Return `function` as a `tf.function` that is traced once.

    Args:
        function: Its name becomes the name in the graph.
        *specs: Its inputs.
        deferred: Instead of inlining it, instantiate it on its first call, once for all call sites.
    """
    attributes = _DEFERRED_ATTRIBUTES if deferred else None
    return tf.function(function, specs, autograph=False, experimental_attributes=attributes)


def call_function(function: Any, *inputs: tf.Tensor) -> tf.Tensor:
    """Call a result of `create_function` on tensors with less specific static shapes than its specs."""
    specs = function.input_signature
    return function(*(tf.ensure_shape(value, spec.shape) for value, spec in zip(inputs, specs, strict=True)))


def select_by_channels(image: tf.Tensor, values: Mapping[int, int]) -> tf.Tensor:
    """Return `values[C]`, where C is the size of the last axis of `image` at run time."""
    return tf.gather([values.get(channels, 0) for channels in range(max(values) + 1)], tf.shape(image)[-1])


def switch_on_channels[T: Hashable](
    image: tf.Tensor, choices: Mapping[int, T], build_branch: Callable[[T], tf.Tensor]
) -> tf.Tensor:
    """Return `build_branch(choices[C])`, with C as in `select_by_channels`. Equal choices share a branch."""
    distinct = list(dict.fromkeys(choices.values()))
    if len(distinct) == 1:
        return build_branch(distinct[0])
    index = select_by_channels(image, {kind: distinct.index(choice) for kind, choice in choices.items()})
    return tf.switch_case(index, [partial(build_branch, choice) for choice in distinct])
