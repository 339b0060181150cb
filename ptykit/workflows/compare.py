"""Run schemes against attacks, on one model and one data set."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptykit.attacking.protocol import Attack
from ptykit.auditing.executors import dask_executor, local_executor
from ptykit.auditing.trials import Trial
from ptykit.comparing.contest import Contest
from ptykit.comparing.ground import Sources, prepare
from ptykit.comparing.report import write_report
from ptykit.comparing.results import Comparison
from ptykit.comparing.standings import standing_of
from ptykit.errors import InputError
from ptykit.files import optional_path, staging
from ptykit.marking.cost import DEFAULT_BUDGET
from ptykit.marking.recipes import Recipe, recipes_for
from ptykit.registry import Settings, installed
from ptykit.runtime import gpu_index

if TYPE_CHECKING:
    from torch import nn

USUAL_ATTACKS = "ftal", "prune", "int8", "jpeg", "blur", "rotation"
MOST_SEEDS = 1000


def compare(
    model: str | Path | nn.Module,
    *,
    data: str | Path,
    output: str | Path,
    schemes: Sequence[str] = (),
    attacks: Sequence[str] = (),
    seeds: int = 3,
    thief_data: str | Path | None = None,
    test_data: str | Path | None = None,
    unmarked: Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    accuracy_budget: float = DEFAULT_BUDGET,
    workers: int | None = None,
    scheduler: str | None = None,
    arch: str | None = None,
    trust_code: bool = False,
    device: str = "auto",
) -> Comparison:
    """Write compare.html, compare.json and compare.png into `output`, reusing the work that an earlier run left there.

    The keywords are the options of `ptykit compare`; `settings` holds those of `--set`, `attacks` those of `--with`.
    """
    start, folder = time.perf_counter(), Path(output).expanduser()
    gpu_index(device)
    if not 1 <= seeds <= MOST_SEEDS or (workers is not None and workers < 1):
        raise InputError(f"--seeds must be from 1 to {MOST_SEEDS}, and --workers 1 or more")
    if workers and scheduler:
        raise InputError("a Dask cluster has its own workers; drop --workers or --scheduler")
    if not 0 <= accuracy_budget <= 100:
        raise InputError(f"--accuracy-budget is in points of accuracy, from 0 to 100, not {accuracy_budget}")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give -o a folder")
    recipes, chosen = _line_up(_listed(schemes), _listed(attacks), settings)

    paths = Path(data).expanduser(), optional_path(thief_data), optional_path(test_data)
    with staging() as scratch:
        ground = prepare(Sources(model, *paths, _listed(unmarked), arch, trust_code, device), scratch)
        (folder / "marks").mkdir(parents=True, exist_ok=True)
        contest = Contest(ground, list(chosen.values()), float(accuracy_budget), folder, on_cluster=bool(scheduler))
        entries = [{name: contest.enter(name, recipes[name], seed) for name in recipes} for seed in range(seeds)]
        with dask_executor(ground, scheduler) if scheduler else local_executor(ground, workers, scratch) as executor:
            contest.run(executor)

    result = Comparison(
        model=ground.host.name,
        model_sha256=ground.host.sha256,
        accuracy=None if ground.test.labels is None else float((ground.answers == ground.test.labels).mean()),
        owner_images=len(ground.owner.images),
        thief_images=len(ground.thief.images),
        test_images=len(ground.test.images),
        repeated_images=ground.repeats,
        seeds=seeds,
        attacks={name: Trial(attack, 0, "main", "all").options for name, attack in chosen.items()},
        unmarked=tuple(name for name, _ in ground.unmarked),
        schemes=tuple(
            standing_of(name, recipes[name], [each[name] for each in entries], list(chosen), ground, contest.answers)
            for name in recipes
        ),
        tasks=contest.tasks,
        resumed=contest.resumed,
        seconds=time.perf_counter() - start,
    )
    write_report(result, folder)
    return result


class _SharedSettings(Settings):
    """An option that one scheme does not use may be another's, or an attack's."""

    def check_all_used(self) -> None:
        pass


def _line_up(
    schemes: Sequence[str], attacks: Sequence[str], values: Mapping[str, Any] | None
) -> tuple[dict[str, list[Recipe]], dict[str, Attack]]:
    settings = _SharedSettings(values)
    layers = [[part.strip() for part in name.split("+")] for name in schemes or sorted(installed().names("scheme"))]
    recipes = {"+".join(dict.fromkeys(names)): recipes_for(names, None, False, settings) for names in layers}
    chosen = {name: settings.make("attack", name) for name in attacks or USUAL_ATTACKS}
    Settings.check_all_used(settings)
    return recipes, chosen


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Path) else list(dict.fromkeys(values))
