"""Commitments: hashes that fix every copy of every mark in a key, and reveal nothing of them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ptykit.errors import InputError
from ptykit.marks import Copy, Mark
from ptykit.store.key import Key

LEAF_BYTES = 32
MOST_LEAVES = 2**20


@dataclass(frozen=True)
class Commitment:
    leaves: bytes
    """Sorted and joined."""
    tokens: tuple[bytes, ...] = ()
    """RFC 3161 responses that date it."""

    @classmethod
    def to(cls, leaves: Iterable[bytes]) -> "Commitment":
        return cls(b"".join(sorted(set(leaves))))

    @property
    def hex(self) -> str:
        return hashlib.sha256(b"ptykit commitment\0" + self.leaves).hexdigest()

    @property
    def count(self) -> int:
        return len(self.leaves) // LEAF_BYTES

    def split(self) -> list[bytes]:
        return [self.leaves[start : start + LEAF_BYTES] for start in range(0, len(self.leaves), LEAF_BYTES)]


def leaf(mark: Mark, copy: Copy) -> bytes:
    keys = copy.label_key + copy.common_key
    return hashlib.sha256(b"ptykit leaf\0" + mark.digest + keys + copy.recipient.encode()).digest()


def commit(key: Key) -> Commitment:
    """Store the commitment to all that the key holds now. Committing to the same marks again changes nothing."""
    commitment = Commitment.to(leaf(mark, copy) for mark in key.marks() for copy in mark.copies)
    if not commitment.count:
        raise InputError(f"there is no mark in {key.path}; run ptykit wrap first, or choose another key with --key")
    if commitment.count > MOST_LEAVES:
        raise InputError(f"{key.path} has {commitment.count:,} copies, and a commitment holds {MOST_LEAVES:,} at most")
    key.archive.add({f"commitments/{commitment.hex}/leaves": commitment.leaves})
    return commitment


def add_token(key: Key, commitment: Commitment, token: bytes) -> None:
    key.archive.add({f"commitments/{commitment.hex}/{hashlib.sha256(token).hexdigest()}.tsr": token})


def stored(key: Key) -> list[Commitment]:
    """Oldest first."""
    with key.archive.open() as entries:
        names = [name for name in entries.namelist() if name.startswith("commitments/")]
        tokens: defaultdict[str, list[bytes]] = defaultdict(list)
        for name in names:
            if name.endswith(".tsr"):
                tokens[name.rpartition("/")[0]].append(entries.read(name))
        return [
            Commitment(entries.read(name), tuple(tokens[name.removesuffix("/leaves")]))
            for name in names
            if name.endswith("/leaves")
        ]


def parse_hex(text: str) -> str:
    """A commitment as someone typed or pasted it."""
    digits = "".join(text.split()).lower().removeprefix("0x")
    if len(digits) != 64 or digits.strip("0123456789abcdef"):
        raise InputError("--commitment takes the 64 hexadecimal digits that ptykit keys commit printed")
    return digits
