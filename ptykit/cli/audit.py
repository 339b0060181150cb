"""ptykit audit"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ptykit.cli import common
from ptykit.cli.attack import DATA_HELP, Accomplices, Model, TestData

if TYPE_CHECKING:
    from ptykit.auditing.report import Audit


def audit(
    model: Model,
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for report.html and report.json.")],
    suite: Annotated[
        Literal["default", "full"], typer.Option(help="full adds extraction and other long attacks.")
    ] = "default",
    attacks: Annotated[
        list[str] | None, typer.Option("--with", metavar="NAME", help="Run only this attack. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="How often to repeat attacks that make random choices.")] = 3,
    test_data: TestData = None,
    accomplices: Accomplices = None,
    key: common.KeyFile = None,
    mark: common.MarkName = None,
    assignments: common.Set = None,
    workers: Annotated[
        int | None, typer.Option(help="One-core processes.", show_default="one for each core, up to 8")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    arch: common.Arch = None,
    trust_code: common.TrustCode = False,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Run a suite of attacks on your marked model, and report what the mark survives.

    Run it again with the same -o to resume.
    """
    from ptykit.workflows.audit import audit

    result = audit(
        model,
        data=data,
        output=output,
        suite=suite,
        attacks=attacks or (),
        seeds=seeds,
        test_data=test_data,
        accomplices=accomplices or (),
        key=key,
        mark=mark,
        passphrase=common.ask_passphrase,
        settings=common.settings(assignments),
        workers=workers,
        scheduler=scheduler,
        arch=arch,
        trust_code=trust_code,
        device=device,
    )
    common.print_json(result) if as_json else _print(result, output)


def _print(result: "Audit", folder: Path) -> None:
    from ptykit.auditing.findings import caveats, doubtful, skipped, tests_the_mark

    def names(outcome: str) -> str:
        return ", ".join(dict.fromkeys(r.attack for r in result.rows if r.worst and r.worst.outcome == outcome))

    doubts = ", ".join(dict.fromkeys(row.attack for row in doubtful(result.rows)))
    rows = [("Cheapest", f"No attack that was run removed the mark at a {'clearly ' if doubts else ''}small cost.")]
    if not tests_the_mark(result.rows):
        rows = [("Result", "Nothing was measured: no attack put the mark to the test.")]
    if (win := result.cheapest_win) and win.worst and win.worst.cost:
        price = f"{max(0, win.worst.cost.points):.1f} points and {win.worst.seconds:.1f} s"
        rows = [("Cheapest", f"{win.attack} removes the mark for {price}."), ("Advice", win.remedy or "")]
    outcomes = Counter(row.worst.outcome for row in result.rows if row.worst and row.role == "main")
    failures = {row.attack: run.failed for row in result.rows for run in row.runs if run.failed}
    common.print_rows(
        [
            *rows,
            ("Removals", names("removed")),
            ("Escapes", names("inconclusive") and f"{names('inconclusive')} (inconclusive)"),
            ("Uncertain", doubts and f"{doubts} beat the mark, at a cost that may be small"),
            *(("Caveat", caveat) for caveat in caveats(result.rows)),
            ("Outcomes", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())),
            *(("Failed", f"{attack}: {why}") for attack, why in failures.items()),
            *(("Skipped", why) for why in skipped(result.rows).values()),
            ("Not run", ", ".join(result.not_run)),
            ("Trials", f"{result.trials}, of which {result.resumed} resumed, in {result.seconds:.0f} s"),
            ("Wrote", f"{folder / 'report.html'} and report.json"),
        ]
    )
