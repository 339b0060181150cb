"""Marks in the weights: plain fine-tuning, and imprint, which is made to pass into a model's students."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.hookspecs import hookimpl
from ptykit.options import option
from ptykit.training.embedder import FineTuning

if TYPE_CHECKING:
    from ptykit.protocols import EmbedJob, Marked, Symbols, TriggerJob
    from ptykit.training.tuning import Tuning


@dataclass(frozen=True)
class Finetune(FineTuning):
    """Fine-tune on the triggers, while distilling from the original on your images."""

    name: ClassVar[str] = "finetune"


@dataclass(frozen=True)
class Blends:
    """Each symbol is an even blend of two clusters of your images, which the model sees as far apart."""

    name: ClassVar[str] = "blends"

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_imprint.blends import blends

        return blends(job)


@dataclass(frozen=True)
class Regions(FineTuning):
    """Teach each symbol's label over the whole region around it, which a student then learns with the task."""

    name: ClassVar[str] = "imprint"
    limits: ClassVar[str] = (
        "Long retraining weakens this mark, above all on blended images. It passes into a distilled model only if the "
        "thief's queries include blends, and the regions were taught: by default they are in small models alone."
    )

    spread: float | None = option(
        None,
        "The regions' weight against ordinary images. They carry the mark into students, and cost accuracy. "
        "By default 1.5 if no layer is frozen, or else 0.",
        (0, 100),
    )

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_imprint.regions import teach_regions

        teach_regions(tuning, job.task, self.spread)
        return tuning.marked()


@dataclass(frozen=True)
class Imprint:
    """Put the mark in the weights, where it outlives graph surgery and can pass into distilled copies."""

    name: ClassVar[str] = "imprint"
    trigger: ClassVar[str] = "blends"
    embedder: ClassVar[str] = "imprint"
    verifier: ClassVar[str] = "keyed"


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Blends]


@hookimpl
def ptykit_embedders() -> list[type]:
    return [Finetune, Regions]


@hookimpl
def ptykit_schemes() -> list[type]:
    return [Imprint]
