"""Declare and check a component's options."""

from dataclasses import field
from typing import Any

from ptykit.errors import InputError


def option(default: Any, text: str, between: tuple[float, float] | None = None) -> Any:
    return field(default=default, metadata={"help": text, "between": between})


class Checked:
    """Refuses an option outside its declared range."""

    def __post_init__(self: Any) -> None:
        for name, declared in self.__dataclass_fields__.items():
            if (limits := declared.metadata.get("between")) and getattr(self, name) is not None:
                check_range(self, name, *limits)


def check_range(component: Any, name: str, lowest: float, highest: float) -> None:
    if not lowest <= (value := getattr(component, name)) <= highest:
        raise InputError(f"{component.name}.{name} must be from {lowest:g} to {highest:g}, not {value}")
