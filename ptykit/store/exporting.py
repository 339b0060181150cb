"""Choose what an evidence file opens, and write it."""

import json
import os
import unicodedata
from dataclasses import replace
from pathlib import Path

from ptykit.errors import InputError
from ptykit.files import atomic_write
from ptykit.marks import Copy, Mark
from ptykit.store import commitments, evidence, timestamps
from ptykit.store.commitments import Commitment, leaf
from ptykit.store.key import Key, now


def copy_of(mark: Mark, recipient: str | None) -> Copy:
    if mark.challenge.chosen:
        raise InputError(
            f"mark {mark.id} has no exact p, so it cannot be evidence: anyone can choose labels that a model gives"
        )
    if recipient is None:
        if len(mark.copies) > 1:
            raise InputError(f"mark {mark.id} has {len(mark.copies)} copies; name the leaked one with --recipient")
        return mark.copies[0]
    name = unicodedata.normalize("NFC", recipient).strip()
    for copy in mark.copies:
        if copy.recipient == name:
            return copy
    raise InputError(f"mark {mark.id} has no copy for {name!r}; ptykit keys show lists its recipients")


def best_commitment(key: Key, mark: Mark, copy: Copy, wanted: str | None) -> Commitment:
    """The one with the earliest timestamp, and that token alone. Else the oldest, which may have been published."""
    covering = [found for found in commitments.stored(key) if leaf(mark, copy) in found.split()]
    if wanted is not None:
        digits = commitments.parse_hex(wanted)
        if not (covering := [found for found in covering if found.hex == digits]):
            raise InputError(f"that commitment does not cover mark {mark.id}; ptykit keys show lists the commitments")
    stamped = [replace(found, tokens=(token,)) for found in covering for token in found.tokens]
    if stamped:
        return min(stamped, key=lambda found: timestamps.check(found.tokens[0], found.hex).time)
    return covering[0] if covering else commitments.commit(key)


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and evidence never replaces a file; choose another -o")


def write(key: Key, opened: evidence.Evidence, path: Path) -> None:
    data, (copy,) = evidence.pack(opened), opened.mark.copies
    evidence.unpack(data, f"the export of mark {opened.mark.id}")
    record = {"created": now(), "mark": opened.mark.digest.hex(), "recipient": copy.recipient}
    try:
        # A folder that cannot be written fails here, before the key counts as exposed.
        with atomic_write(path, private=True, overwrite=False) as stream:
            key.archive.add({f"exports/{leaf(opened.mark, copy).hex()}.json": json.dumps(record).encode()})
            stream.write(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
