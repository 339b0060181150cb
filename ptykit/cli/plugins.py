"""ptykit plugins"""

from typing import Annotated

import typer

from ptykit.cli import common


def plugins(
    name: Annotated[str | None, typer.Argument(help="Show the options of the components with this name.")] = None,
    as_json: common.Json = False,
) -> None:
    """List the installed schemes and components."""
    from ptykit.registry import REQUIRED
    from ptykit.workflows.plugins import plugins

    result = plugins(name)
    if as_json:
        common.print_json(result)
        return
    for component in sorted(result.components, key=lambda component: list(REQUIRED).index(component.kind)):
        origin = "" if component.package == "ptykit" else f" [{component.package}]"
        print(f"{component.kind:<10}{component.name:<16}{component.summary}{origin}")
        for option in component.options if name else ():
            print(f"{'':<10}--set {component.name}.{option.name}={'' if option.default is None else option.default}")
            print(f"{'':<14}{option.help}")
    for plugin, why in result.broken.items():
        print(common.printable(f"{'broken':<10}{plugin}: {why}"))
