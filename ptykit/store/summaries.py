"""What can be told of a key without giving a secret away."""

from dataclasses import dataclass
from pathlib import Path

from ptykit.store import commitments, keyring, timestamps
from ptykit.store.key import Export, Key
from ptykit.verification import MarkInfo, Timestamp


@dataclass(frozen=True)
class KeyEntry:
    """One key of the keyring. If it could not be opened, `problem` says why and the rest is unknown."""

    path: Path
    current: bool
    locked: bool
    id: str | None = None
    created: str | None = None
    marks: int | None = None
    exposed: bool | None = None
    problem: str | None = None


@dataclass(frozen=True)
class MarkDetails(MarkInfo):
    recipients: tuple[str, ...]
    tests: int
    decoys: int
    committed: bool
    timestamp: str | None
    """The earliest that covers it."""


@dataclass(frozen=True)
class CommitmentDetails:
    commitment: str
    leaves: int
    timestamps: tuple[Timestamp, ...]


@dataclass(frozen=True)
class KeyDetails:
    path: Path
    id: str
    created: str
    current: bool
    locked: bool
    exposed: bool
    marks: tuple[MarkDetails, ...]
    commitments: tuple[CommitmentDetails, ...]
    exports: tuple[Export, ...]
    picture: Path | None = None
    pictured_mark: str | None = None


def is_current(path: Path, current: Path | None) -> bool:
    return current is not None and current.resolve() == path.resolve()


def describe(key: Key) -> KeyDetails:
    stored, exports = commitments.stored(key), tuple(key.exports())
    listed = tuple(
        CommitmentDetails(found.hex, found.count, tuple(timestamps.check(token, found.hex) for token in found.tokens))
        for found in stored
    )
    leaves = [set(found.split()) for found in stored]
    marks = []
    for mark in key.marks():
        leaf = commitments.leaf(mark, mark.copies[0])
        covering = [details for details, held in zip(listed, leaves, strict=True) if leaf in held]
        marks.append(
            MarkDetails(
                **vars(MarkInfo.of(mark)),
                recipients=tuple(copy.recipient for copy in mark.copies if copy.recipient),
                tests=mark.challenge.roles.count("t"),
                decoys=mark.challenge.roles.count("d"),
                committed=bool(covering),
                timestamp=min((stamp.time for details in covering for stamp in details.timestamps), default=None),
            )
        )
    return KeyDetails(
        key.path,
        key.id,
        key.created,
        is_current(key.path, keyring.current_path()),
        key.archive.locked,
        bool(exports),
        tuple(marks),
        listed,
        exports,
    )
