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
    # A row that descends beside as many indices is the top few scores, not one for each class.
    rankings = {value.size for value in replies[0].values() if _names_classes(value)} - {1}
    whole = [name for name, (row, *_) in values.items() if row.size not in rankings or not _descends(values[name])]
    outputs = {name: output for name in whole if (output := _describe(name, values[name]))}
    if not outputs or (wanted and wanted not in outputs):
        usable = ", ".join(outputs) or "none"
        raise InputError(
            f"{wanted or 'the model'} gives no class index, nor a score for every class; usable outputs: {usable}"
        )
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
    chosen = agreeing(main)
    lone = [name for name in chosen if outputs[name].kind in ("logit", "probability")]
    if len(set(answers[main])) == 1 and main != wanted and main in lone:
        # A label's confidence also agrees with it for as long as the label is 1.
        chosen = lone
    elif len(set(answers[main])) == 1 and main not in lone:
        chosen = [name for name in chosen if name not in lone]
    # Whoever reads the class from an unmarked output would serve the model without its mark.
    unmarked = [name for name in values if name not in chosen and _names_classes(values[name][0])]
    if unmarked and not wanted:
        raise InputError(
            f"the output {unmarked[0]} seems to name a class, but not as the index of the top score in {main}; "
            "export the model without it, or say which output to mark with --scores"
        )
    return [outputs[name] for name in chosen], counts[main]


def _names_classes(value: Array) -> bool:
    """Quantised scores take one or two bytes. Wider integers are indices."""
    return is_label(value) or value.dtype.kind == "U" or (value.dtype.kind in "iu" and value.itemsize > 2)


def _descends(rows: list[Array]) -> bool:
    return all(np.all(row.ravel()[:-1] >= row.ravel()[1:]) for row in rows)


def _describe(name: str, values: list[Array]) -> Output | None:
    first, dtype = values[0], values[0].dtype.name
    if is_label(first):
        return None if first.dtype.kind == "U" else Output(name, "label", dtype)
    if class_count(first) is None or _names_classes(first):
        return None
    if first.size > 1:
        sums_to_one = within_unit(values) and np.allclose([value.sum() for value in values], 1, atol=0.01)
        return Output(name, "probabilities" if sums_to_one else "logits", dtype)
    return Output(name, "probability" if within_unit(values) else "logit", dtype)
