"""Let an interrupted wrap resume. The same command must first arrive at the same challenge, and so the same labels."""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ptykit.errors import CheckError, InputError
from ptykit.files import atomic_write, home
from ptykit.store.key import Key, now


@dataclass(frozen=True)
class Attempt:
    nonce: str = field(default_factory=lambda: secrets.token_hex(32))
    created: str = field(default_factory=now)
    folder: Path | None = None
    """For checkpoints."""


@contextmanager
def resumable(key: Key, *work: bytes) -> Iterator[Attempt]:
    """`work` is all that the mark depends on. The attempt is forgotten once it has succeeded or been refused."""
    from filelock import FileLock

    name = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in (key.id.encode(), *work))).hexdigest()
    folder = home() / "unfinished" / name[:32]
    lock = FileLock(folder / "lock", timeout=0, mode=0o600)
    with suppress(OSError):
        for each in home(), folder.parent, folder:
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    if not lock.is_locked:
        # The same wrap is running elsewhere, or there is nowhere to keep checkpoints.
        yield Attempt()
        return
    is_over = False
    try:
        if not (record := folder / "attempt").exists():
            with atomic_write(record, private=True) as stream:
                stream.write(f"{Attempt().nonce} {now()}".encode())
        nonce, _, created = record.read_text("ascii").partition(" ")
        yield Attempt(nonce, created, folder)
        is_over = True
    except (InputError, CheckError, ValueError):
        is_over = True
        raise
    finally:
        if is_over:
            record.unlink(missing_ok=True)
        lock.release()
        if is_over:
            shutil.rmtree(folder, ignore_errors=True)
