"""What plugins implement, and what the host hands them.

A component is a frozen dataclass whose fields are its options, each with `metadata={"help": ...}`. The first line of
its docstring describes it. The host draws labels, shuffles, queries and counts; a component never scores itself.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

from ptykit.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import onnx
    from torch import nn

    from ptykit.data import Example
    from ptykit.interface import Interface
    from ptykit.tensors import Array, Images


class Workshop(Protocol):
    """What a component may use of the key. The master secret is not part of it."""

    @property
    def device(self) -> str:
        """As the user gave it: auto, cpu, cuda or cuda:N."""

    def rng(self, purpose: str) -> np.random.Generator:
        """A secret generator that is the same for every model marked with this key."""

    def keep(self, name: str, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        """Arrays that are made once and then stored in the key. The name must say all that they depend on."""


class Task(Protocol):
    """The unmarked model and the user's data, less the images on which the host measures what a mark costs."""

    @property
    def interface(self) -> Interface: ...

    @property
    def images(self) -> Images:
        """At the model's size, in random order. Without `--data`, reading this refuses the command."""

    @property
    def classes(self) -> Array:
        """Each image's label, if the data's labels are the model's, or else the model's answer."""

    def answers(self, images: Images) -> Array:
        """The unmarked model's."""

    @property
    def accuracy_budget(self) -> float:
        """The points of accuracy that a mark may cost."""

    def points_lost(self, part: slice, logits: Array, answers: Array) -> float:
        """How the host would price these answers to `images[part]`, given the unmarked model's logits for them."""

    def graph(self) -> onnx.ModelProto:
        """A copy of the unmarked model."""


@dataclass(frozen=True)
class TriggerJob:
    workshop: Workshop
    symbols: int
    size: tuple[int, int]
    """Height and width of a query."""
    carriers: list[Example]
    """The user's images, in random order. Without `--data` there are none."""
    rate: int | None = None
    """For an audio model, samples a second. The size is then (1, samples), and a query is int16 (samples,)."""
    given_task: Task | None = None

    @property
    def task(self) -> Task:
        if self.given_task is None:
            raise InputError("this trigger is made from the model and its data; mark the model with wrap --data")
        return self.given_task


