"""What an attack declares, what it is given and what it returns. An attack never scores itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from ptykit.errors import InputError

if TYPE_CHECKING:
    from ptykit.interface import Interface
    from ptykit.tensors import Array, Images

Scorer = Callable[["Images"], "Array"]
"""From images of the model's size to float32 logits, (count, classes). Probabilities arrive as their logarithms, and a
bare label as a row with one high score."""


class Family(StrEnum):
    INPUT = "input"
    MODEL = "model"
    EXTRACTION = "extraction"
    ADAPTIVE = "adaptive"
    FORGERY = "forgery"


@dataclass(frozen=True)
class Profile:
    """All that an audit needs to know of an attack."""

    family: Family
    suite: Literal["default", "full"] = "default"
    """The smallest suite that runs it. The default one is for attacks that take seconds."""
    strength: str | None = None
    """The option that sets how hard it hits."""
    curve: tuple[float, ...] = ()
    """That option's values for a strength curve, mildest first."""
    variants: tuple[Mapping[str, Any], ...] = ()
    """Other settings that the full suite runs too."""
    random: bool = False
    """Whether the seed matters. The full suite then runs it with each seed; the default one, only an input attack."""
    slow: bool = False
    """Whether it is too slow to repeat in the default suite, which then leaves out its curve and further seeds."""
    singles_out_gate: bool = False
    suppresses: bool = False
    """Whether it garbles the answers to queries that it takes for triggers. The formal q is measured on these."""
    approximation: str | None = None
    """How it departs from the published attack."""
    caveat: str | None = None
    """Why surviving it may prove little. If the mark does, the headline and the terminal say this."""
    remedy: str | None = None
    """What an owner should do if it wins, where its family's advice does not fit."""


class NotApplicable(InputError):
    """The attack cannot be tried on this model or data. An audit lists it as skipped, with this message."""


@dataclass(frozen=True)
class AttackJob:
    """What a thief has. The key, the mark and its labels are no part of it."""

    model: Path | None
    """The stolen ONNX file as earlier attacks left it, or None if they put a service in front of it. Read only."""
    scores: Scorer
    """The stolen thing so far."""
    interface: Interface
    images: Images
    """The thief's own, at the model's size and in random order. There are none without `--data`."""
    labels: Array | None
    """Their classes, if the data has labels that are the model's."""
    accomplices: tuple[Path, ...]
    """Other recipients' copies."""
    seed: int
    device: str
    """As the user gave it: auto, cpu, cuda or cuda:N."""
    scratch: Path
    """An empty folder, which lasts until the result has been measured."""
    image_seconds: float
    """Roughly what one image costs on one core. It is counted from the graph, not timed, so that runs repeat."""

    def file(self) -> Path:
        if self.model is None:
            raise NotApplicable("it needs a model file, so put it before the attacks that change queries or answers")
        return self.model

    def data(self, least: int = 1) -> Images:
        if len(self.images) < least:
            raise NotApplicable(f"it needs {least} images for the thief, who has {len(self.images)}; give more --data")
        return self.images

    def affordable(self, seconds: float) -> int:
        """How many images the model answers in about that time."""
        return max(1, int(seconds / self.image_seconds))


@dataclass(frozen=True)
class NewModel:
    """An ONNX file in the scratch folder that takes the same pixels. Its input's type and outputs' names may differ."""

    path: Path
    class_map: Array | None = None
    """For a model of another task: the new class of each old class, or -1 where it has none."""
    note: str = ""


@dataclass(frozen=True)
class Service:
    """Something that answers queries but is no file."""

    scores: Scorer
    note: str = ""


@dataclass(frozen=True)
class Forgery:
    """A trigger set that the thief passes off as its own. The host measures k, the share that get the claimed label."""

    images: Images
    claimed: Array
    true: Array
    """The images' real classes. A claim of the real class is no trigger, and counts as a miss."""
    note: str = ""


Loot = NewModel | Service | Forgery


class Attack(Protocol):
    """Something that a thief might do."""

    name: ClassVar[str]
    profile: ClassVar[Profile]

    def run(self, job: AttackJob) -> Loot: ...
