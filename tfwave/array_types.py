"""Type aliases and axis conventions shared by all packages."""

from typing import Any

# A Keras, TensorFlow or JAX tensor.
type Tensor = Any
# A NumPy array or a `Tensor`, in code that is written once for both.
type Array = Any
# The namespace that computes on an `Array`: `keras.ops`, or `tfwave.safeguards.NUMPY`.
type Ops = Any
# A tensor shape, in which None is an unknown dimension.
type Shape = tuple[Any, ...]

# Transpositions between N x H x W x C and N x C x H x W.
TO_CHANNELS_FIRST = (0, 3, 1, 2)
TO_CHANNELS_LAST = (0, 2, 3, 1)
