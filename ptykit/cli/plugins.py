"""ptykit plugins"""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ptykit.cli import common
from ptykit.errors import InputError


def plugins(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME | new NAME]",
            help="NAME shows the options of a component, or of a package's. new NAME writes a plugin to start from.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The folder for a new plugin, in place of ptykit-NAME.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """List the installed schemes and components, or start a plugin of your own."""
    match words or []:
        case ["new", name]:
            _new(name, output, as_json)
        case ["new"]:
            raise InputError("give the new plugin a name, as in: ptykit plugins new my-scheme")
        case [] | [_] if output is None:
            _list(words[0] if words else None, as_json)
        case _:
            raise InputError("the forms are: ptykit plugins [NAME], and ptykit plugins new NAME [-o FOLDER]")


def _new(name: str, output: Path | None, as_json: bool) -> None:
    from ptykit.workflows.new_plugin import new_plugin

    folder = new_plugin(name, output)
    if as_json:
        print(json.dumps({"folder": str(folder)}, indent=2))
        return
    common.print_rows(
        [
            ("Wrote", f"{folder}, with the scheme {name}, the attack {name}-dim and their tests"),
            ("Next", f"cd {shlex.quote(str(folder))} && pip install -e . pytest && pytest"),
        ]
    )


def _list(name: str | None, as_json: bool) -> None:
    from ptykit.registry import REQUIRED
    from ptykit.workflows.plugins import plugins

    result = plugins(name)
    if as_json:
        common.print_json(result)
        return
    width = max((len(component.name) for component in result.components), default=0) + 2
    for component in sorted(result.components, key=lambda component: list(REQUIRED).index(component.kind)):
        origin = "" if component.package == "ptykit" else f" [{component.package}]"
        print(f"{component.kind:<10}{component.name:<{width}}{component.summary}{origin}")
        for option in component.options if name else ():
            print(f"{'':<10}--set {component.name}.{option.name}={'' if option.default is None else option.default}")
            print(f"{'':<14}{option.help}")
    for plugin, why in result.broken.items():
        print(common.printable(f"{'broken':<10}{plugin}: {why}"))
