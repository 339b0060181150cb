"""Sum runs up by attack and setting."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ptykit.attacking.protocol import Family
from ptykit.attacking.results import Measurement, Outcome
from ptykit.auditing.trials import Run, Trial
from ptykit.registry import installed

IMPRINT = "imprint"
NO_FILE = "serve the model from an API and ship no file"
STUDENTS = "into students whose queries include blended images, and far less into those taught on plain images"


@dataclass(frozen=True)
class Row:
    """One attack at one setting."""

    attack: str
    family: Family
    summary: str
    options: dict[str, Any]
    role: str
    """main, or a variant or a point of the curve."""
    strength: str | None
    """The option that the curve varies."""
    approximation: str | None
    caveat: str | None
    singles_out_gate: bool
    remedy: str | None
    runs: tuple[Run, ...]
    worst: Measurement | None
    """The seed's that went best for the thief. None if every run was skipped or failed."""

    @property
    def measurements(self) -> list[Measurement]:
        return [run.measurement for run in self.runs if run.measurement]


def rows_of(runs: Iterable[tuple[Trial, Run]]) -> list[Row]:
    groups: dict[str, list[tuple[Trial, Run]]] = {}
    for trial, run in runs:
        groups.setdefault(repr((trial.attack.name, trial.options)), []).append((trial, run))
    rows = [_row(group[0][0], tuple(run for _, run in group)) for group in groups.values()]
    return sorted(rows, key=lambda row: (list(Family).index(row.family), row.attack))


def advised(row: Row, schemes: Sequence[str]) -> Row:
    """The row with advice for a mark of these schemes. It never suggests a layer that the mark has."""
    if row.remedy and not row.singles_out_gate:
        return row
    kinds = {_trains(scheme) for scheme in schemes}
    has_weights, has_branch = True in kinds, False in kinds
    if row.family is Family.EXTRACTION:
        start = "The imprint layer passes" if IMPRINT in schemes else "Mark with --imprint, which passes"
        remedy = f"A student learns only what its queries show. {start} {STUDENTS}. Limit each user's queries."
    elif row.singles_out_gate and has_weights:
        remedy = f"This is aimed at side branches, yet the mark in the weights did not hold. To be safe, {NO_FILE}."
    elif row.singles_out_gate:
        remedy = (
            f"Whoever holds the file can find its side branch. Add --imprint, which marks the weights, or {NO_FILE}."
        )
    elif row.family is Family.FORGERY:
        return row
    else:
        remedy = _another_layer(has_weights, has_branch)
        if row.family is Family.MODEL:
            remedy += f" Or {NO_FILE}."
    return replace(row, remedy=remedy)


def cheapest_first(rows: Sequence[Row], *outcomes: Outcome) -> list[Row]:
    """The rows with these outcomes, by accuracy lost and then by time."""
    found = [(row.worst, row) for row in rows if row.worst and row.worst.outcome in outcomes]
    return [row for _, row in sorted(found, key=lambda pair: _price(pair[0]))]


def doubtful(rows: Sequence[Row]) -> list[Row]:
    """The rows that beat the mark at a cost that may really be small: it is within its margin, or overstated."""
    costly = cheapest_first(rows, Outcome.TOO_COSTLY, Outcome.INCOMPLETE)
    return [row for row in costly if row.worst and (cost := row.worst.cost) and (cost.is_close or not cost.labelled)]


def caveats(rows: Sequence[Row]) -> list[str]:
    """The caveats of the attacks that the mark survived, each said once."""
    attacks: dict[str, set[str]] = {}
    for row in cheapest_first(rows, Outcome.SURVIVED):
        if row.caveat:
            attacks.setdefault(row.caveat, set()).add(row.attack)
    return [f"The mark survived {' and '.join(sorted(names))}. {caveat}" for caveat, names in attacks.items()]


def skipped(rows: Sequence[Row]) -> dict[str, str]:
    """Why, for each attack that was skipped at every setting."""
    tried = {row.attack for row in rows for run in row.runs if not run.skipped}
    return {row.attack: run.skipped for row in rows for run in row.runs if run.skipped and row.attack not in tried}


def tests_the_mark(rows: Sequence[Row]) -> bool:
    """Whether any attack ended in a verdict."""
    return any(row.worst and row.worst.evidence for row in rows)


def _trains(scheme: str) -> bool | None:
    """None if the scheme is no longer installed."""
    entries = installed().entries
    found = entries.get(("scheme", scheme))
    embedder = found and entries.get(("embedder", found.component.embedder))  # type: ignore[attr-defined]
    return getattr(embedder.component, "trains", False) if embedder else None


def _another_layer(has_weights: bool, has_branch: bool) -> str:
    if not has_weights:
        return "Add --imprint, which marks the weights with other triggers, and audit again."
    if not has_branch:
        return "Add a side branch with --ptynet, which has other triggers and works in another way, and audit again."
    return "Neither layer withstands this. ptykit compare shows whether another scheme does."


def _row(trial: Trial, runs: tuple[Run, ...]) -> Row:
    profile = trial.attack.profile
    return Row(
        attack=trial.attack.name,
        family=profile.family,
        summary=(inspect.getdoc(trial.attack) or "").partition("\n")[0],
        options=trial.options,
        role=trial.role,
        strength=profile.strength,
        approximation=profile.approximation,
        caveat=profile.caveat,
        singles_out_gate=profile.singles_out_gate,
        remedy=profile.remedy,
        runs=runs,
        worst=min((run.measurement for run in runs if run.measurement), key=_gravity, default=None),
    )


def _price(found: Measurement) -> tuple[float, float]:
    return max(0, found.cost.points) if found.cost else 100, found.seconds


def _gravity(found: Measurement) -> tuple[float, ...]:
    rank = list(Outcome).index(found.outcome)
    if found.outcome is Outcome.SURVIVED and found.evidence:
        return rank, found.evidence.trigger_hits
    return rank, -(found.k or 0), *_price(found)
