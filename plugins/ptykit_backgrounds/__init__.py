"""Triggers that put a carrier image on a secret background."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ptykit.hookspecs import hookimpl

if TYPE_CHECKING:
    from ptykit.protocols import Symbols, TriggerJob


@dataclass(frozen=True)
class Fixed:
    """Backgrounds that are drawn from the key, or cut from your own photos."""

    name: ClassVar[str] = "fixed"

    images: Path | None = field(default=None, metadata={"help": "A photo, or a folder of them, to use as backgrounds."})

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_backgrounds import fixed

        return fixed.from_photos(job, self.images) if self.images else fixed.generated(job)


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Fixed]
