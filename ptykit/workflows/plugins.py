"""List what is installed."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ptykit.errors import InputError
from ptykit.registry import installed


@dataclass(frozen=True)
class OptionInfo:
    name: str
    default: Any
    help: str


@dataclass(frozen=True)
class ComponentInfo:
    kind: str
    name: str
    package: str
    summary: str
    options: tuple[OptionInfo, ...]


@dataclass(frozen=True)
class Plugins:
    components: tuple[ComponentInfo, ...]
    broken: dict[str, str]
    """Why each plugin that was left out was left out."""


def plugins(name: str | None = None) -> Plugins:
    """Every component, or those with one name or from one package. A scheme brings its trigger and embedder."""
    registry = installed()
    schemes = [entry.component for entry in registry.entries.values() if (entry.kind, entry.name) == ("scheme", name)]
    parts = {(kind, getattr(scheme, kind)) for scheme in schemes for kind in ("trigger", "embedder")}
    components = tuple(
        ComponentInfo(
            entry.kind,
            entry.name,
            entry.package,
            entry.summary,
            tuple(
                OptionInfo(o.name, o.default, o.metadata.get("help", "")) for o in dataclasses.fields(entry.component)
            ),
        )
        for entry in registry.entries.values()
        if name in (None, entry.name, entry.package) or (entry.kind, entry.name) in parts
    )
    broken = {
        plugin: why for plugin, why in registry.broken.items() if name in (None, *plugin.removesuffix(")").split(" ("))
    }
    if name and not components and not broken:
        raise InputError(f"nothing installed is named {name!r}; ptykit plugins lists the names")
    return Plugins(components, broken)
