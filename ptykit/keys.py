"""Look after keys, commit to their marks and export evidence. Each function is one `ptykit keys` command."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ptykit.errors import InputError
from ptykit.files import atomic_write, sha256_of
from ptykit.pictures import contact_sheet
from ptykit.store import commitments, exporting, keyring, timestamps
from ptykit.store.archive import Archive, Passphrase
from ptykit.store.evidence import Evidence
from ptykit.store.key import Key
from ptykit.store.summaries import KeyDetails, KeyEntry, describe, is_current
from ptykit.verification import Timestamp

__all__ = [
    "Committed",
    "Exported",
    "KeyDetails",
    "KeyEntry",
    "Keyring",
    "commit",
    "export",
    "list",
    "lock",
    "new",
    "show",
    "unlock",
]


@dataclass(frozen=True)
class Keyring:
    folder: Path
    keys: tuple[KeyEntry, ...]


@dataclass(frozen=True)
class Committed:
    key: Path
    commitment: str
    leaves: int
    """One for each copy of each mark."""
    timestamp: Timestamp | None
    """The one that was just fetched."""


@dataclass(frozen=True)
class Exported:
    file: Path
    sha256: str
    key: Path
    mark: str
    model: str
    recipient: str
    """Empty for the owner's own copy."""
    commitment: str
    leaves: int
    timestamp: Timestamp | None


def list(*, passphrase: Passphrase = None) -> Keyring:
    """Every key in the keyring, including those that cannot be opened."""
    current = keyring.current_path()
    return Keyring(keyring.folder(), tuple(_entry(path, current, passphrase) for path in keyring.paths()))


def show(
    *,
    key: str | Path | None = None,
    mark: str | None = None,
    picture: str | Path | None = None,
    passphrase: Passphrase = None,
) -> KeyDetails:
    """The current key, or the one that holds `mark`. `picture` gets a PNG of that mark's queries, or the newest's."""
    if mark is None and picture is None:
        return describe(keyring.existing(key, passphrase))
    owner, chosen = keyring.find_marks(key, mark, passphrase).marks[-1]
    details = describe(owner)
    if picture is None:
        return details
    path = Path(picture).expanduser()
    if path.suffix.lower() != ".png" or path.resolve() == owner.path:
        raise InputError(f"--picture takes the name of a .png file to write, not {path.name!r}")
    try:
        with atomic_write(path, private=True) as stream:
            stream.write(contact_sheet(chosen))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return replace(details, picture=path, pictured_mark=chosen.id)


def commit(
    *,
    key: str | Path | None = None,
    timestamp: str | None = None,
    authority: str | Path | None = None,
    passphrase: Passphrase = None,
) -> Committed:
    """Commit to a key's marks. `timestamp` is the URL of an RFC 3161 authority, and `authority` its root's file."""
    if authority is not None and timestamp is None:
        raise InputError("--authority checks a new timestamp; give the authority's address with --timestamp")
    trusted = None if authority is None else timestamps.Authority.read(authority)
    owner = keyring.existing(key, passphrase)
    commitment, stamp = commitments.commit(owner), None
    if timestamp is not None:
        try:
            token = timestamps.fetch(timestamp, commitment.hex, trusted)
        except InputError as error:
            raise InputError(f"{error}; the commitment {commitment.hex} is stored, so try again") from error
        commitments.add_token(owner, commitment, token)
        stamp = timestamps.check(token, commitment.hex, trusted)
    return Committed(owner.path, commitment.hex, commitment.count, stamp)


def export(
    output: str | Path,
    *,
    key: str | Path | None = None,
    mark: str | None = None,
    recipient: str | None = None,
    commitment: str | None = None,
    passphrase: Passphrase = None,
) -> Exported:
    """Write evidence for one copy of one mark. From then on the key is exposed, and `wrap` starts a fresh one."""
    path = Path(output).expanduser()
    exporting.refuse_existing(path)
    owner, chosen = keyring.one_mark(key, mark, passphrase)
    copy = exporting.copy_of(chosen, recipient)
    best = exporting.best_commitment(owner, chosen, copy, commitment)
    stamp = timestamps.check(best.tokens[0], best.hex) if best.tokens else None
    exporting.write(owner, Evidence(replace(chosen, copies=(copy,)), best), path)
    model = chosen.challenge.model
    return Exported(path, sha256_of(path), owner.path, chosen.id, model, copy.recipient, best.hex, best.count, stamp)


def new(*, key: str | Path | None = None, locked: bool = False, passphrase: Passphrase = None) -> KeyDetails:
    """Make an empty key. In the keyring it becomes the current one."""
    path = keyring.fresh_path() if key is None else Path(key)
    secret = _new_passphrase(path, passphrase) if locked else None
    while not Key.create(path, secret):
        # Another process may have taken that number meanwhile.
        if key is not None or path == keyring.fresh_path():
            raise InputError(f"{path} exists, and a key never replaces a file; choose another --key")
        path = keyring.fresh_path()
    return describe(Key(path, secret))


def lock(*, key: str | Path | None = None, passphrase: Passphrase = None) -> KeyDetails:
    """Encrypt a key. Without the passphrase, its marks can never be proven."""
    archive = Archive(keyring.existing_path(key))
    if archive.locked:
        raise InputError(f"{archive.path} is already locked; to change its passphrase, unlock it first")
    owner = Key(archive.path)
    owner.archive.set_passphrase(_new_passphrase(owner.path, passphrase))
    return describe(owner)


def unlock(*, key: str | Path | None = None, passphrase: Passphrase = None) -> KeyDetails:
    """Store a key in the clear again. Other commands do not need this: they ask for the passphrase."""
    owner = keyring.existing(key, passphrase)
    if owner.archive.locked:
        owner.archive.set_passphrase(None)
    return describe(owner)


def _entry(path: Path, current: Path | None, passphrase: Passphrase) -> KeyEntry:
    entry = KeyEntry(path, is_current(path, current), Archive(path).locked)
    try:
        key = Key(path, passphrase)
        return replace(entry, id=key.id, created=key.created, marks=len(key.marks()), exposed=key.exposed)
    except InputError as error:
        return replace(entry, problem=str(error))


def _new_passphrase(path: Path, passphrase: Passphrase) -> str:
    if not isinstance(passphrase, str):
        passphrase = os.environ.get("PTYKIT_PASSPHRASE") or (passphrase(path) if passphrase else None)
    if not passphrase:
        raise InputError("locking needs a passphrase; put it in PTYKIT_PASSPHRASE, or run this in a terminal")
    return passphrase
