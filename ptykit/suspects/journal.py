"""Answers from an unfinished run, kept for a day so that a rerun does not ask for them again."""

import hashlib
import json
import os
import time
from contextlib import suppress

import numpy as np

from ptykit.errors import InputError
from ptykit.files import home
from ptykit.tensors import Array, Reply

LIFETIME = 24 * 3600


class Journal:
    """One line for each answer, under the hash of its query. Only earlier runs' answers are ever recalled."""

    def __init__(self, name: str) -> None:
        self._path = home() / "journals" / f"{name}.jsonl"
        self._earlier: dict[str, Reply] = {}
        try:
            home().mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._sweep()
            self._load()
        except OSError as error:
            raise self._unusable(error) from None

    def recall(self, query: Array) -> Reply | None:
        return self._earlier.get(_digest(query))

    def record(self, query: Array, reply: Reply) -> None:
        outputs = {name: [value.dtype.str, value.tolist()] for name, value in reply.items()}
        entry = json.dumps({"time": time.time(), "query": _digest(query), "outputs": outputs})
        try:
            with open(self._path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
                # The line break comes first, so that an entry cut short by a crash cannot spoil the next one.
                stream.write(f"\n{entry}")
        except OSError as error:
            raise self._unusable(error) from None

    def drop(self) -> None:
        self._path.unlink(missing_ok=True)

    def _sweep(self) -> None:
        for path in self._path.parent.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > LIFETIME:
                    path.unlink()

    def _load(self) -> None:
        with suppress(FileNotFoundError), self._path.open("rb") as stream:
            for line in stream:
                with suppress(ValueError, TypeError, KeyError, AttributeError):
                    entry = json.loads(line)
                    if 0 <= time.time() - entry["time"] <= LIFETIME:
                        outputs = entry["outputs"].items()
                        self._earlier[entry["query"]] = {name: np.array(data, kind) for name, (kind, data) in outputs}

    def _unusable(self, error: OSError) -> InputError:
        return InputError(f"cannot keep answers in {self._path.parent} ({error.strerror}): make that folder writable")


def _digest(query: Array) -> str:
    return hashlib.sha256(f"{query.dtype.str}{query.shape}".encode() + query.tobytes()).hexdigest()
