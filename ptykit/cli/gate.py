"""ptykit gate"""

from pathlib import Path
from typing import Annotated

import typer

from ptykit.cli import common
from ptykit.cli.wrap import print_summary


def gate(
    output: Annotated[Path, typer.Option("-o", "--output", help="An .onnx file, or a folder.")],
    classes: Annotated[int | None, typer.Option(help="The number of the model's classes.")] = None,
    class_names: common.ClassNames = None,
    trigger: common.TriggerName = None,
    recipient: common.Recipient = None,
    recipients: common.Recipients = None,
    key: common.KeyFile = None,
    assignments: common.Set = None,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Export the gate alone, for a model whose weights you cannot touch.

    In Python, ptykit.Guard puts it in front of any function.
    """
    from ptykit.workflows.gate import gate

    result = gate(
        output,
        classes=classes,
        class_names=common.names_in(class_names),
        trigger=trigger,
        recipients=common.all_recipients(recipient, recipients),
        key=key,
        passphrase=common.ask_passphrase,
        settings=common.settings(assignments),
        device=device,
    )
    common.print_json(result) if as_json else print_summary(result, is_gate=True)
