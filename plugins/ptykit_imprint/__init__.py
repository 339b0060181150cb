"""Marks in the weights: plain fine-tuning, and imprint, which is made to pass into a model's students."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.hookspecs import hookimpl
from ptykit.options import Checked, option
from ptykit.training.embedder import FineTuning

if TYPE_CHECKING:
    from ptykit.protocols import EmbedJob, Marked, Symbols, TriggerJob
    from ptykit.training.tuning import Tuning


@dataclass(frozen=True)
class Finetune(FineTuning):
    """Fine-tune on the triggers, while distilling from the original on your images."""

    name: ClassVar[str] = "finetune"


@dataclass(frozen=True)
class Blends(Checked):
    """Each symbol is an even blend of two clusters of your images, which the model sees as far apart."""

    name: ClassVar[str] = "blends"

    clusters: int = option(24, "How many clusters to find. There are more if the symbols need them.", (2, 4096))

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_imprint.blends import blends

        return blends(job, self.clusters)


@dataclass(frozen=True)
class Regions(FineTuning):
    """Teach each symbol's label over the whole region around it, which a student then learns with the task."""

    name: ClassVar[str] = "imprint"
    limits: ClassVar[str] = (
        "Long retraining weakens this mark, above all on blended images. A distilled model inherits it if the thief's "
        "queries include blends; one taught on plain images alone may not."
    )

    spread: float | None = option(
        None,
        "The weight of the regions against ordinary images. More survives extraction better, and costs accuracy.",
        (0, 100),
    )

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_imprint.regions import teach_regions

        teach_regions(tuning, self.spread)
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
