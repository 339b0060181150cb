"""The file under a key: a ZIP archive that only ever gains entries, and is replaced whole or not at all."""

import copy
import io
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ptykit.errors import InputError, first_line
from ptykit.files import atomic_write
from ptykit.store import encryption

Passphrase = str | Callable[[Path], str | None] | None
"""The passphrase of locked keys, or a function that asks for a key's. PTYKIT_PASSPHRASE is the default."""


class Archive:
    def __init__(self, path: Path, passphrase: Passphrase = None) -> None:
        # Replacing a link would leave the real key behind without its new mark.
        self.path = path.expanduser().resolve()
        self._passphrase = passphrase if isinstance(passphrase, str) else os.environ.get("PTYKIT_PASSPHRASE")
        self._ask = passphrase if callable(passphrase) else None
        self._unlocked = b"", b""
        self._directory: tuple[object, zipfile.ZipFile] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_directory": None}

    @property
    def locked(self) -> bool:
        """False also for a file that cannot be read, which `open` reports."""
        with suppress(OSError), self.path.open("rb") as stream:
            return stream.read(len(encryption.FAMILY)) == encryption.FAMILY
        return False

    @property
    def passphrase(self) -> str | None:
        """That of a locked archive which has been opened."""
        return self._passphrase if self.locked else None

    @contextmanager
    def open(self) -> Iterator[zipfile.ZipFile]:
        """The entries as they are now. Anything malformed that is met inside the block is reported as damage."""
        try:
            with self._contents() as stream, self._entries_in(stream) as entries:
                yield entries
        except OSError as error:
            raise InputError(f"cannot read the key {self.path}: {error.strerror or first_line(error)}") from error
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError) as error:
            # The cause is left out: a validation error would quote the secret.
            raise InputError(f"{self.path} is not a ptykit key, or is damaged; restore it from a backup") from (
                None if isinstance(error, ValueError) else error
            )

    def create(self, entries: Mapping[str, bytes], passphrase: str | None = None) -> bool:
        """Write a new archive, unless the file exists."""
        if self.path.exists():
            return False
        with self._exclusive():
            if self.path.exists():
                return False
            self._write(io.BytesIO(), entries, passphrase)
            return True

    def add(self, entries: Mapping[str, bytes]) -> None:
        """Entries whose names are taken are left as they are."""
        with self._exclusive():
            # zipfile would start a new archive at the end of a damaged one.
            self._directory = None
            with self.open() as present:
                if entries.keys() <= set(present.namelist()):
                    return
            self._write(self._contents(), entries, self.passphrase)

    def set_passphrase(self, passphrase: str | None) -> None:
        with self._exclusive():
            self._write(self._contents(), {}, passphrase)
        self._passphrase = passphrase

    def _entries_in(self, stream: BinaryIO) -> zipfile.ZipFile:
        """Parsing the directory again for each mark would take quadratic time. No file is held open meanwhile."""
        state: object = self._unlocked[0]
        if not isinstance(stream, io.BytesIO):
            status = os.fstat(stream.fileno())
            state = status.st_ino, status.st_size, status.st_mtime_ns
        if self._directory is None or self._directory[0] != state:
            self._directory = state, zipfile.ZipFile(stream)
            # It would keep a locked key's contents alive.
            self._directory[1].fp = None
        entries = copy.copy(self._directory[1])
        entries.fp = stream
        return entries

    def _write(self, old: BinaryIO, entries: Mapping[str, bytes], passphrase: str | None) -> None:
        with old, atomic_write(self.path, private=True) as stream:
            # A locked key never touches the disk in the clear.
            draft = io.BytesIO() if passphrase else stream
            shutil.copyfileobj(old, draft)
            old.close()
            _append(draft, entries)
            if passphrase:
                draft.seek(0)
                plain = draft.read()
                locked = encryption.lock(plain, passphrase)
                stream.write(locked)
                self._unlocked = locked[: encryption.HEADER_BYTES], plain

    def _contents(self) -> BinaryIO:
        stream = self.path.open("rb")
        header = stream.read(encryption.HEADER_BYTES)
        if not header.startswith(encryption.FAMILY):
            stream.seek(0)
            return stream
        with stream:
            if header != self._unlocked[0]:
                self._unlocked = header, self._unlock(header + stream.read())
        return io.BytesIO(self._unlocked[1])

    def _unlock(self, locked: bytes) -> bytes:
        if not locked.startswith(encryption.MAGIC):
            raise InputError(f"{self.path} is locked in a newer format, or is damaged; upgrade ptykit to read it")
        self._passphrase = self._passphrase or (self._ask(self.path) if self._ask else None)
        if not self._passphrase:
            raise InputError(f"the key {self.path} is locked; put its passphrase in PTYKIT_PASSPHRASE")
        if (plain := encryption.unlock(locked, self._passphrase)) is None:
            raise InputError(f"the passphrase does not open {self.path}; it is wrong, or the file is damaged")
        return plain

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        from filelock import FileLock

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), mode=0o600):
                yield
        except OSError as error:
            raise InputError(f"cannot write the key {self.path}: {error.strerror or first_line(error)}") from error


def check_directory(entries: zipfile.ZipFile) -> None:
    """No checksum covers a ZIP's directory, where one changed byte could hide a mark and so clear a thief."""
    for info in entries.infolist():
        # Opening compares the name with the entry's own header. A comment here is a later record, swallowed.
        entries.open(info).close()
        if info.comment or len(info.extra) > 46 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("the directory is damaged")


def _append(stream: BinaryIO, entries: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in sorted(entries.keys() - set(archive.namelist())):
            archive.writestr(name, entries[name])
