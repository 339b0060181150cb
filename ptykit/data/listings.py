"""A labels.csv: columns `file` and `label`, and optionally `name`."""

import os
import re
import unicodedata
from pathlib import Path

from ptykit.data.draw import Draw
from ptykit.data.examples import Example, Sample
from ptykit.data.tables import Row, read_rows
from ptykit.errors import InputError

# Spreadsheets and NumPy write 3 as 3.0, 3,00 or 3.0e+00. In 3.000 or 3,000, the zeros could be thousands.
INDEX = re.compile(r"(?!\d+[.,]\d{3}$)\+?\d{1,9}([.,]\d+)?([eE]\+?0?\d)?")
NUMBER = re.compile(r"[-+\u2212]?[\d.,]+(?:[eE][-+]?\d+)?")


def sample_listing(path: Path, count: int, seed: int) -> Sample:
    folder = str(path.parent)
    draw = Draw[tuple[str, int | str]](count, seed)
    names: dict[int | str, str] = {}
    labels: set[int | str] = set()
    first: tuple[Row, int | str] | None = None
    for row in read_rows(path, ("file", "label")):
        label = _label(row)
        first = first or (row, label)
        if type(label) is not type(first[1]):
            raise InputError(
                f"{row.where}: the label is {row['label']!r} but line {first[0].line} has {first[0]['label']!r}; "
                "use class numbers throughout, or class names throughout"
            )
        labels.add(label)
        name = label if isinstance(label, str) else row.get("name")
        if name and names.setdefault(label, name) != name:
            raise InputError(
                f"{row.where}: label {label} is named {name!r} here and {names[label]!r} above; give it one name"
            )
        file = row["file"].replace("\\", "/")
        draw.offer(file, (_locate(folder, file, row), label))
    if first is None:
        raise InputError(f"{path} lists no images; add a row for each one")

    index_of = {label: label if isinstance(label, int) else rank for rank, label in enumerate(sorted(labels))}
    examples = [Example(Path(file), index_of[label], names.get(label)) for file, label in draw.items()]
    complete = list(index_of.values()) == list(range(len(names)))
    return Sample(examples, draw.total, tuple(names[label] for label in index_of) if complete else None)


def _label(row: Row) -> int | str:
    text = row["label"]
    if INDEX.fullmatch(text) and (index := float(text.replace(",", "."))).is_integer():
        return int(index)
    if not text or NUMBER.fullmatch(text):
        raise InputError(f"{row.where}: the label is {text!r}; give a class number from 0 up, or a class name")
    return text


def _locate(folder: str, file: str, row: Row) -> str:
    # Strings, because pathlib would take most of the time on a long listing.
    for spelling in (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file)):
        if os.path.isfile(candidate := os.path.join(folder, spelling)):  # noqa: PTH113, PTH118
            return candidate
    raise InputError(f"{row.where}: there is no file {file!r}; give each image's path from the folder {folder}")
