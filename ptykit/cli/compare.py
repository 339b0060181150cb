"""ptykit compare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ptykit.cli import common

if TYPE_CHECKING:
    from ptykit.comparing.results import Comparison, Summary, Survival


def compare(
    model: Annotated[str, typer.Argument(help="The unmarked model: an ONNX or torch file.")],
    data: Annotated[Path, typer.Option(help="The owner's images. The thief's and the test images are set aside.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the table, the plot and the marks.")],
    schemes: Annotated[
        list[str] | None,
        typer.Option("--scheme", metavar="NAME", help="A scheme, or A+B to layer two. Repeatable.", show_default="all"),
    ] = None,
    attacks: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="NAME",
            help="An attack. Repeatable.",
            show_default="ftal, prune, int8, jpeg, blur, rotation",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(help="How many throwaway keys each scheme gets.")] = 3,
    thief_data: Annotated[Path | None, typer.Option(help="The thief's images, in place of a part of --data.")] = None,
    test_data: Annotated[Path | None, typer.Option(help="The test images, in place of a part of --data.")] = None,
    unmarked: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="An independent model to try every mark on. Repeatable.")
    ] = None,
    assignments: common.Set = None,
    accuracy_budget: Annotated[float, typer.Option(help="Refuse a wrap that costs more points than this.")] = 2.0,
    workers: Annotated[
        int | None, typer.Option(help="One-core processes.", show_default="one for each core, up to 8")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    arch: common.Arch = None,
    trust_code: common.TrustCode = False,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Mark one model with several schemes, attack each mark, and tabulate what is left.

    Run it again with the same -o to resume, or to add schemes, attacks or seeds.
    """
    from ptykit.workflows.compare import compare

    result = compare(
        model,
        data=data,
        output=output,
        schemes=schemes or (),
        attacks=attacks or (),
        seeds=seeds,
        thief_data=thief_data,
        test_data=test_data,
        unmarked=unmarked or (),
        settings=common.settings(assignments),
        accuracy_budget=accuracy_budget,
        workers=workers,
        scheduler=scheduler,
        arch=arch,
        trust_code=trust_code,
        device=device,
    )
    common.print_json(result) if as_json else _print(result, output)


def _print(result: "Comparison", folder: Path) -> None:
    width = max(len(standing.scheme) for standing in result.schemes) + 2
    for standing in result.schemes:
        lines = [*(_lines(standing.summary) if standing.summary else ()), *standing.problems]
        for index, line in enumerate(lines):
            print(f"{'' if index else standing.scheme:<{width}}{common.printable(line)}")
    common.print_rows(
        [
            ("Tasks", f"{result.tasks}, of which {result.resumed} resumed, in {result.seconds:.0f} s"),
            ("Wrote", f"{folder / 'compare.html'}, compare.json and compare.png"),
        ]
    )


def _outcome(survival: "Survival") -> str:
    if survival.wins:
        return " (the thief wins)"
    return "" if survival.is_always_verified else " (not always verified)"


def _lines(summary: "Summary") -> list[str]:
    lines = [
        f"{summary.loss.points:.2f} points lost, give or take {summary.loss.margin:.2f}; {summary.seconds:.0f} s; "
        f"{summary.share.mean:.0%} of the triggers; {summary.queries.mean:.0f} queries; "
        + ("exact p" if summary.is_exact else "no exact p")
    ]
    left = [f"{name} {each.share.mean:.0%}" + _outcome(each) for name, each in summary.attacks.items() if each.share]
    if left:
        lines.append(f"Triggers left: {', '.join(left)}")
    if summary.unmarked_checks:
        accused = f"{summary.accusations} accused in {summary.unmarked_checks} checks"
        lines.append(f"Unmarked models: at most {summary.unmarked_share:.0%} of the triggers; {accused}")
    return lines + [f"{name}: {why}" for name, each in summary.attacks.items() for why in each.problems]
