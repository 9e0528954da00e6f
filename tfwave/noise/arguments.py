"""Validation of the layers' arguments. Messages start with the argument's name, so recipes can prefix it."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, TypeAdapter, ValidationError

from tfwave.errors import InputError
from tfwave.noise.random import Span

Range = float | Sequence[float]

_get_adapter = functools.cache(TypeAdapter)


def _validate(name: str, value: Any, annotation: Any) -> Any:
    try:
        return _get_adapter(annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "must")
        raise InputError(f"{name} {reason}, not {value!r}") from None


@functools.cache
def _create_float_type(low: float, high: float) -> Any:
    return Annotated[float, Field(ge=low, le=high, strict=True, allow_inf_nan=False)]


def validate_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """Return the argument `name` as a float, or raise InputError unless it is finite and in [low, high]."""
    return _validate(name, value, _create_float_type(low, high))


def validate_range(name: str, value: Range, low: float = 0, high: float = math.inf) -> Span:
    """Validate a number or a range, from which each image samples its own value.

    Args:
        name: The argument's name, for error messages.
        value: A number, or `(minimum, maximum)`.
        low: The smallest allowed value.
        high: The largest allowed value.

    Returns:
        `(minimum, maximum)`, which are equal for a number.

    Raises:
        InputError: If `value` is out of bounds, or is not a number or an ascending pair.
    """
    values = value if isinstance(value, list | tuple) else (value, value)
    bounds = [validate_number(name, bound, low, high) for bound in values]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"{name} must be a number or [low, high] with low <= high, not {value!r}")
    return bounds[0], bounds[1]


def validate_choice(name: str, value: Any, *allowed: Any) -> Any:
    """Return the argument `name`, or raise InputError unless it is one of `allowed`."""
    return _validate(name, value, Literal[allowed])


def validate_flag(name: str, value: Any) -> bool:
    """Return the argument `name`, or raise InputError unless it is a boolean."""
    return _validate(name, value, StrictBool)
