"""ptykit attack"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ptykit.cli import common
from ptykit.wording import probability

if TYPE_CHECKING:
    from ptykit.workflows.attack import Attacked

Model = Annotated[str, typer.Argument(help="The marked model: an ONNX or torch file.")]
DATA_HELP = "Images of the task. Some are held out to measure accuracy, and the thief gets the others."
TestData = Annotated[
    Path | None, typer.Option(help="Images to measure accuracy on, so that the thief gets all --data.")
]
Accomplices = Annotated[
    list[Path] | None, typer.Option("--accomplice", help="Another recipient's copy, for collusion. Repeatable.")
]


def attack(
    model: Model,
    attacks: Annotated[
        list[str], typer.Option("--with", metavar="NAME", help="An attack. Repeat it to chain several, in order.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where a resulting model goes.")] = None,
    data: Annotated[Path | None, typer.Option(help=DATA_HELP)] = None,
    test_data: TestData = None,
    accomplices: Accomplices = None,
    key: common.KeyFile = None,
    mark: common.MarkName = None,
    assignments: common.Set = None,
    seed: Annotated[int, typer.Option(help="For the thief's random choices.")] = 0,
    arch: common.Arch = None,
    trust_code: common.TrustCode = False,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Do to your marked model what a thief would, and see what is left of the mark."""
    from ptykit.workflows.attack import attack

    result = attack(
        model,
        attacks,
        output=output,
        data=data,
        test_data=test_data,
        accomplices=accomplices or (),
        key=key,
        mark=mark,
        passphrase=common.ask_passphrase,
        settings=common.settings(assignments),
        seed=seed,
        arch=arch,
        trust_code=trust_code,
        device=device,
    )
    common.print_json(result) if as_json else _print(result)


def _print(result: "Attacked") -> None:
    from ptykit.attacking.results import MEANINGS

    found = result.measurement
    if result.file:
        rows = [("Wrote", str(result.file))]
    elif found.is_model:
        rows = [("No file", "Give -o to keep the attacked model.")]
    else:
        product = "a service in front of the model" if found.k is None else "a forged trigger set"
        rows = [("No file", f"The result is {product}, not a model, so nothing was written.")]
    rows.append(("Outcome", f"{found.outcome.replace('-', ' ').upper()}. {MEANINGS[found.outcome]}"))
    if cost := found.cost:
        change = f"{cost.before:.1%} to {cost.after:.1%} on {cost.images:,} held-out images"
        lost = f"{cost.points:.1f} points lost, give or take {cost.margin:.1f}"
        rows.append(("Accuracy" if cost.labelled else "Agreement", f"{change}: {lost}"))
    if evidence := found.evidence:
        answered = f"{evidence.trigger_hits} of {evidence.trigger_queries} answered"
        rows.append(
            ("Triggers", answered + ("" if evidence.log10_p is None else f", p = {probability(evidence.log10_p)}"))
        )
        rows.append(("Verdict", f"{evidence.verdict.replace('-', ' ').upper()}. {evidence.reason}"))
        rows.append(("Leaked by", ", ".join(evidence.recipients)))
    if found.k is not None:
        rows.append(("Forged", f"k = {found.k:.2f} of the forged triggers get their claimed labels"))
    common.print_rows([*rows, ("Time", f"{found.seconds:.1f} s"), *(("Note", note) for note in found.notes)])
