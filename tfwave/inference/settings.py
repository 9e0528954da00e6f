"""The settings of a `Denoiser`, and their validation."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfwave.errors import InputError
from tfwave.inference.mosaics import parse_pattern
from tfwave.tiling import MIN_TILE_SIZE

# The range that the conditioned networks are trained for.
NOISE_SCALE_RANGE = (0.25, 4)
NEIGHBORS = ("auto", "T", "Z", "none")
OUTPUT_DTYPES = ("float32", "float64", "uint16")


@dataclass(frozen=True)
class Settings:
    """The arguments of `Denoiser` that do not select the engine, validated and normalized.

    Raises:
        InputError: If a value is invalid.
    """

    strength: float = 1.0
    noise_scale: float = 1.0
    chroma_strength: float | None = None
    dtype: Any = None
    neighbors: str = "auto"
    mosaic: str = "auto"
    tile: int | None = None

    def __post_init__(self) -> None:
        normalized = {
            "strength": _check_range("strength", self.strength, 0, 1),
            "noise_scale": _check_range("noise_scale", self.noise_scale, *NOISE_SCALE_RANGE),
            "dtype": None if self.dtype is None else _parse_dtype(self.dtype),
            "neighbors": _parse_neighbors(self.neighbors),
            "mosaic": _parse_mosaic(str(self.mosaic)),
        }
        if self.chroma_strength is not None:
            normalized["chroma_strength"] = _check_range("chroma_strength", self.chroma_strength, 0, 1)
        if self.tile is not None and (
            not isinstance(self.tile, numbers.Integral) or self.tile < MIN_TILE_SIZE
        ):
            raise InputError(f"tile must be an integer, {MIN_TILE_SIZE} or more; got {self.tile!r}")
        self.__dict__.update(normalized)

    def get_output_dtype(self, input_dtype: np.dtype) -> np.dtype:
        """Return the dtype of the result for pixels of `input_dtype`.

        Raises:
            InputError: If `input_dtype` is not real, or has values that `dtype` cannot hold.
        """
        if input_dtype.kind not in "biuf":
            raise InputError(f"pixels must be integers or real floats; got {input_dtype}")
        if self.dtype == "uint16" and not np.can_cast(input_dtype, np.uint16):
            raise InputError(f"dtype uint16 cannot hold {input_dtype.name} pixels; use float32")
        return input_dtype if self.dtype is None else np.dtype(self.dtype)

    def get_output_gain(self, input_dtype: np.dtype) -> int:
        """Return the factor from input units to output units: 257 from uint8 to uint16, and otherwise 1."""
        return 257 if input_dtype == np.uint8 and self.dtype == "uint16" else 1


def _check_range(name: str, value: Any, minimum: float, maximum: float) -> float:
    if not isinstance(value, numbers.Real) or not minimum <= float(value) <= maximum:
        raise InputError(f"{name} must be a number from {minimum} to {maximum}; got {value!r}")
    return float(value)


def _parse_neighbors(neighbors: Any) -> str:
    for name in NEIGHBORS:
        if isinstance(neighbors, str) and neighbors.lower() == name.lower():
            return name
    raise InputError(f"neighbors must be one of {', '.join(NEIGHBORS)}; got {neighbors!r}")


def _parse_mosaic(mosaic: str) -> str:
    return mosaic.lower() if mosaic.lower() in ("auto", "none") else "".join(parse_pattern(mosaic))


def _parse_dtype(dtype: Any) -> str:
    try:
        name = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype).name
    except TypeError:
        name = ""
    if name not in OUTPUT_DTYPES:
        raise InputError(f"dtype must be None or one of {', '.join(OUTPUT_DTYPES)}; got {dtype!r}")
    return name
