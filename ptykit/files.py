"""Files that appear whole or not at all, and the per-user folder."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def home() -> Path:
    """The per-user folder that holds the keyring."""
    return Path(os.environ.get("PTYKIT_HOME") or platformdirs.user_data_dir("ptykit", appauthor=False)).expanduser()


def optional_path(value: str | Path | None) -> Path | None:
    return None if value is None else Path(value).expanduser()


@contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Write `path` through a temporary file beside it. A private file has mode 0600 from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def publish(drafts: Iterable[Path], folder: Path) -> None:
    """Move finished files into a folder of the same disk."""
    for draft in drafts:
        draft.replace(folder / draft.name)
    sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
