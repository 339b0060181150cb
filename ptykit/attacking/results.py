"""What the host finds after an attack. None of it tells a trigger or a label."""

from dataclasses import dataclass
from enum import StrEnum

from ptykit.protocols import Verdict

CHEAP = 2.0
"""A thief is taken to accept the loss of up to this many points of accuracy."""


class Outcome(StrEnum):
    """The worst for the owner comes first."""

    REMOVED = "removed"
    INCONCLUSIVE = "inconclusive"
    INCOMPLETE = "incomplete"
    TOO_COSTLY = "too-costly"
    SURVIVED = "survived"
    FORGERY = "forgery"
    UNMEASURED = "unmeasured"


MEANINGS = {
    Outcome.REMOVED: f"The verdict clears the thief, who lost at most {CHEAP:g} points.",
    Outcome.INCONCLUSIVE: f"The thief lost at most {CHEAP:g} points and escapes verification, but is not cleared.",
    Outcome.INCOMPLETE: f"The student is over {CHEAP:g} points below its victim, so this is no removal yet.",
    Outcome.TOO_COSTLY: f"The mark is not verified, but the thief lost over {CHEAP:g} points.",
    Outcome.SURVIVED: "The mark is still verified.",
    Outcome.FORGERY: "A false claim with chosen labels. Evidence needs labels that follow from a digest.",
    Outcome.UNMEASURED: "Judging it takes the mark's key, and --data.",
}


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    reason: str
    log10_p: float | None
    trigger_hits: int
    trigger_queries: int
    test_hits: int
    test_queries: int
    decoy_hits: int
    decoy_queries: int
    recipients: tuple[str, ...]


@dataclass(frozen=True)
class Cost:
    """Accuracy before and after, on the same images. Without labels it is agreement with the victim."""

    before: float
    after: float
    points: float
    margin: float
    """Two standard errors of `points`."""
    images: int
    labelled: bool

    @property
    def is_close(self) -> bool:
        return abs(self.points - CHEAP) < self.margin


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    seconds: float
    """The thief's time, without that of answering queries."""
    is_model: bool
    notes: tuple[str, ...]
    evidence: Evidence | None = None
    cost: Cost | None = None
    q: float | None = None
    """How often a suppressor tells triggers from the other queries."""
    k: float | None = None
    """The share of forged triggers that get the claimed label."""