@dataclass(frozen=True)
class Backgrounds:
    """Background i is symbol i's, and is a variation on scene i % len(scenes). Sounds have no scenes."""

    scenes: Images
    variations: Images

    @property
    def fingerprint(self) -> str:
        """For naming what is made from them."""
        return hashlib.sha256(self.scenes.tobytes() + self.variations.tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class Symbols:
    """A trigger gives `compose`, `queries` or both."""

    compose: Callable[[int, Example | None], Images] | None = None
    """One query, (height, width, 3), from a slot and a carrier. Slot i is symbol i; a slot past the last symbol is a
    decoy, made in the same way from material that is not in the mark. Without data, the carrier is None."""
    backgrounds: Backgrounds | None = None
    """Given by triggers that put a carrier on a background."""
    preferred: Callable[[int], Iterable[Example]] = lambda slot: ()
    """The job's carriers that suit a slot, best first. The host tries these before others."""
    queries: Images | None = None
    """The triggers, ready-made. `compose` then makes only decoys, and without it there are none."""
    labels: Array | None = None
    """A class for each of `queries`, if the key is not to draw them. The mark then has no exact p."""
    vary: Callable[[Array, np.random.Generator], Images] | None = None
    """For each of these slots, a new image that should get the slot's label too. Training generalises from them."""
    unseen: bool = False
    """Whether training must leave `queries` alone, so that they test the rule behind `vary`."""
    foils: Callable[[int, np.random.Generator], Images] | None = None
    """So many triggers as other keys would make them. Training keeps the model's answers to these, or else it might
    match another owner's mark."""


class Trigger(Protocol):
    """Makes a mark's queries. It never sees a keyed label, which is why p is exact.

    A trigger for audio models says so with a class variable `medium = "audio"`.
    """

    name: ClassVar[str]

    def prepare(self, job: TriggerJob) -> Symbols: ...


@dataclass(frozen=True)
class EmbedJob:
    workshop: Workshop
    interface: Interface
    carriers: list[Example]
    symbols: Symbols
    queries: Images
    """One for each symbol."""
    labels: Array
    """One class index for each symbol."""
    task: Task
    checkpoints: Path | None = None
    """A private folder from which an interrupted training resumes."""


@dataclass(frozen=True)
class Marked:
    model: onnx.ModelProto
    table: str | None = None
    """The name of an int32 initializer that holds the labels. If nothing else depends on them, naming it lets the
    host make a copy for each recipient by rewriting that table."""
    triggers: tuple[Images, Array] | None = None
    """The final queries and their labels, from an embedder that declares `tunes_triggers`."""
    secrets: Mapping[str, Array] | None = None
    """Stored in the key with this mark, for an embedder that is an `Inspector`."""


class Embedder(Protocol):
    """Makes a model answer each symbol with its label.

    One that changes weights says so with a class variable `trains = True`. It then gets data, is held to the accuracy
    budget, runs before any other layer, and must leave the graph's structure and names as they are.
    One that alters or filters triggers by their labels adds `tunes_triggers = True`. Its marks have no exact p.
    One with `needs_backgrounds = True` is only given triggers that have them.
    """

    name: ClassVar[str]
    limits: ClassVar[str]
    """What this mark does not survive, in a sentence or two for the summary."""

    @property
    def keeps_scores(self) -> bool:
        """Whether ordinary inputs get the very same outputs. If not, the host only requires the same classes."""

    def embed(self, model: onnx.ModelProto, job: EmbedJob) -> Marked:
        """The model may be changed in place. If it is over 2 GB, its large tensors are references to a file."""


@runtime_checkable
class ModuleEmbedder(Protocol):
    """An embedder that can also mark a torch module."""

    def embed_module(self, module: nn.Module, job: EmbedJob) -> nn.Module:
        """A new module; the one given is left as it was."""


@runtime_checkable
class Inspector(Protocol):
    """An embedder whose mark can also be read from a suspect's weights. This never changes a verdict."""

    def inspect(self, suspect: onnx.ModelProto, secrets: Mapping[str, Array]) -> str:
        """What the weights show, in a sentence. The suspect is untrusted: read it, and do not run it."""


class Verdict(StrEnum):
    VERIFIED = "verified"
    NOT_VERIFIED = "not-verified"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Count:
    """How a suspect did on one kind of query."""

    hits: int
    queries: int
    threshold: int = -1
    """An honest model of the task gets more hits than this."""

    @property
    def passed(self) -> bool:
        return self.hits > self.threshold


@dataclass(frozen=True)
class Tally:
    """All that a verifier learns of one suspect and one mark."""

    triggers: Count
    tests: Count
    decoys: Count
    classes: int
    log10_p: float | None
    """Already corrected for every mark, recipient and early look. None if the mark's labels were chosen."""
    log10_level: float
    forgery_rate: float | None = None
    """With chosen labels, the highest share of the triggers that an unmarked model was seen to answer."""
    tries: int = 1
    """How many marks this one is among."""
    schemes: tuple[str, ...] = ()

    @property
    def is_significant(self) -> bool:
        return self.log10_p is not None and self.log10_p <= self.log10_level


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    notes: tuple[str, ...] = ()


class Verifier(Protocol):
    """Turns counts into a verdict. It is given marks without a p only if it has `estimates = True`."""

    name: ClassVar[str]
    stops_early: ClassVar[bool]
    """Whether p alone can settle "verified", so that the host may leave the remaining queries unasked."""

    def decide(self, tally: Tally) -> Decision: ...


class Scheme(Protocol):
    """A named combination of components. A class variable `audio_trigger` may name its trigger for audio models."""

    name: ClassVar[str]
    trigger: ClassVar[str]
    embedder: ClassVar[str]
    verifier: ClassVar[str]
