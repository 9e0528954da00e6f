"""The libraries that execute a network on this machine. Each module imports its library."""

from collections.abc import Callable
from typing import Literal

import numpy as np

# The parts of a network that are compiled separately.
type Stage = Literal["network", "estimator"]
# One compiled stage, with the signature of `Engine.run` or `Engine.estimate_profile`.
type Runner = Callable[[np.ndarray, np.ndarray], np.ndarray]
