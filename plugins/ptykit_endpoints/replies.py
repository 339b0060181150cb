"""Reading JSON that a stranger wrote. Anything malformed raises ValueError."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, GetCoreSchemaHandler, ValidationError

from ptykit.suspects.endpoint import Response
from ptykit.tensors import Array

Schema = TypeVar("Schema", bound=BaseModel)
T = TypeVar("T")

MOST_AXES = 8
MOST_OUTPUTS = 32
# NumPy pads every string of an array to the longest, so a small reply could take gigabytes.
MOST_LETTERS = 2**19
# Parsing takes up to a hundred times the size of the text.
MOST_VALUES, MOST_CONTAINERS = 2**20, 2**17


class FirstFault:
    """Spares pydantic an error for each of a million bad items. Its own FailFast refuses dicts in version 2.12."""

    @staticmethod
    def __get_pydantic_core_schema__(source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler(source), "fail_fast": True}


def parse(schema: type[Schema], body: bytes) -> Schema:
    if body.count(b",") > MOST_VALUES or body.count(b"[") + body.count(b"{") > MOST_CONTAINERS:
        raise ValueError("it holds too many values")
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
    numbers = [str(index) for index in range(len(columns))]
    if len(columns) > 1 and columns.keys() == set(numbers):
        # A DataFrame of scores has a column for each class. Alone, each would pass for a binary model's score.
        table = to_array([columns[number] for number in numbers])
        if table.ndim == 2 and table.dtype.kind != "U":
            return {wanted or "predictions": table.T}
    # As with a file, outputs that are not tensors are ignored: a ZipMap's, and TF Serving's binary strings.
    columns = {name: values for name, values in columns.items() if not _holds_objects(values)} or columns
    return {name: to_array(values) for name, values in select(columns, wanted).items()}


def _holds_objects(values: Any) -> bool:
    while isinstance(values, list) and values:
        values = values[0]
    return isinstance(values, dict)
