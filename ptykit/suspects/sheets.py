"""A challenge as picture files, and the CSV of answers that comes back, for suspects that ptykit cannot call."""

import hashlib
from pathlib import Path

import numpy as np

from ptykit.data.tables import read_rows
from ptykit.errors import InputError
from ptykit.marks import Mark
from ptykit.tensors import Array, Images, Reply


def query_name(image: Images) -> str:
    """It shows nothing of the query's role or place, and sorting by it shuffles. The letter stops a spreadsheet from
    reading it as a number."""
    return f"p{hashlib.sha256(image.tobytes()).hexdigest()[:16]}"


class AnswerSheet:
    input = None
    takes_images = True
    remote = False

    def __init__(self, path: Path) -> None:
        self._answers: dict[str, str] = {}
        for row in read_rows(path, ("file", "answer")):
            name = row["file"].replace("\\", "/").rpartition("/")[2].partition(".")[0].lower()
            if row["answer"] and self._answers.setdefault(name, row["answer"]) != row["answer"]:
                raise InputError(
                    f"{row.where} gives {row['file']} a second, different answer; keep the first that came"
                )
        if not self._answers:
            raise InputError(f"{path} holds no answers; fill in its answer column")

    def covers(self, mark: Mark) -> bool:
        sent = (mark.challenge.convention.as_sent(query[None])[0] for query in mark.queries())
        return any(query_name(image) in self._answers for image in sent)

    def ask(self, batch: Array) -> list[Reply | None]:
        answers = (self._answers.get(query_name(image)) for image in batch)
        return [None if answer is None else {"label": np.array(answer)} for answer in answers]
