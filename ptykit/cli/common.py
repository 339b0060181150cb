"""Options and output that several commands share."""

import dataclasses
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ptykit.errors import InputError

KeyFile = Annotated[Path | None, typer.Option("--key", help="A key file to use in place of the keyring.")]
MarkName = Annotated[
    str | None, typer.Option("--mark", help="Only this mark: the start of its id, or its model's name.")
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME.OPTION=VALUE", help="An option of a plugin. Repeatable.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Arch = Annotated[str | None, typer.Option(metavar="NAME|FILE.py:CALLABLE", help="The architecture of a weights file.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Load TorchScript, .pt2 and pickles, which can run code.")
]
ClassNames = Annotated[
    Path | None, typer.Option(help="A file with one class name a line, in the order of the outputs.")
]
TriggerName = Annotated[str | None, typer.Option("--trigger", help="Another trigger than the scheme's own.")]
Recipient = Annotated[list[str] | None, typer.Option(help="Write a traceable copy for this name. Repeatable.")]
Recipients = Annotated[Path | None, typer.Option(help="A file with one recipient a line.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def settings(assignments: list[str] | None) -> dict[str, str]:
    for assignment in assignments or ():
        if "=" not in assignment:
            raise InputError(f"--set takes NAME.OPTION=VALUE, not {assignment!r}")
    return dict(assignment.split("=", 1) for assignment in assignments or ())


def names_in(path: Path | None) -> list[str] | None:
    if path is None:
        return None
    from ptykit.data.tables import read_list

    return read_list(path)


def all_recipients(named: list[str] | None, listed: Path | None) -> list[str]:
    return [*(named or ()), *(names_in(listed) or ())]


def ask_passphrase(key: Path) -> str | None:
    return typer.prompt(f"Passphrase for {key}", hide_input=True, err=True) if sys.stdin.isatty() else None


def print_json(result: Any) -> None:
    print(json.dumps(dataclasses.asdict(result), default=str, indent=2))


def print_rows(rows: Iterable[tuple[str, str | None]]) -> None:
    """Labelled lines. A row with no text is left out."""
    for label, text in rows:
        if text:
            print(f"{label + ':' if label else '':<11}{printable(text)}")


def printable(text: str) -> str:
    """Names come from files and servers, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
