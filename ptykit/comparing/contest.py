"""Hand out the wraps, checks and trials that are not on disk yet, and store each as it finishes."""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from tqdm import tqdm

from ptykit.attacking.arena import Docket
from ptykit.attacking.protocol import Attack
from ptykit.auditing.executors import Executor, Files, failure, pack
from ptykit.auditing.journal import Journal, _listing
from ptykit.auditing.trials import Run, Trial
from ptykit.comparing import tasks
from ptykit.comparing.ground import Ground, fingerprint
from ptykit.comparing.results import Appraisal, Entry, Finding, Wrap
from ptykit.errors import InputError
from ptykit.files import atomic_write, sha256_of
from ptykit.marking.recipes import Recipe
from ptykit.registry import installed
from ptykit.store.key import Key
from ptykit.tensors import Array

WRAP = TypeAdapter(tuple[Wrap, dict[str, str]])
"""With the SHA-256 of each of the model's files."""
APPRAISAL, FINDING = TypeAdapter(tuple[Appraisal, list[int]]), TypeAdapter(Finding)


@dataclass(frozen=True)
class _Task:
    call: Callable[[], tuple[Any, ...]]
    """Gives the function and its arguments. Models are read only then, so that few are in memory at once."""
    done: Callable[[Any], None]
    failed: Callable[[str], None]


class Contest:
    def __init__(self, ground: Ground, attacks: Sequence[Attack], budget: float, root: Path, on_cluster: bool) -> None:
        self._ground, self._attacks, self._budget, self._root = ground, attacks, budget, root
        self._on_cluster = on_cluster
        self._waiting: deque[_Task] = deque()
        owner, fed = ground.owner, (ground.interface, ground.device)
        self._owned = fingerprint(*ground.files.values(), owner.images, owner.labels, ground.class_names, budget, *fed)
        self._tested = fingerprint(ground.test.images)
        self._unmarked = [fingerprint(*files.values()) for _, files in ground.unmarked]
        self.answers: dict[str, Array] = {}
        """Each marked model's on the test images, by its entry's folder."""
        self.tasks = self.resumed = 0

    def enter(self, name: str, recipes: Sequence[Recipe], seed: int) -> Entry:
        """The entry fills up as the contest runs. A refusal is kept too: trying again would favour lucky keys."""
        entry = Entry(seed, f"marks/{name[:100]}-{seed}-{fingerprint(self._owned, *_identity(recipes))[:16]}")
        folder = self._root / entry.folder

        def store(result: tuple[Wrap, Files]) -> None:
            for file, content in result[1].items():
                _write(folder / file, content)
            digests = {file: sha256_of(folder / file) for file in result[1] if file != tasks.KEY}
            _write(folder / "wrap.json", WRAP.dump_json((result[0], digests)))
            self._wrapped(entry, result[0])

        known = _read(folder / "wrap.json", WRAP)
        if self._counts(known is not None and (known[0].refused or _is_intact(folder, known[1]))):
            self._wrapped(entry, known[0])
        else:
            call = tasks.mark_model, recipes, self._budget
            self._waiting.append(_Task(lambda: call, store, entry.failures.append))
        return entry

    def run(self, executor: Executor) -> None:
        running: dict[Future[Any], _Task] = {}
        with tqdm(desc="Comparing", delay=1, leave=False, disable=None) as bar:
            while self._waiting or running:
                while self._waiting and len(running) < 2 * executor.size:
                    task = self._waiting.popleft()
                    running[executor.submit(*task.call())] = task
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task = running.pop(future)
                    task.failed(failure(error)) if (error := future.exception()) else task.done(future.result())
                    bar.total = self.tasks - self.resumed
                    bar.update()

    def _wrapped(self, entry: Entry, wrap: Wrap) -> None:
        entry.wrap, folder = wrap, self._root / entry.folder
        if wrap.refused:
            return
        digest = _docket(folder).mark.digest

        def check(record: TypeAdapter[Any], name: str, call: Callable[[], Any], take: Callable[[Any], None]) -> None:
            path = folder / f"check-{fingerprint(digest, name)}.json"

            def store(result: Any) -> None:
                _write(path, record.dump_json(result))
                take(result)

            if self._counts(known := _read(path, record)):
                take(known)
            else:
                # Trials wait for these, and they are quick.
                self._waiting.appendleft(_Task(call, store, entry.failures.append))

        def unmarked_call(index: int) -> tuple[Any, ...]:
            return tasks.try_unmarked, index, _docket(folder)

        appraised = functools.partial(self._appraised, entry)
        check(APPRAISAL, self._tested, lambda: (tasks.appraise, pack(folder / tasks.MODEL), _docket(folder)), appraised)
        for index, name in enumerate(self._unmarked):
            take = functools.partial(entry.unmarked.__setitem__, index)
            check(FINDING, name, functools.partial(unmarked_call, index), take)

    def _appraised(self, entry: Entry, result: tuple[Appraisal, list[int]]) -> None:
        entry.appraisal, folder = result[0], self._root / entry.folder
        self.answers[entry.folder] = answers = np.array(result[1])
        arena = tasks.arena_of(self._ground, folder / tasks.MODEL, _docket(folder), answers, entry.seed)
        journal = Journal(folder, arena, self._on_cluster)

        def call(trial: Trial) -> tuple[Any, ...]:
            return tasks.attack_model, pack(folder / tasks.MODEL), _docket(folder), answers, trial

        def store(trial: Trial, run: Run) -> None:
            journal.record(trial, run)
            entry.runs[trial.attack.name] = run

        def fail(trial: Trial, why: str) -> None:
            store(trial, Run(trial.seed, failed=why))

        for trial in (Trial(attack, entry.seed, "main", "all") for attack in self._attacks):
            if self._counts(run := journal.recall(trial)) and run:
                entry.runs[trial.attack.name] = run
            else:
                task = _Task(functools.partial(call, trial), *(functools.partial(f, trial) for f in (store, fail)))
                self._waiting.append(task)

    def _counts(self, is_known: object) -> bool:
        self.tasks += 1
        self.resumed += bool(is_known)
        return bool(is_known)


def _identity(recipes: Sequence[Recipe]) -> list[object]:
    """The components with their options, the files that those name, and their packages' versions."""
    parts = [(kind, getattr(recipe, kind)) for recipe in recipes for kind in ("scheme", "trigger", "embedder")]
    packages = {"ptykit", *(installed().find(kind, part.name).package for kind, part in parts)}
    values = [getattr(part, option.name) for _, part in parts for option in fields(part)]
    versions = sorted(found.version for package in packages for found in metadata.distributions(name=package))
    paths = [Path(value).expanduser() for value in values if value and isinstance(value, str | Path)]
    return [parts, versions, *(_listing(path) for path in paths if os.path.lexists(path))]


def _docket(folder: Path) -> Docket:
    return tasks.docket_of(Key(folder / tasks.KEY).marks()[0])


def _is_intact(folder: Path, digests: dict[str, str]) -> bool:
    try:
        _docket(folder)
        return all(sha256_of(folder / file) == digest for file, digest in digests.items())
    except (OSError, InputError):
        return False


def _read(path: Path, record: TypeAdapter[Any]) -> Any:
    try:
        return record.validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path, private=path.name == tasks.KEY) as stream:
        stream.write(content)
