"""What a comparison finds. None of it tells a trigger or a label."""

from dataclasses import dataclass, field
from typing import Any

from ptykit.auditing.trials import Run
from ptykit.protocols import Verdict


@dataclass(frozen=True)
class Wrap:
    seconds: float
    cpu_seconds: float
    refused: str | None = None


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    trigger_hits: int
    trigger_queries: int
    log10_p: float | None

    @property
    def share(self) -> float:
        return self.trigger_hits / self.trigger_queries


@dataclass(frozen=True)
class Appraisal:
    untouched: Finding
    hits_needed: int
    """So many trigger hits are enough to verify."""
    queries: int
    """Of every kind, that `verify` puts to an API which serves the marked model."""
    forgery_rate: float | None


@dataclass(frozen=True)
class Loss:
    """Points of accuracy or, without labels, of agreement. The margin is two standard errors over the images."""

    points: float
    margin: float


@dataclass
class Entry:
    """One scheme with one key."""

    seed: int
    folder: str
    """Within the output folder. It holds the marked model and its key."""
    wrap: Wrap | None = None
    appraisal: Appraisal | None = None
    loss: Loss | None = None
    runs: dict[str, Run] = field(default_factory=dict)
    unmarked: dict[int, Finding] = field(default_factory=dict)
    """By the model's place among the unmarked ones."""
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Spread:
    """Over seeds."""

    mean: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Survival:
    """One scheme against one attack."""

    share: Spread | None
    """Of the triggers that are still answered."""
    verdicts: dict[Verdict, int]
    wins: int
    """Seeds in which the mark was not verified and the thief lost little."""
    loss: Loss | None
    """Against the marked model."""
    seconds: float | None
    k: float | None
    """Of a forgery."""
    problems: tuple[str, ...]
    """Why runs were skipped or failed."""

    @property
    def is_always_verified(self) -> bool:
        return set(self.verdicts) == {Verdict.VERIFIED}


@dataclass(frozen=True)
class Summary:
    """Over the seeds that gave a marked model."""

    marks: int
    is_exact: bool
    loss: Loss
    points: Spread
    seconds: float
    cpu_seconds: float
    triggers: float
    share: Spread
    share_needed: float
    queries: Spread
    attacks: dict[str, Survival]
    unmarked_share: float | None
    """The highest."""
    unmarked_checks: int
    accusations: int


@dataclass(frozen=True)
class Standing:
    scheme: str
    options: dict[str, Any]
    summary: Summary | None
    problems: tuple[str, ...]
    """Why wraps were refused, or work failed."""
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Comparison:
    model: str
    model_sha256: str | None
    accuracy: float | None
    """The original's. None if the test images have no labels of this model."""
    owner_images: int
    thief_images: int
    test_images: int
    repeated_images: int
    """Left out of the thief's or the test images, because another part has them."""
    seeds: int
    attacks: dict[str, dict[str, Any]]
    """With their options."""
    unmarked: tuple[str, ...]
    schemes: tuple[Standing, ...]
    tasks: int
    resumed: int
    """How many of the wraps, trials and checks an earlier run had finished."""
    seconds: float
