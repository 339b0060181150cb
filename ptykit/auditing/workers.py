"""Where trials run: one-core processes on this machine, or a Dask cluster. Both are `concurrent.futures` executors."""

import functools
import pickle
import queue
import tempfile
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
from ptykit.onnx_files import sidecars

Submit = Callable[[Trial], Future[Run]]
ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
MOST_WORKERS = 8
IDLE_SECONDS = 30
"""A worker whose audit was killed leaves after this long."""


@contextmanager
def local_workers(arena: Arena, count: int | None, staging: Path) -> Iterator[Submit]:
    """Each worker has a pool to itself. A crash breaks a whole pool, and so takes only its own trial with it."""
    count = count or min(MOST_WORKERS, loky.cpu_count())
    (saved := staging / "arena.pickle").write_bytes(pickle.dumps(arena))
    # What a crashed worker leaves behind goes away with the staging folder. loky would take importing torch for a leak.
    environment = ONE_CORE | {"TMPDIR": str(staging), "TQDM_DISABLE": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    pools: list[loky.ProcessPoolExecutor] = []
    idle: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()

    def add_pool() -> None:
        pools.append(loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env=environment))
        idle.put(pools[-1])

    def run(trial: Trial) -> Run:
        pool = idle.get()
        future = pool.submit(_run_saved, saved, trial)
        if isinstance(future.exception(), BrokenExecutor):
            add_pool()
            return Run(trial.seed, failed="its worker crashed, or was killed for lack of memory")
        idle.put(pool)
        return future.result()

    for _ in range(count):
        add_pool()
    with ThreadPoolExecutor(count) as executor:
        is_interrupted = True
        try:
            yield lambda trial: executor.submit(run, trial)
            is_interrupted = False
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown(kill_workers=is_interrupted)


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
    with tempfile.TemporaryDirectory(prefix="ptykit-") as root:
        models = []
        for index, files in enumerate(parcel.folders):
            paths = [Path(root, str(index), name) for name in files]
            for path, content in zip(paths, files.values(), strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            models.append(paths[0])
        return run_trial(replace(parcel.arena, model=models[0], accomplices=tuple(models[1:])), trial)
