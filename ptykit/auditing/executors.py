"""Run functions on one-core processes of this machine, or on a Dask cluster. What all calls share is sent once."""

import functools
import os
import pickle
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky

from ptykit.errors import InputError, first_line
from ptykit.onnx_files import sidecars
from ptykit.suspects.child import exit_after

ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
MOST_WORKERS = 8
TRIAL_SECONDS = 6 * 3600
"""The default of PTYKIT_TRIAL_SECONDS."""
Files = dict[str, bytes]
"""A model's files by name, for a worker that has another disk. The model's own comes first."""


class WorkerLost(Exception):
    """A call's process crashed, or ran out of time."""


@dataclass(frozen=True)
class Executor:
    submit: Callable[..., Future[Any]]
    """Takes a function and its arguments. The function gets the shared value before them."""
    size: int


def pack(model: Path) -> Files:
    return {file.relative_to(model.parent).as_posix(): file.read_bytes() for file in (model, *sidecars(model))}


def unpack(files: Files, folder: Path) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


@contextmanager
def local_executor(shared: object, count: int | None, scratch: Path) -> Iterator[Executor]:
    """Each worker has a pool to itself. A crash breaks a whole pool, and so takes only its own call with it."""
    count = count or min(MOST_WORKERS, loky.cpu_count())
    seconds = _trial_seconds()
    (saved := scratch / "shared.pickle").write_bytes(pickle.dumps(shared))
    # What a crashed worker leaves behind goes away with the scratch folder. loky would take importing torch for a leak.
    environment = ONE_CORE | {"TMPDIR": str(scratch), "TQDM_DISABLE": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    environment["PTYKIT_HOME"] = str(scratch / "home")
    pools: list[loky.ProcessPoolExecutor] = []
    idle: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()

    def new_pool() -> loky.ProcessPoolExecutor:
        pools.append(
            pool := loky.ProcessPoolExecutor(1, initializer=_die_with, initargs=[os.getpid()], env=environment)
        )
        return pool

    def run(*call: Any) -> Any:
        pool = idle.get()
        try:
            return pool.submit(_call, saved, *call).result(seconds)
        except (BrokenExecutor, TimeoutError) as error:
            pool.shutdown(kill_workers=True)
            pool = new_pool()
            if isinstance(error, TimeoutError):
                raise WorkerLost(f"it was stopped after {seconds} s; raise PTYKIT_TRIAL_SECONDS") from error
            raise WorkerLost("its worker crashed, or was killed for lack of memory") from error
        finally:
            idle.put(pool)

    for _ in range(count):
        idle.put(new_pool())
    with ThreadPoolExecutor(count) as threads:
        is_interrupted = True
        try:
            yield Executor(functools.partial(threads.submit, run), count)
            is_interrupted = False
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown(kill_workers=is_interrupted)


@contextmanager
def dask_executor(shared: object, address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install '.[dask]'") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {first_line(error)}") from error
    with client, warnings.catch_warnings():
        # Dask advises scattering, but scattered data dies with its worker. This stays with the scheduler.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent, submit = (
            client.submit(pickle.loads, pickle.dumps(shared), pure=False),
            client.get_executor(pure=False).submit,
        )
        size = max(MOST_WORKERS, sum(client.nthreads().values()))
        yield Executor(lambda function, *arguments: submit(function, sent, *arguments), size)


def failure(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkerLost) else f"{type(error).__name__}: {first_line(error)}"


@functools.lru_cache(maxsize=1)
def _load(saved: Path) -> object:
    return pickle.loads(saved.read_bytes())


def _call(saved: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_load(saved), *arguments)


def _trial_seconds() -> int:
    text = os.environ.get("PTYKIT_TRIAL_SECONDS", "").strip() or str(TRIAL_SECONDS)
    if not text.isdecimal() or len(text) > 6 or not int(text):
        raise InputError(f"PTYKIT_TRIAL_SECONDS takes a whole number from 1 to 999999, not {text[:20]!r}")
    return int(text)


def _die_with(parent: int) -> None:
    threading.Thread(target=exit_after, args=(parent,), daemon=True).start()
