"""Find the installed plugins, and make their components from options."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

from ptykit import hookspecs
from ptykit.errors import InputError, first_line

REQUIRED = {
    "scheme": ("trigger", "embedder", "verifier"),
    "trigger": ("prepare",),
    "embedder": ("embed", "limits"),
    "verifier": ("decide", "stops_early"),
    "attack": ("profile", "run"),
    "endpoint": ("recognises", "open"),
}
"""The kinds of component, and what each must have besides a name."""


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    package: str
    component: type

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.component) or "").partition("\n")[0]


@dataclass
class Registry:
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that was left out was left out."""

    def add(self, plugin: object, package: str) -> None:
        """Register all of a plugin's components, or none of them."""
        _check_version(getattr(plugin, "PTYKIT_API", 1), package)
        manager = pluggy.PluginManager("ptykit")
        manager.add_hookspecs(hookspecs)
        manager.register(plugin)
        manager.check_pending()
        found: dict[tuple[str, str], Entry] = {}
        for kind in REQUIRED:
            for components in getattr(manager.hook, f"ptykit_{kind}s")():
                for component in components:
                    _check(kind, component)
                    if rival := (self.entries | found).get((kind, component.name)):
                        raise InputError(
                            f"the {kind} name {component.name!r} is taken by {rival.package}; "
                            f"rename it in {package}, or uninstall one of them"
                        )
                    found[kind, component.name] = Entry(kind, component.name, package, component)
        self.entries |= found

    def names(self, kind: str) -> list[str]:
        return [name for entry_kind, name in self.entries if entry_kind == kind]

    def faults_of(self, package: str) -> list[str]:
        return [why for plugin, why in self.broken.items() if plugin.endswith(f" ({package})")]

    def find(self, kind: str, name: str) -> Entry:
        if (kind, name) not in self.entries:
            hint = f"; these plugins are broken: {', '.join(self.broken)} (see ptykit plugins)" if self.broken else ""
            raise InputError(f"no {kind} is named {name!r}; installed: {', '.join(self.names(kind)) or 'none'}{hint}")
        return self.entries[kind, name]


@functools.cache
def installed() -> Registry:
    registry = Registry()
    # Ours come first, so that a newcomer cannot take a name that existing keys rely on.
    points = sorted(metadata.entry_points(group="ptykit"), key=lambda p: (_package(p) != "ptykit", _package(p), p.name))
    for point in points:
        try:
            registry.add(point.load(), _package(point))
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            registry.broken[f"{point.name} ({_package(point)})"] = kind + first_line(error)
    return registry


class Settings:
    """The user's `NAME.OPTION` values, handed to the components that they name."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})
        self._options: list[str] = []

    def make(self, kind: str, name: str) -> Any:
        component = installed().find(kind, name).component
        chosen = {}
        for option in dataclasses.fields(component):
            self._options.append(setting := f"{name}.{option.name}")
            if setting in self._values:
                chosen[option.name] = _convert(setting, self._values[setting], component, option.name)
        return component(**chosen)

    def check_all_used(self) -> None:
        for setting in self._values:
            if setting not in self._options:
                known = ", ".join(dict.fromkeys(self._options)) or "none"
                raise InputError(f"--set {setting} is not an option here; the options are: {known}")


def _convert(setting: str, value: Any, component: type, option: str) -> Any:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(typing.get_type_hints(component)[option]).validate_python(value)
    except ValidationError as error:
        raise InputError(f"--set {setting}={value}: {error.errors()[0]['msg']}") from error


def _check_version(declared: object, package: str) -> None:
    if type(declared) is not int:
        raise TypeError(f"PTYKIT_API must be a whole number, such as {hookspecs.API_VERSION}, not {declared!r}")
    if declared != hookspecs.API_VERSION:
        raise InputError(
            f"{package} was written for plugin API {declared}, and this ptykit has API {hookspecs.API_VERSION}; "
            f"upgrade {'ptykit' if declared > hookspecs.API_VERSION else package}"
        )


def _check(kind: str, component: Any) -> None:
    if not (isinstance(component, type) and dataclasses.is_dataclass(component)):
        raise TypeError(f"{component!r} is not a dataclass")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", str(getattr(component, "name", ""))):
        raise TypeError(f"{component.__name__} needs a name of lower-case letters, digits and hyphens")
    if missing := [member for member in REQUIRED[kind] if not hasattr(component, member)]:
        raise TypeError(f"{component.__name__} lacks {', '.join(missing)}")
    for option in dataclasses.fields(component):
        if option.default is dataclasses.MISSING:
            raise TypeError(f"{component.__name__}.{option.name} needs a default")


def _package(point: metadata.EntryPoint) -> str:
    return point.dist.name if point.dist else point.module
