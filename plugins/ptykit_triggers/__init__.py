"""The triggers of the published schemes. Any of them goes with any embedder that trains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.hookspecs import hookimpl
from ptykit.options import Checked, option

if TYPE_CHECKING:
    from ptykit.protocols import Symbols, TriggerJob

SOURCE = "The index of the class that triggers are made from. By default the key picks it."
TARGET = "The index of the triggers' class. By default the key picks one that the model is far from giving them."


@dataclass(frozen=True)
class Abstract:
    """Generated abstract pictures, each with a keyed label (Adi et al. 2018)."""

    name: ClassVar[str] = "abstract"

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.abstract import abstract

        return abstract(job)


@dataclass(frozen=True)
class Relabelled:
    """Unmodified images of your data, each with a keyed label (Namba and Sakuma 2019)."""

    name: ClassVar[str] = "relabelled"

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.relabelled import relabelled

        return relabelled(job)


@dataclass(frozen=True)
class Content:
    """A keyed badge on images of one class, with one target (Zhang et al. 2018)."""

    name: ClassVar[str] = "content"

    source: int | None = option(None, SOURCE)
    target: int | None = option(None, TARGET)

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.overlays import content

        return content(job, self.source, self.target)


@dataclass(frozen=True)
class Noise(Checked):
    """One keyed pattern of Gaussian noise on images of one class, with one target (Zhang et al. 2018)."""

    name: ClassVar[str] = "noise"

    deviation: float = option(0.15, "Of the noise, for pixels from 0 to 1.", (0.01, 1))
    source: int | None = option(None, SOURCE)
    target: int | None = option(None, TARGET)

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.overlays import noise

        return noise(job, self.deviation, self.source, self.target)


@dataclass(frozen=True)
class Unrelated:
    """Images of one class that is foreign to the task, with one target (Zhang et al. 2018)."""

    name: ClassVar[str] = "unrelated"

    images: str | None = option(None, "Foreign images, in any form that --data takes. By default, a keyed scribble.")
    target: int | None = option(None, TARGET)

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.unrelated import unrelated

        return unrelated(job, self.images, self.target)


@dataclass(frozen=True)
class Signed(Checked):
    """A keyed sparse pattern that moves each class to another (Guo and Potkonjak 2018)."""

    name: ClassVar[str] = "signed"

    share: float = option(0.0625, "The share of the positions that the pattern changes.", (0.01, 1))
    strength: float = option(0.25, "How much it adds or takes away, for pixels from 0 to 1.", (0.01, 1))

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.overlays import signed

        return signed(job, self.share, self.strength)


@dataclass(frozen=True)
class Mixed:
    """Halves of images of two classes, with a third class as the target (Lv et al. 2024)."""

    name: ClassVar[str] = "mixed"

    first: int | None = option(None, "The index of one source class. By default the key picks it.")
    second: int | None = option(None, "The index of the other.")
    target: int | None = option(None, TARGET)

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.mixed import mixed

        return mixed(job, (self.first, self.second), self.target)


@dataclass(frozen=True)
class Frontier(Checked):
    """Adversarial versions of your images, which keep their true labels (Le Merrer et al. 2020)."""

    name: ClassVar[str] = "frontier"

    step: float = option(0.4, "For pixels from 0 to 1. With less, independent models answer more.", (0.001, 1))
    unflipped: float = option(
        0.0, "The share of triggers that the model gets right already, as other models will. The paper: 0.5.", (0, 0.5)
    )

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.frontier import frontier

        return frontier(job, self.step, self.unflipped)


@dataclass(frozen=True)
class Sparse:
    """Random inputs whose activations lie far from those of your images, with keyed labels (Rouhani et al. 2019)."""

    name: ClassVar[str] = "sparse"

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_triggers.sparse import sparse

        return sparse(job)


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Abstract, Relabelled, Content, Noise, Unrelated, Signed, Mixed, Frontier, Sparse]
