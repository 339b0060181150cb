"""Runs an untrusted model file in a child process, with limits on its time and memory."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from ptykit.batching import chunks
from ptykit.errors import InputError
from ptykit.onnx_files import is_onnx, stored_bytes
from ptykit.runtime import NUMPY_TYPES, gpu_index
from ptykit.suspects import wire
from ptykit.tensors import Array, Reply, TensorSpec

__all__ = ["Sandbox", "is_onnx", "sandboxed"]

T = TypeVar("T")

BASE_MEMORY_BYTES = 4 << 30
MEMORY_PER_STORED_BYTE = 4
WATCH_SECONDS = 0.01
# What interpreters, GPUs and model caches need. Everything else may be a secret.
INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TMPDIR|TE?MP|XDG_CACHE_HOME|(DY)?LD_LIBRARY_PATH|CONDA_PREFIX"
    r"|PYTHON(HOME|UTF8|USERBASE|NOUSERSITE|DONTWRITEBYTECODE|PYCACHEPREFIX)|(OMP|MKL|OPENBLAS)_NUM_THREADS"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|HOME|PATH|MODULE_LOADING|CACHE_PATH)"
    r"|TORCH_HOME|HF_(HOME|HUB_CACHE|HUB_OFFLINE|ENDPOINT)|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE"
    r"|SYSTEMROOT|SYSTEMDRIVE|WINDIR|USERPROFILE|USERNAME|(LOCAL)?APPDATA|PROGRAMFILES|PROCESSOR_ARCHITECTURE"
)


@contextlib.contextmanager
def sandboxed(
    path: Path,
    *,
    device: str = "auto",
    seconds: float,
    memory_bytes: int | None = None,
    arch: str | None = None,
    trust_code: bool = False,
    size: tuple[int, int] | None = None,
) -> Iterator["Sandbox"]:
    """Start loading an ONNX or torch file, and give a `Suspect` that waits for it on first use.

    `seconds` limits the loading, and then each chunk of queries. `arch` and `trust_code` are for torch files, and so
    is `size`, the height and width to use if the model does not know its own.
    """
    gpu_index(device)
    if not seconds > 0:
        raise InputError(f"the time limit must be more than 0 seconds, not {seconds}")
    order = {"path": str(path), "device": device, "arch": arch, "trust_code": trust_code, "size": size}
    # Linux kills the child when the thread that started it ends, so that is a thread which lasts as long as it should.
    with ThreadPoolExecutor(1) as messenger:
        child = messenger.submit(_Child, path, seconds, memory_bytes).result()
        try:
            yield Sandbox(child, messenger, {**order, "seconds": seconds, "parent": os.getpid()})
        finally:
            child.kill()
            messenger.submit(child.release)


@dataclass(frozen=True)
class _Signature:
    input: TensorSpec
    outputs: list[TensorSpec]
    metadata: dict[str, str]


class Sandbox:
    """A `Suspect` with the attributes of a `Session`.

    After an error on one input it can be asked another. After a crash or a broken limit, every query gives that error.
    """

    takes_images = False
    remote = False

    def __init__(self, child: "_Child", messenger: ThreadPoolExecutor, order: dict[str, Any]) -> None:
        self._child = child
        self._messenger = messenger
        self._device = "cpu"
        self._loading = messenger.submit(child.exchange, "load", order, [], 0, self._parse_signature)

    @property
    def input(self) -> TensorSpec:
        return self._loading.result().input

    @property
    def outputs(self) -> list[TensorSpec]:
        return self._loading.result().outputs

    @property
    def metadata(self) -> dict[str, str]:
        return self._loading.result().metadata

    @property
    def device(self) -> str:
        self._loading.result()
        return self._device

    def ask(self, batch: Array) -> list[Reply | None]:
        return [reply for chunk in chunks(batch, self.input) for reply in self._ask_chunk(chunk)]

    def _ask_chunk(self, chunk: Array) -> list[Reply]:
        def parse(fields: dict[str, Any], arrays: list[Array]) -> list[Reply]:
            if len(fields["rows"]) != len(chunk):
                raise ValueError("the number of rows is wrong")
            self._device = _printable(fields["device"])
            return [{str(name): arrays.pop(0) for name in names} for names in fields["rows"]]

        limit = len(chunk) * wire.ROW_BYTES
        return self._messenger.submit(self._child.exchange, "answer", {}, [chunk], limit, parse).result()

    def _parse_signature(self, fields: dict[str, Any], _: list[Array]) -> _Signature:
        self._device = _printable(fields["device"])
        metadata = {str(key): str(value) for key, value in dict(fields["metadata"]).items()}
        return _Signature(_spec(*fields["input"]), [_spec(*output) for output in fields["outputs"]], metadata)


class _Child:
    """The process, and the thread that holds it to its limits."""

    def __init__(self, path: Path, seconds: float, memory_bytes: int | None) -> None:
        self._path = path
        self._seconds = seconds
        self._memory_bytes = memory_bytes
        self._task, self._deadline = "load", math.inf
        self._fault: str | None = None
        self._killed = threading.Event()
        self._killing = threading.Lock()
        start = "import sys; sys.path.append(sys.argv[1]); from ptykit.suspects.child import main; main()"
        self._process = subprocess.Popen(
            # -P keeps the working directory, where the suspect's other files may lie, off the import path.
            [sys.executable, "-P", "-c", start, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(),
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._usage = psutil.Process(self._process.pid)

    def exchange(
        self,
        task: str,
        fields: dict[str, Any],
        arrays: Sequence[Array],
        reply_bytes: int,
        parse: Callable[[dict[str, Any], list[Array]], T],
    ) -> T:
        if self._fault:
            raise InputError(self._fault)
        if task == "load":
            limit = self._memory_bytes or _default_memory(self._path)
            threading.Thread(target=self._watch, args=(limit,), daemon=True).start()
        self._task, self._deadline = task, time.monotonic() + self._seconds
        try:
            wire.send(self._requests, fields, arrays)
            reply, values = wire.receive(self._replies, reply_bytes)
            if "error" in reply:
                raise InputError(_printable(reply["error"]))
            return parse(reply, values)
        except (EOFError, OSError):
            self.kill()
            self._fault = self._fault or f"{self._path} crashed the process that ran it ({self._ending()})"
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            self.kill(f"{self._path} gave a malformed or oversized reply, and was stopped")
        finally:
            self._deadline = math.inf
        raise InputError(self._fault)

    def kill(self, fault: str | None = None) -> None:
        # Only once, and before the wait that frees its id for another process.
        with self._killing:
            if self._killed.is_set():
                return
            self._fault = fault
            if sys.platform == "win32":
                self._process.kill()
            else:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._killed.set()

    def release(self) -> None:
        self._process.wait()
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _ending(self) -> str:
        code = self._process.wait()
        return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"

    def _watch(self, memory_bytes: int) -> None:
        """Resident memory is watched because a limit on address space would stop CUDA from starting."""
        while not self._killed.wait(WATCH_SECONDS):
            if time.monotonic() > self._deadline:
                self.kill(
                    f"{self._path} did not {self._task} within {self._seconds:g} s, and was stopped; "
                    "it may loop for ever, or need a longer time limit"
                )
            elif self._resident_bytes() > memory_bytes:
                self.kill(
                    f"{self._path} took more than {memory_bytes / 2**30:.2g} GiB of memory, and was stopped; "
                    "it may be built to exhaust memory, or need a higher memory limit"
                )

    def _resident_bytes(self) -> int:
        try:
            # On Windows, a virtual environment's python.exe only launches the real one.
            family = [self._usage, *self._usage.children()] if sys.platform == "win32" else [self._usage]
            return sum(process.memory_info().rss for process in family)
        except psutil.Error:
            return 0


def _default_memory(path: Path) -> int:
    try:
        stored = stored_bytes(path)
    except OSError:  # The child will say what is wrong with it.
        stored = 0
    return min(BASE_MEMORY_BYTES + MEMORY_PER_STORED_BYTE * stored, int(0.8 * psutil.virtual_memory().total))


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    folders = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if kept := [str(folder) for folder in folders if folder.is_absolute() and folder.resolve() != Path.cwd()]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment


def _spec(name: str, dtype: str, shape: list[int | None]) -> TensorSpec:
    if dtype not in NUMPY_TYPES.values() or not all(size is None or (type(size) is int and size > 0) for size in shape):
        raise ValueError("not a tensor's description")
    return TensorSpec(str(name), dtype, tuple(shape))


def _printable(text: object) -> str:
    """Messages quote names from the file, which could hold line breaks or terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in str(text)[:1000])
