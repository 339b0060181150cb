"""Where trials run: one-core processes on this machine, or a Dask cluster. Both are `concurrent.futures` executors."""

import functools
import os
import pickle
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import loky

from ptykit.attacking.arena import Arena
from ptykit.auditing.trials import Run, Trial, run_trial
from ptykit.errors import InputError, first_line
from ptykit.files import staging
from ptykit.onnx_files import sidecars
from ptykit.suspects.child import exit_after

Submit = Callable[[Trial], Future[Run]]
ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
MOST_WORKERS = 8
TRIAL_SECONDS = 6 * 3600
"""The default of PTYKIT_TRIAL_SECONDS."""


@contextmanager
def local_workers(arena: Arena, count: int | None, scratch: Path) -> Iterator[Submit]:
    """Each worker has a pool to itself. A crash breaks a whole pool, and so takes only its own trial with it."""
    count = count or min(MOST_WORKERS, loky.cpu_count())
    seconds = _trial_seconds()
    (saved := scratch / "arena.pickle").write_bytes(pickle.dumps(arena))
    # What a crashed worker leaves behind goes away with the scratch folder. loky would take importing torch for a leak.
    environment = ONE_CORE | {"TMPDIR": str(scratch), "TQDM_DISABLE": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    pools: list[loky.ProcessPoolExecutor] = []
    idle: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()

    def new_pool() -> loky.ProcessPoolExecutor:
        pools.append(
            pool := loky.ProcessPoolExecutor(1, initializer=_die_with, initargs=[os.getpid()], env=environment)
        )
        return pool

    def run(trial: Trial) -> Run:
        pool = idle.get()
        try:
            return pool.submit(_run_saved, saved, trial).result(seconds)
        except (BrokenExecutor, TimeoutError) as error:
            pool.shutdown(kill_workers=True)
            pool = new_pool()
            if isinstance(error, TimeoutError):
                return Run(trial.seed, failed=f"it was stopped after {seconds} s; raise PTYKIT_TRIAL_SECONDS")
            return Run(trial.seed, failed="its worker crashed, or was killed for lack of memory")
        finally:
            idle.put(pool)

    for _ in range(count):
        idle.put(new_pool())
    with ThreadPoolExecutor(count) as executor:
        is_interrupted = True
        try:
            yield lambda trial: executor.submit(run, trial)
            is_interrupted = False
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown(kill_workers=is_interrupted)


def _trial_seconds() -> int:
    text = os.environ.get("PTYKIT_TRIAL_SECONDS", "").strip() or str(TRIAL_SECONDS)
    if not text.isdecimal() or len(text) > 6 or not int(text):
        raise InputError(f"PTYKIT_TRIAL_SECONDS takes a whole number from 1 to 999999, not {text[:20]!r}")
    return int(text)


def _die_with(audit: int) -> None:
    threading.Thread(target=exit_after, args=(audit,), daemon=True).start()


@functools.lru_cache(maxsize=1)
def _load(saved: Path) -> Arena:
    return pickle.loads(saved.read_bytes())


def _run_saved(saved: Path, trial: Trial) -> Run:
    return run_trial(_load(saved), trial)


@dataclass(frozen=True)
class _Parcel:
    """An arena with its files, for a worker that has another disk."""

    arena: Arena
    folders: list[dict[str, bytes]]
    """The files of the model and of each accomplice, by name. The model's own comes first."""


@contextmanager
def dask_workers(arena: Arena, address: str) -> Iterator[Submit]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install '.[dask]'") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {first_line(error)}") from error
    folders = [
        {file.relative_to(model.parent).as_posix(): file.read_bytes() for file in (model, *sidecars(model))}
        for model in (arena.model, *arena.accomplices)
    ]
    with client, warnings.catch_warnings():
        # Dask advises scattering, but scattered data dies with its worker. This stays with the scheduler.
        warnings.filterwarnings("ignore", "Sending large graph")
        parcel = client.submit(pickle.loads, pickle.dumps(_Parcel(arena, folders)), pure=False)
        yield functools.partial(client.get_executor(pure=False).submit, _run_parcel, parcel)


def _run_parcel(parcel: _Parcel, trial: Trial) -> Run:
    with staging() as root:
        models = []
        for index, files in enumerate(parcel.folders):
            paths = [Path(root, str(index), name) for name in files]
            for path, content in zip(paths, files.values(), strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            models.append(paths[0])
        return run_trial(replace(parcel.arena, model=models[0], accomplices=tuple(models[1:])), trial)
