"""The per-user folder of keys."""

import re
from dataclasses import dataclass
from pathlib import Path

from ptykit.errors import InputError
from ptykit.files import home
from ptykit.marks import Mark
from ptykit.store.archive import Passphrase
from ptykit.store.key import Key


def folder() -> Path:
    return home() / "keys"


def paths() -> list[Path]:
    """Every key in the keyring, including any that were copied there by hand."""
    return sorted((path for path in folder().glob("*.key") if not path.name.startswith(".")), key=_order)


def fresh_path() -> Path:
    return folder() / f"key-{max(map(_number, paths()), default=0) + 1}.key"


def current_path() -> Path | None:
    """The newest key that ptykit made here."""
    return next((path for path in reversed(paths()) if _number(path)), None)


def key_for_marking(path: Path | None, passphrase: Passphrase = None) -> Key:
    """The key at `path` or else the keyring's current one, made if need be. An exposed key is never the default."""
    inherited = None
    if path is None:
        if current := current_path():
            if not (key := Key(current, passphrase)).exposed:
                return key
            inherited = key.archive.passphrase
        path = folder() / f"key-{_number(current) + 1 if current else 1}.key"
    Key.create(path, inherited or (passphrase if isinstance(passphrase, str) else None))
    return Key(path, inherited or passphrase)


def existing_path(key: str | Path | None) -> Path:
    """The key that was named, or else the current one, or else the only one."""
    if key is not None:
        return Path(key)
    if current := current_path():
        return current
    match paths():
        case []:
            raise InputError(f"there is no key in {folder()}; run ptykit wrap first, or give a key with --key")
        case [only]:
            return only
    raise InputError(f"there are several keys in {folder()}; choose one with --key")


def existing(key: str | Path | None, passphrase: Passphrase = None) -> Key:
    return Key(existing_path(key), passphrase)


@dataclass(frozen=True)
class Found:
    marks: list[tuple[Key, Mark]]
    """Oldest first, and never none."""
    unreadable: list[str]
    """What is wrong with each key of the keyring that was skipped."""


def find_marks(key: str | Path | None, mark: str | None, passphrase: Passphrase = None) -> Found:
    """The marks in one key or in the keyring. `mark` narrows them by the start of an id, or by the model's name."""
    marks: dict[bytes, tuple[Key, Mark]] = {}
    unreadable = []
    for path in paths() if key is None else [Path(key)]:
        try:
            owner = Key(path, passphrase)
            marks |= {found.digest: (owner, found) for found in owner.marks()}
        except InputError as error:
            unreadable.append(str(error))
    chosen = [pair for pair in marks.values() if not mark or _is_called(pair[1], mark)]
    if chosen:
        return Found(sorted(chosen, key=lambda pair: pair[1].challenge.created), unreadable)
    if unreadable:
        raise InputError(unreadable[0])
    if marks:
        raise InputError(f"no mark is called {mark!r}; ptykit keys show lists them")
    raise InputError(f"there is no mark in {key or folder()}; run ptykit wrap first, or give its key with --key")


def one_mark(key: str | Path | None, mark: str | None, passphrase: Passphrase = None) -> tuple[Key, Mark]:
    found = find_marks(key, mark, passphrase)
    marks = found.marks
    if found.unreadable and not mark:
        raise InputError(f"{found.unreadable[0]}; or choose a mark of another key with --mark")
    if len(marks) > 1:
        newest = ", ".join(f"{one.id} ({one.challenge.model})" for _, one in reversed(marks[-5:]))
        raise InputError(f"there are {len(marks)} marks; choose one with --mark. The newest: {newest}")
    return marks[0]


def _is_called(mark: Mark, name: str) -> bool:
    return (len(name) >= 4 and mark.digest.hex().startswith(name.lower())) or mark.challenge.model == name


def _number(path: Path) -> int:
    match = re.fullmatch(r"key-([0-9]+)\.key", path.name)
    return int(match[1]) if match else 0


def _order(path: Path) -> tuple[int, str]:
    return _number(path), path.name
