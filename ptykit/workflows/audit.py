"""Run a suite of attacks on a marked model, and report what the mark survives."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptykit.attacking.arena import Arena
from ptykit.attacking.chain import run_chain
from ptykit.attacking.measuring import measure
from ptykit.attacking.preparation import Sources, prepare
from ptykit.attacking.protocol import Attack
from ptykit.attacking.results import Outcome
from ptykit.auditing.executors import failure
from ptykit.auditing.findings import cheapest_first, rows_of
from ptykit.auditing.formal import assess
from ptykit.auditing.journal import Journal
from ptykit.auditing.report import Audit, write_report
from ptykit.auditing.trials import Run, Suite, Trial, plan_trials
from ptykit.auditing.workers import dask_workers, local_workers
from ptykit.errors import InputError
from ptykit.files import sha256_of, staging
from ptykit.progress import track
from ptykit.registry import Settings, installed
from ptykit.store.archive import Passphrase

if TYPE_CHECKING:
    from torch import nn


def audit(
    model: str | Path | nn.Module,
    *,
    data: str | Path,
    output: str | Path,
    suite: Suite = "default",
    attacks: Sequence[str] = (),
    seeds: int = 3,
    test_data: str | Path | None = None,
    accomplices: Sequence[str | Path] = (),
    key: str | Path | None = None,
    mark: str | None = None,
    passphrase: Passphrase = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    arch: str | None = None,
    trust_code: bool = False,
    device: str = "auto",
) -> Audit:
    """Write report.html and report.json into `output`, reusing the trials that an earlier audit left there.

    The keywords are the options of `ptykit audit`; `settings` holds those of `--set`, and `attacks` those of `--with`.
    """
    start, folder = time.perf_counter(), Path(output).expanduser()
    if suite not in ("default", "full"):
        raise InputError(f"--suite is default or full, not {suite!r}")
    if seeds < 1 or (workers is not None and workers < 1):
        raise InputError("--seeds and --workers must be 1 or more")
    if workers and scheduler:
        raise InputError("a Dask cluster has its own workers; drop --workers or --scheduler")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give -o a folder")
    chosen = _attacks([attacks] if isinstance(attacks, str) else attacks, suite, Settings(settings))

    sources = Sources(model, data, test_data, accomplices, key, mark, passphrase, arch, trust_code, device)
    with staging() as scratch:
        arena = prepare(sources, scratch, needs_mark=True)
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        baseline = measure(arena, run_chain(arena, [], 0, scratch), [])
        trials = plan_trials(chosen, suite, seeds, arena.image_seconds)
        journal = Journal(folder / "trials", arena, on_cluster=bool(scheduler))
        runs, resumed = _run_all(arena, trials, journal, workers, scheduler, scratch)
        sha256 = sha256_of(arena.model)

    assert arena.docket and baseline.evidence
    rows, challenge, registry = rows_of(zip(trials, runs, strict=True)), arena.docket.mark.challenge, installed()
    embedders = filter(None, (registry.entries.get(("embedder", layer.embedder)) for layer in challenge.layers))
    result = Audit(
        model=arena.name,
        model_sha256=sha256,
        mark=arena.docket.mark.id,
        schemes=tuple(layer.scheme for layer in challenge.layers),
        limits=tuple(entry.component.limits for entry in embedders),  # type: ignore[attr-defined]
        classes=challenge.classes,
        suite=suite,
        thief_images=len(arena.images),
        baseline=baseline,
        cheapest_win=next(iter(cheapest_first(rows, Outcome.REMOVED)), None),
        rows=tuple(rows),
        not_run=tuple(sorted(set(registry.names("attack")) - {attack.name for attack in chosen})),
        formal=assess(arena.docket, baseline.evidence, rows),
        trials=len(trials),
        resumed=resumed,
        seconds=time.perf_counter() - start,
    )
    write_report(result, folder)
    return result


def _attacks(names: Sequence[str], suite: Suite, settings: Settings) -> list[Attack]:
    registry = installed()
    profiles = {name: registry.find("attack", name).component.profile for name in registry.names("attack")}  # type: ignore[attr-defined]
    names = names or [name for name, profile in profiles.items() if profile.suite in ("default", suite)]
    attacks = [settings.make("attack", name) for name in dict.fromkeys(names)]
    settings.check_all_used()
    return attacks


def _run_all(
    arena: Arena, trials: list[Trial], journal: Journal, workers: int | None, scheduler: str | None, scratch: Path
) -> tuple[list[Run], int]:
    """A run for each trial, and how many of them the journal already had."""
    runs = {index: run for index, trial in enumerate(trials) if (run := journal.recall(trial))}
    resumed = len(runs)
    with dask_workers(arena, scheduler) if scheduler else local_workers(arena, workers, scratch) as submit:
        futures = {submit(trial): index for index, trial in enumerate(trials) if index not in runs}
        for future in track(as_completed(futures), "Attacking", len(futures)):
            index = futures[future]
            try:
                runs[index] = future.result()
            except Exception as error:  # Its worker was lost, or lacks its plugin.
                runs[index] = Run(trials[index].seed, failed=failure(error))
            journal.record(trials[index], runs[index])
    return [runs[index] for index in range(len(trials))], resumed
