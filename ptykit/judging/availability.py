"""Set aside the marks whose verifier is missing, so that they do not block the rest of a keyring."""

from ptykit.errors import InputError
from ptykit.store.keyring import Found
from ptykit.store.origins import absence


def decidable(found: Found) -> Found:
    marks, problems = [], []
    for key, mark in found.marks:
        if why := absence(key.archive, mark, "verifier", mark.challenge.verifier):
            ours = "estimated" if mark.challenge.chosen else "keyed"
            problems.append(f"for mark {mark.id}, {why}; install it, or use ptykit verify --verifier {ours}")
        else:
            marks.append((key, mark))
    if not marks:
        raise InputError(problems[-1])
    return Found(marks, [*found.unreadable, *problems])
