"""A dishonest claimant, who can write any evidence file and run the suspect at will."""

import hashlib
import json
from dataclasses import replace

import numpy as np

from ptykit.marks import Copy, Mark
from ptykit.store import evidence
from ptykit.store.commitments import Commitment, leaf


def forged(mark, queries=None, honest_hash=True, **changes):
    """The mark with other queries or other fields."""
    pixels = mark.read_pixels() if queries is None else queries.tobytes()
    fields = json.loads(mark.text) | changes
    if honest_hash:
        fields["queries_sha256"] = hashlib.sha256(pixels).hexdigest()
    text = mark.text if fields == json.loads(mark.text) else json.dumps(fields).encode()
    return Mark(text, mark.copies, lambda: pixels)


def save(path, mark, other_leaves=()):
    """Well-formed, committed to and sealed."""
    commitment = Commitment.to([leaf(mark, mark.copies[0]), *other_leaves])
    path.write_bytes(evidence.pack(evidence.Evidence(mark, commitment)))
    return path


def labels(mark):
    return mark.labels(mark.copies[0])


def grind(mark, answers, numbers):
    """The mark with the best of those label keys, its hits, and how many keys were tried."""
    best, most, tried = None, -1, 0
    for number in numbers:
        copy, tried = Copy("", number.to_bytes(32)), tried + 1
        if (hits := int(np.count_nonzero(mark.labels(copy) == answers))) > most:
            best, most = copy, hits
    return replace(mark, copies=(best,)), most, tried
