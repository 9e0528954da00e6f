"""TensorFlow Serving's JSON forms of a prediction: rows under `instances`, or columns under `inputs`."""

import base64
from typing import Any

import numpy as np

from tfwave.serving.errors import StatusError

# The JSON types that each NumPy dtype kind accepts. Floats and strings are not converted to integers.
_ACCEPTED_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}


def read_inputs(body: dict[str, Any], dtypes: dict[str, np.dtype]) -> dict[str, np.ndarray]:
    """Extract the input tensors of a request.

    Args:
        body: The parsed JSON body.
        dtypes: The dtype of each input of the signature.

    Returns:
        The arrays by input name.

    Raises:
        StatusError: The body does not match the signature.
    """
    if ("instances" in body) == ("inputs" in body):
        raise StatusError("the body must have exactly one of the keys 'inputs' and 'instances'")
    columns = body["inputs"] if "inputs" in body else _convert_to_columns(body["instances"], dtypes)
    if not _is_named(columns):
        if len(dtypes) != 1:
            raise StatusError(f"the signature has several inputs, so name them: {', '.join(sorted(dtypes))}")
        columns = dict.fromkeys(dtypes, columns)
    if missing := sorted(dtypes.keys() - columns.keys()):
        raise StatusError(f"Missing named input: {', '.join(missing)}")
    return {name: _convert_to_array(name, columns[name], dtype) for name, dtype in dtypes.items()}


def write_outputs(outputs: dict[str, np.ndarray], as_rows: bool) -> dict[str, Any]:
    """Format the output tensors of a prediction.

    Args:
        outputs: The arrays by output name.
        as_rows: Use the row format, which answers `instances`.

    Returns:
        The JSON body. The name of a single output is omitted.

    Raises:
        StatusError: `as_rows` is true and the outputs differ in batch size.
    """
    columns = {name: _convert_to_json(name, array) for name, array in outputs.items()}
    is_single_output = len(columns) == 1
    if not as_rows:
        return {"outputs": next(iter(columns.values())) if is_single_output else columns}
    if len({array.shape[:1] for array in outputs.values()}) > 1 or any(not a.ndim for a in outputs.values()):
        raise StatusError("the outputs have no common batch size, so send 'inputs' instead of 'instances'")
    rows = zip(*columns.values(), strict=True)
    return {
        "predictions": [row[0] if is_single_output else dict(zip(columns, row, strict=True)) for row in rows]
    }


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _convert_to_columns(rows: Any, dtypes: dict[str, np.dtype]) -> Any:
    if not isinstance(rows, list) or not rows:
        raise StatusError("'instances' must be a list with at least one value")
    if not _is_named(rows[0]):
        return rows
    if any(not _is_named(row) or row.keys() != dtypes.keys() for row in rows):
        raise StatusError(f"the keys of each instance must be equal to: {', '.join(sorted(dtypes))}")
    return {name: [row[name] for row in rows] for name in dtypes}


def _convert_to_array(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    try:
        elements = np.array(value, object)
        flat = elements.ravel()
        if dtype.kind == "O":
            return np.array([_decode_string(element) for element in flat], object).reshape(elements.shape)
        if not set(map(type, flat)) <= _ACCEPTED_JSON_TYPES[dtype.kind]:
            raise ValueError("its lists are ragged, or hold values of another type")
        with np.errstate(over="ignore"):
            return elements.astype(dtype)
    except (ValueError, OverflowError) as error:
        expected = "string" if dtype.kind == "O" else dtype
        raise StatusError(f"input '{name}' is not a tensor of type {expected}: {error}") from error


def _decode_string(element: Any) -> bytes:
    if isinstance(element, str):
        return element.encode()
    if not isinstance(element, dict) or _is_named(element) or not isinstance(element["b64"], str):
        raise ValueError('binary values are written {"b64": "..."}')
    # Like TensorFlow Serving, accept the standard alphabet, with line breaks or without padding.
    text = "".join(element["b64"].split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise ValueError(
            "Unable to base64 decode; use the standard alphabet, not the URL-safe one"
        ) from error


def _convert_to_json(name: str, array: np.ndarray) -> Any:
    if array.dtype.kind != "O":
        return array.tolist()
    if name.endswith("_bytes"):
        elements: list[Any] = [{"b64": base64.b64encode(element).decode()} for element in array.flat]
    else:
        elements = [element.decode(errors="replace") for element in array.flat]
    return np.array(elements, object).reshape(array.shape).tolist()
