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

if TYPE_CHECKING:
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
    compose: Callable[[int, Example | None], Images]
    """One query, (height, width, 3), from a slot and a carrier. Slot i is symbol i; a slot past the last symbol is a
    decoy, made in the same way from material that is not in the mark. Without data, the carrier is None."""
    backgrounds: Backgrounds | None = None
    """Given by triggers that put a carrier on a background."""
    preferred: Callable[[int], Iterable[Example]] = lambda slot: ()
    """The job's carriers that suit a slot, best first. The host tries these before others."""


class Trigger(Protocol):
    """Makes a mark's queries. It never sees a label, which is why p is exact.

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


@dataclass(frozen=True)
class Marked:
    model: onnx.ModelProto
    table: str | None = None
    """The name of an int32 initializer that holds the labels. If nothing else depends on them, naming it lets the
    host make a copy for each recipient by rewriting that table."""


class Embedder(Protocol):
    """Makes a model answer each symbol with its label."""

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
    log10_p: float
    """Already corrected for every mark, recipient and early look."""
    log10_level: float


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str


class Verifier(Protocol):
    """Turns counts into a verdict."""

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
