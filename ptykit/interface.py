"""Work out what a model takes and which of its outputs name a class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ptykit.answers import Reader, class_count, is_label, within_unit
from ptykit.convention import AnyConvention
from ptykit.errors import InputError
from ptykit.tensors import Array, Reply, Suspect, TensorSpec

MOST_CLASSES = 1_000_000
BATCH_VALUES = 32 * 3 * 224 * 224


@dataclass(frozen=True)
class Output:
    name: str
    kind: Literal["logits", "probabilities", "label", "logit", "probability"]
    """The singular is the one score of a binary model."""
    dtype: str


@dataclass(frozen=True)
class Interface:
    input: TensorSpec
    convention: AnyConvention
    classes: int
    outputs: tuple[Output, ...]
    """Every output that tells the predicted class, the main one first. An embedder must keep them in agreement."""


def replies_to(model: Suspect, convention: AnyConvention, queries: Array) -> list[Reply | None]:
    """The queries are encoded a few at a time, since floats take several times the room."""
    step = max(1, BATCH_VALUES // convention.values)
    batches = (convention.encode(queries[start : start + step]) for start in range(0, len(queries), step))
    return [reply for batch in batches for reply in model.ask(batch)]


def find_outputs(replies: Sequence[Reply], wanted: str | None, classes: int | None) -> tuple[list[Output], int | None]:
    """The outputs that tell the class, main one first, and the number of classes if they show it."""
    values = {name: [reply[name] for reply in replies] for name in replies[0]}
    outputs = {name: output for name in values if (output := _describe(name, values[name]))}
    if not outputs or (wanted and wanted not in outputs):
        usable = ", ".join(outputs) or "none"
        raise InputError(f"{wanted or 'the model'} gives no row of scores or class index; outputs that do: {usable}")
    counts = {name: class_count(values[name][0]) for name in outputs}
    answers = {name: Reader(counts[name] or MOST_CLASSES).read(values[name]) for name in outputs}

    def agreeing(name: str) -> list[str]:
        alike = (other for other in outputs if counts[other] == counts[name] or None in (counts[other], counts[name]))
        return [name, *(other for other in alike if other != name and np.array_equal(answers[other], answers[name]))]

    tests = (
        lambda name: name == wanted,
        lambda name: counts[name] is not None,
        lambda name: classes is not None and counts[name] == classes,
        lambda name: len(agreeing(name)) > 1,
        lambda name: re.search("logit|prob|score|class|pred|label|softmax", name, re.IGNORECASE),
        lambda name: outputs[name].kind == "probabilities",
    )
    candidates = list(outputs)
    for test in tests:
        candidates = [name for name in candidates if test(name)] or candidates
    main = candidates[0]
    if not set(candidates) <= set(agreeing(main)):
        raise InputError(f"several outputs could hold the class ({', '.join(candidates)}); name one with --scores")
    return [outputs[name] for name in agreeing(main)], counts[main]


def _describe(name: str, values: list[Array]) -> Output | None:
    first, dtype = values[0], values[0].dtype.name
    if is_label(first):
        return None if first.dtype.kind == "U" else Output(name, "label", dtype)
    if class_count(first) is None:
        return None
    if first.size > 1:
        sums_to_one = within_unit(values) and np.allclose([value.sum() for value in values], 1, atol=0.01)
        return Output(name, "probabilities" if sums_to_one else "logits", dtype)
    return Output(name, "probability" if within_unit(values) else "logit", dtype)
