"""Triggers that put a carrier image on a secret background."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ptykit.errors import InputError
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


@dataclass(frozen=True)
class Search:
    """Backgrounds from your collection of photos, chosen to suit the carriers' subjects."""

    name: ClassVar[str] = "search"

    images: Path | None = field(default=None, metadata={"help": "A folder of photos, best in folders by subject."})

    def prepare(self, job: TriggerJob) -> Symbols:
        if self.images is None:
            raise InputError("the search trigger needs a collection of photos: --set search.images=DIR")
        from ptykit_backgrounds import search

        return search.from_collection(job, self.images)


@dataclass(frozen=True)
class Diffusion:
    """A background of its own for each symbol, sampled from a diffusers pipeline."""

    name: ClassVar[str] = "diffusion"

    model: str = field(default="stabilityai/sd-turbo", metadata={"help": "The hub name or folder of a pipeline."})
    steps: int | None = field(default=None, metadata={"help": "Denoising steps: 20, or 2 for a turbo model."})
    guidance: float | None = field(
        default=None, metadata={"help": "Guidance scale: the pipeline's own, or 0 for a turbo model."}
    )

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise InputError("--set diffusion.model is empty; give the hub name or folder of a pipeline")
        if not (self.steps is None or 1 <= self.steps <= 1000) or not 0 <= (self.guidance or 0) <= 100:
            raise InputError("diffusion needs 1 to 1,000 steps, and a guidance scale from 0 to 100")

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_backgrounds import diffusion

        return diffusion.from_pipeline(job, self.model, self.steps, self.guidance)


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Fixed, Search, Diffusion]
