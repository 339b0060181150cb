"""Reading JSON that a stranger wrote. Anything malformed raises ValueError."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from ptykit.suspects.endpoint import Response
from ptykit.tensors import Array

Schema = TypeVar("Schema", bound=BaseModel)
T = TypeVar("T")

MOST_AXES = 8
MOST_OUTPUTS = 32
# NumPy pads every string of an array to the longest, so a small reply could take gigabytes.
MOST_LETTERS = 2**19


def parse(schema: type[Schema], body: bytes) -> Schema:
    try:
        return schema.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise ValueError(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None


def to_array(values: Any) -> Array:
    """Nested lists of numbers, or of strings. Some servers write NaN as null."""
    cells = np.array(values, dtype=object)
    if cells.ndim > MOST_AXES:
        raise ValueError("an output has too many axes")
    kinds = set(map(type, cells.flat))
    if kinds == {str}:
        if cells.size * max(map(len, cells.flat)) > MOST_LETTERS:
            raise ValueError("an output holds too much text")
        return cells.astype(str)
    if not kinds <= {bool, int, float, type(None)}:
        raise ValueError("an output is not a regular array of numbers or names")
    try:
        return cells.astype(np.int64 if kinds <= {bool, int} else np.float64)
    except OverflowError:
        raise ValueError("an output holds a number that is out of range") from None


def select(outputs: Mapping[str, T], wanted: str) -> Mapping[str, T]:
    if wanted and wanted not in outputs:
        raise ValueError(f"it has no output {wanted}, only {', '.join(outputs)}")
    if not wanted and len(outputs) > MOST_OUTPUTS:
        raise ValueError(f"it has more than {MOST_OUTPUTS} outputs")
    return {wanted: outputs[wanted]} if wanted else outputs


class Predictions(BaseModel):
    predictions: list[Any] | dict[str, Any]


def read_predictions(response: Response, wanted: str) -> dict[str, Array]:
    """TF Serving's and MLflow's replies: one unnamed output, an object for each row, or an object of columns."""
    predictions = parse(Predictions, response.body).predictions
    if isinstance(predictions, dict):
        columns = predictions
    elif predictions and all(isinstance(row, dict) for row in predictions):
        if any(row.keys() != predictions[0].keys() for row in predictions):
            raise ValueError("its rows have different outputs")
        columns = {name: [row[name] for row in predictions] for name in predictions[0]}
    else:
        columns = {wanted or "predictions": predictions}
    return {name: to_array(values) for name, values in select(columns, wanted).items()}
