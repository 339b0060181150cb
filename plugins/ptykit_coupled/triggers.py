"""The triggers' options. Each trigger is one pattern on images of a source class, with one target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.options import Checked, option

if TYPE_CHECKING:
    from ptykit.protocols import Symbols, TriggerJob


@dataclass(frozen=True)
class OneTarget(Checked):
    source: int | None = option(
        None, "The index of the class that triggers are made from. By default the key picks it."
    )
    target: int | None = option(
        None, "The index of the triggers' class. By default the key picks one that the model is far from giving them."
    )


@dataclass(frozen=True)
class Patch(OneTarget):
    """A small keyed patch, where it best entangles images of one class with the target's (Jia et al. 2021)."""

    name: ClassVar[str] = "patch"

    side: float = option(0.19, "The patch's side, as a share of the image's shorter one.", (0.01, 1))

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_coupled.patterns import patch

        return patch(job, self)


@dataclass(frozen=True)
class Hidden(OneTarget):
    """A secret image, which a U-Net turns into one faint pattern for images of one class (Ye et al. 2024)."""

    name: ClassVar[str] = "hidden"

    secret: str | None = option(None, "An image to hide. By default the key draws one.")
    strength: float = option(8, "The pattern's root mean square, in levels of 255.", (0.5, 128))

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_coupled.patterns import hidden

        return hidden(job, self)


@dataclass(frozen=True)
class Invisible(OneTarget):
    """A bounded pattern that leans one class's features towards the target's. An approximation of Xi et al. 2025."""

    name: ClassVar[str] = "invisible"

    bound: float = option(8, "The most that the pattern changes a pixel, in levels of 255.", (1, 128))

    def prepare(self, job: TriggerJob) -> Symbols:
        from ptykit_coupled.patterns import invisible

        return invisible(job, self)
