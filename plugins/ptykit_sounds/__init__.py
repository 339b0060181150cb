"""Triggers for audio models."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from ptykit.errors import InputError
from ptykit.hookspecs import hookimpl

if TYPE_CHECKING:
    from ptykit.protocols import Symbols, TriggerJob


@dataclass(frozen=True)
class Ambience:
    """Speech over a background noise that is drawn from the key, and sounds like running water."""

    name: ClassVar[str] = "ambience"
    medium: ClassVar[str] = "audio"

    level: float = field(default=-6.0, metadata={"help": "The background's loudness against the speech, in dB."})

    def __post_init__(self) -> None:
        if not -30 <= self.level <= 20:
            raise InputError("ambience.level must be between -30 and 20")

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_sounds.ambience import symbols_for

        return symbols_for(job, self.level)


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Ambience]
