"""`ptykit plan`."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ptykit.calculus.properties import Property
    from ptykit.workflows.plan import Assessment, Plan

NO_SOLUTION = 3
THIEF = "The thief (name one)"
ASSESS = "Assess other thresholds"


def plan(
    test_accuracy: Annotated[float, typer.Option(metavar="A", help="The marked model's accuracy on test inputs.")],
    trigger_accuracy: Annotated[float, typer.Option(metavar="B", help="Its accuracy on triggers.")],
    test_size: Annotated[int, typer.Option(metavar="n", help="Test inputs in the challenge; 0 for none.")],
    trigger_size: Annotated[int, typer.Option(metavar="m", help="Independent triggers: symbols, for ptykit's marks.")],
    classes: Annotated[int, typer.Option(metavar="C", help="The number of classes.")],
    forgery: Annotated[float, typer.Option(metavar="K", help="The model's accuracy on the best forged triggers.")],
    epsilon: Annotated[float, typer.Option(metavar="E", help="The chance of failure allowed to each property.")] = 0.05,
    suppression: Annotated[
        float | None,
        typer.Option(metavar="Q", help="Spots triggers with chance Q and answers at random.", rich_help_panel=THIEF),
    ] = None,
    extraction: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="Q1 Q2", help="Keeps Q1 of test answers, Q2 of trigger answers.", rich_help_panel=THIEF),
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="Answers every query at random.", rich_help_panel=THIEF)
    ] = False,
    general: Annotated[
        tuple[float, float, float, float, float] | None,
        typer.Option(metavar="Q Q11 Q12 Q21 Q22", help="The attacker of Theorem 3.", rich_help_panel=THIEF),
    ] = None,
    test_threshold: Annotated[
        int | None, typer.Option(metavar="N", help="Test hits to exceed; -1 ignores them.", rich_help_panel=ASSESS)
    ] = None,
    trigger_threshold: Annotated[
        int | None, typer.Option(metavar="N'", help="Trigger hits to exceed.", rich_help_panel=ASSESS)
    ] = None,
    unmarked_accuracy: Annotated[
        list[float] | None,
        typer.Option(
            metavar="U",
            help="An unmarked model's trigger accuracy, for the t-tests. Repeatable.",
            rich_help_panel=ASSESS,
        ),
    ] = None,
    normal: Annotated[bool, typer.Option("--normal", help="Use the paper's normal approximation.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the regions: PNG, SVG or PDF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Choose verification thresholds that withstand a thief and a forger. Exits 3 if there are none."""
    from ptykit.workflows.plan import plan as make_plan

    result = make_plan(
        test_accuracy=test_accuracy,
        trigger_accuracy=trigger_accuracy,
        test_size=test_size,
        trigger_size=trigger_size,
        classes=classes,
        forgery=forgery,
        epsilon=epsilon,
        suppression=suppression,
        extraction=extraction,
        random=random,
        general=general,
        test_threshold=test_threshold,
        trigger_threshold=trigger_threshold,
        unmarked_accuracy=unmarked_accuracy or (),
        normal=normal,
        plot=plot,
    )
    typer.echo(
        json.dumps(result.as_json(), indent=2) if as_json else "\n".join([*_summary(result), "", *_table(result)])
    )
    if not result.feasible:
        raise typer.Exit(NO_SOLUTION)


def _summary(result: "Plan") -> Iterator[str]:
    level = f"at epsilon {result.epsilon:g}"
    challenge = result.scenario.challenge
    if result.given:
        verdict = f"break {_listed(result.given.broken)}" if result.given.broken else "give all three properties"
        yield f"The given thresholds {verdict} {level}."
    if result.solution:
        test, trigger = result.solution.thresholds
        yield f"N = {test} and N' = {trigger} give all three properties {level}."
        tests = f" and more than {test} of {challenge.test_size} test inputs" if test >= 0 else ""
        yield f"A claim then needs hits on more than {trigger} of {challenge.trigger_size} triggers{tests}."
    else:
        yield f"No thresholds give all three properties {level}."
        yield from _obstacles(result)
    if result.exact and result.exact.broken and result.feasible:
        yield (
            f"Warning: by exact binomials these thresholds break {_listed(result.exact.broken)}. "
            "Drop --normal for thresholds that hold."
        )


def _obstacles(result: "Plan") -> Iterator[str]:
    from ptykit.calculus.limits import MAX_SIZE

    for colliding in result.collisions:
        problem = "collide" if len(colliding) > 1 else "fails by itself: the model too often misses every trigger"
        yield f"{_listed(colliding).capitalize()} {problem}."
    if larger := result.smallest_challenge:
        sizes = f"--test-size {larger.test_size} --trigger-size {larger.trigger_size}"
        yield f"The smallest challenge that would work: {sizes}"
    else:
        yield (
            f"Growing the challenge to {MAX_SIZE:,} of each does not help. The model must beat the forger on "
            "triggers, and the thief must either lose test accuracy or beat the forger too."
        )


def _table(result: "Plan") -> Iterator[str]:
    from ptykit.calculus.properties import Property

    own = {"given": result.given, "solver": result.solution, "by exact binomials": result.exact}
    if result.given:
        own = {"given": result.given, "given, by exact binomials": result.exact, "solver": result.solution}
    rows = [["Epsilons (! is too high)", "N", "N'", *(f"{each.label}  " for each in Property)]]
    rows += [[name, *_cells(assessment)] for name, assessment in (own | result.rules).items() if assessment]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _cells(assessment: "Assessment") -> Iterator[str]:
    yield from map(str, assessment.thresholds)
    for each, exponent in assessment.log10_epsilons.items():
        underflows = -math.inf < exponent < -300
        probability = f"<1e{math.ceil(exponent)}" if underflows else f"{10**exponent:.3g}"
        yield probability + (" !" if each in assessment.broken else "  ")


def _listed(properties: Iterable["Property"]) -> str:
    *others, last = (each.label for each in properties)
    return f"{', '.join(others)} and {last}" if others else last
