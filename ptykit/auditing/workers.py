"""An audit's trials on an executor."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ptykit.attacking.arena import Arena
from ptykit.auditing.executors import Files, dask_executor, local_executor, pack, unpack
from ptykit.auditing.trials import Run, Trial, run_trial
from ptykit.files import staging

Submit = Callable[[Trial], Future[Run]]


@contextmanager
def local_workers(arena: Arena, count: int | None, scratch: Path) -> Iterator[Submit]:
    with local_executor(arena, count, scratch) as executor:
        yield functools.partial(executor.submit, run_trial)


@contextmanager
def dask_workers(arena: Arena, address: str) -> Iterator[Submit]:
    with dask_executor((arena, [pack(model) for model in (arena.model, *arena.accomplices)]), address) as executor:
        yield functools.partial(executor.submit, _run_parcel)


def _run_parcel(parcel: tuple[Arena, list[Files]], trial: Trial) -> Run:
    arena, folders = parcel
    with staging() as root:
        model, *accomplices = (unpack(files, root / str(index)) for index, files in enumerate(folders))
        return run_trial(replace(arena, model=model, accomplices=tuple(accomplices)), trial)
