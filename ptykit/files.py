"""Files that appear whole or not at all, and the per-user folder."""

import errno
import hashlib
import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

STAGING_GLOB = ".ptykit-" + "[0-9a-f]" * 16 + ".*"


def home() -> Path:
    """The per-user folder that holds the keyring."""
    return Path(os.environ.get("PTYKIT_HOME") or platformdirs.user_data_dir("ptykit", appauthor=False)).expanduser()


def optional_path(value: str | Path | None) -> Path | None:
    return None if value is None else Path(value).expanduser()


@contextmanager
def staging(folder: Path | None = None) -> Iterator[Path]:
    """A private scratch folder in `folder`, or in the temporary directory. It goes away on exit and on SIGTERM.

    A lock beside it shows that it is in use. What a killed process left is removed by the next staging in that folder.
    """
    parent = Path(folder or tempfile.gettempdir()).absolute()
    _sweep(parent)
    path = parent / f".ptykit-{secrets.token_hex(8)}.part"
    with _unwinding_on_sigterm(lambda: _sweep(parent)), ExitStack() as stack:
        # Some network disks have no locks. There nobody can sweep either.
        with suppress(OSError):
            stack.enter_context(_lock_of(path))
        stack.callback(_remove, path)
        path.mkdir(mode=0o700)
        yield path


def _sweep(parent: Path) -> None:
    for path in {found.with_suffix(".part") for found in parent.glob(STAGING_GLOB)}:
        # One that is in use, or another user's, cannot be locked.
        with suppress(OSError), _lock_of(path, timeout=0):
            _remove(path)


def _lock_of(path: Path, timeout: float = -1) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(path.with_suffix(".lock"), timeout, mode=0o600)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.with_suffix(".lock").unlink()


@contextmanager
def _unwinding_on_sigterm(last: Callable[[], None]) -> Iterator[None]:
    """SIGTERM still ends the process, but after the block's cleanup and `last`. A caller's own handler is kept."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_terminated = False

    def unwind(*_: object) -> None:
        nonlocal is_terminated
        # `timeout` sends two, and the second would cut the cleanup short.
        if not is_terminated:
            is_terminated = True
            raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGTERM, unwind)
        yield
    finally:
        if is_terminated:
            last()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if is_terminated:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def atomic_write(path: Path, *, private: bool = False, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Write `path` through a staging folder beside it. A private file has mode 0600 from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
    mode = 0o600 if private else 0o666
    with staging(path.parent) as folder:
        draft = folder / "draft"
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _move(draft, path, overwrite)
    sync_folder(path.parent)


def publish(drafts: Sequence[Path], folder: Path, *, overwrite: bool = True) -> None:
    """Move finished files into a folder of the same disk. The first may hold the weights of the others."""
    # Killed halfway, this must not leave an older model beside newer weights.
    for draft in drafts[1:] if overwrite else ():
        (folder / draft.name).unlink(missing_ok=True)
    for draft in drafts:
        _move(draft, folder / draft.name, overwrite)
    sync_folder(folder)


def _move(draft: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        # Unlike a rename, a link fails if another process has taken the name. Some disks have no links.
        with suppress(OSError):
            os.link(draft, target)
            return
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, f"{target.name} appeared meanwhile; run the command again")
    draft.replace(target)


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
