"""An audit's result, and its two files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ptykit.attacking.protocol import Family
from ptykit.attacking.results import CHEAP, MEANINGS, Measurement, Outcome
from ptykit.auditing.findings import Row, advised, caveats, cheapest_first, doubtful, skipped, tests_the_mark
from ptykit.auditing.formal import Formal
from ptykit.files import atomic_write
from ptykit.pages import render

CHOSEN_FORGERY = (
    "A false claim with chosen labels. This mark's labels are chosen too, so a judge cannot tell them apart."
)


@dataclass(frozen=True)
class Audit:
    model: str
    model_sha256: str
    mark: str
    schemes: tuple[str, ...]
    limits: tuple[str, ...]
    """What the schemes themselves say that they do not survive."""
    classes: int
    suite: str
    thief_images: int
    baseline: Measurement
    cheapest_win: Row | None
    """The removal that cost the thief least."""
    rows: tuple[Row, ...]
    not_run: tuple[str, ...]
    """Installed attacks that were left out."""
    formal: Formal
    trials: int
    resumed: int
    """How many of the trials an earlier audit had finished."""
    seconds: float

    def __post_init__(self) -> None:
        """Advice depends on the layers that the mark has, of which a row knows nothing."""
        object.__setattr__(self, "rows", tuple(advised(row, self.schemes) for row in self.rows))
        object.__setattr__(self, "cheapest_win", self.cheapest_win and advised(self.cheapest_win, self.schemes))


def write_report(audit: Audit, folder: Path) -> None:
    page = render(
        "audit.html",
        {},
        a=audit,
        wins=_once_each(cheapest_first(audit.rows, Outcome.REMOVED)),
        escapes=_once_each(cheapest_first(audit.rows, Outcome.INCONCLUSIVE)),
        doubts=_once_each(doubtful(audit.rows)),
        caveats=caveats(audit.rows),
        skipped=skipped(audit.rows),
        is_tested=tests_the_mark(audit.rows),
        curves=_curves(audit.rows),
        families=list(Family),
        meanings=MEANINGS if audit.formal.forgery_rate is None else MEANINGS | {Outcome.FORGERY: CHOSEN_FORGERY},
        cheap=CHEAP,
    )
    for name, text in ("report.json", json.dumps(asdict(audit), default=str, indent=2)), ("report.html", page):
        with atomic_write(folder / name) as stream:
            stream.write(text.encode())


def _once_each(rows: list[Row]) -> list[Row]:
    first: dict[str, Row] = {}
    for row in rows:
        first.setdefault(row.attack, row)
    return list(first.values())


def _curves(rows: tuple[Row, ...]) -> list[list[Row]]:
    """Each attack's measured points, by strength."""

    def strength(row: Row) -> Any:
        return row.options[row.strength or ""]

    measured = [row for row in rows if row.role != "variant" and row.worst and row.worst.evidence]
    names = dict.fromkeys(row.attack for row in measured if row.role == "curve")
    return [sorted((row for row in measured if row.attack == name), key=strength) for name in names]
