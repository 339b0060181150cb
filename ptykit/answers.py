"""Read a class from a model's outputs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ptykit.tensors import Array, Reply

NO_ANSWER = -1


def is_label(value: Array) -> bool:
    return value.size == 1 and value.dtype.kind in "iubU"


def class_count(value: Array) -> int | None:
    """How many classes an output scores, if it is a row of scores."""
    if is_label(value) or value.dtype.kind not in "fiu" or value.size == 0 or value.size != max(value.shape, default=1):
        return None
    return max(value.size, 2)


def choose_output(reply: Reply, classes: int, usual: str) -> str | None:
    """The output that can speak of that many classes. The choice goes by shapes and names alone."""
    scores = [name for name, value in reply.items() if class_count(value) == classes]
    labels = [name for name, value in reply.items() if is_label(value)]
    if usual in scores + labels:
        return usual
    # Lone floats side by side are a column for each class, and none of them is the score of a binary model.
    if not labels and len(scores) > 1 and all(reply[name].size == 1 for name in scores):
        return None
    # Beside a label, a single float is more likely its confidence than the score of a binary model.
    return next(iter([name for name in scores if reply[name].size > 1] + labels + scores), None)


def within_unit(values: Sequence[Array]) -> bool:
    return all(bool(np.all((value >= 0) & (value <= 1))) for value in values)


class Reader:
    """Turns one output's values into class indices. What cannot be read as one of the classes is NO_ANSWER."""

    def __init__(self, classes: int, names: Sequence[str] | None = None) -> None:
        self._classes = classes
        self._whole: defaultdict[str, list[int]] = defaultdict(list)
        self._first: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names or ()):
            self._whole[_plain(name)].append(index)
            self._first[_plain(name.partition(",")[0])].append(index)

    def read(self, values: Sequence[Array | None]) -> Array:
        lone_scores = [value for value in values if value is not None and value.size == 1 and value.dtype.kind == "f"]
        boundary = 0.5 if within_unit(lone_scores) else 0.0
        indices = [NO_ANSWER if value is None else self._index(value, boundary) for value in values]
        return np.array([index if 0 <= index < self._classes else NO_ANSWER for index in indices], dtype=np.int64)

    def _index(self, value: Array, boundary: float) -> int:
        if is_label(value):
            return self._named(value.item()) if value.dtype.kind == "U" else int(value.item())
        if class_count(value) != self._classes:
            return NO_ANSWER
        return int(value.item() > boundary) if value.size == 1 else int(value.argmax())

    def _named(self, name: str) -> int:
        if found := self._whole.get(_plain(name)) or self._first.get(_plain(name.partition(",")[0])):
            return found[0] if len(found) == 1 else NO_ANSWER
        # Spreadsheets and NumPy write 7 as 7.0 or 7.0e+00.
        number = re.fullmatch(r"(?:label )?([0-9]{1,9}(?:\.[0-9]*)?(?:e\+?0?[0-9])?)", _plain(name))
        return int(float(number[1])) if number and float(number[1]).is_integer() else NO_ANSWER


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())
