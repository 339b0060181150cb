"""Declare and check options."""

from dataclasses import field
from typing import Any

from ptykit.errors import InputError


def option(default: Any, text: str, between: tuple[float, float] | None = None) -> Any:
    return field(default=default, metadata={"help": text, "between": between})


class Checked:
    """Refuses an option outside its declared range."""

    def __post_init__(self: Any) -> None:
        for name, declared in self.__dataclass_fields__.items():
            limits, value = declared.metadata.get("between"), getattr(self, name)
            if limits and value is not None and not limits[0] <= value <= limits[1]:
                raise InputError(f"{self.name}.{name} must be from {limits[0]:g} to {limits[1]:g}, not {value}")
