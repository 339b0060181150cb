"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptykit.protocols import Verdict

if TYPE_CHECKING:
    from ptykit.marks import Mark


@dataclass(frozen=True)
class MarkInfo:
    id: str
    digest: str
    created: str
    model: str
    """The name of the model that was marked."""
    model_sha256: str | None
    schemes: tuple[str, ...]
    classes: int
    symbols: int
    copies: int

    @staticmethod
    def of(mark: Mark) -> MarkInfo:
        challenge = mark.challenge
        return MarkInfo(
            mark.id,
            mark.digest.hex(),
            challenge.created,
            challenge.model,
            challenge.model_sha256,
            challenge.schemes,
            challenge.classes,
            challenge.symbols,
            len(mark.copies),
        )


@dataclass(frozen=True)
class Timestamp:
    time: str
    signer: str
    trusted: bool
    """Whether its signature was traced to a root that the user gave. If not, time and signer are mere claims."""


@dataclass(frozen=True)
class EvidenceInfo:
    file: str
    """Its name, without the folder."""
    sha256: str
    recipient: str
    """Whose copy it opens. Empty for the owner's own."""
    commitment: str
    leaves: int
    """How many copies were committed to. p is corrected for them all."""
    commitment_compared: bool
    """Whether the user gave a published commitment, and it matched."""
    timestamp: Timestamp | None
    log2_forgery_work: float = 0.0
    """A false claimant would expect to try at least 2 to this power label keys to reach this p."""
    insufficient: bool = False
    """Whether p is small, at most 0.05, and yet too weak for evidence."""


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    reason: str
    suspect: str
    suspect_sha256: str | None
    log10_level: float
    log10_p: float | None = 0.0
    """Corrected for every mark, recipient and early look. None for a mark whose labels were chosen."""
    trigger_hits: int = 0
    trigger_queries: int = 0
    test_hits: int = 0
    test_queries: int = 0
    test_threshold: int = -1
    decoy_hits: int = 0
    decoy_queries: int = 0
    decoy_threshold: int = -1
    unanswered: int = 0
    recipients: tuple[str, ...] = ()
    """Those whose copy leaked."""
    mark: MarkInfo | None = None
    """The mark that the counts belong to. None if no mark fits the suspect."""
    marks_tried: int = 0
    key: str | None = None
    verifier: str | None = None
    convention: str | None = None
    """How pixels were turned into the suspect's input, unless it takes images."""
    evidence: EvidenceInfo | None = None
    report: str | None = None
    """The page that was written."""
    notes: tuple[str, ...] = ()
    forgery_rate: float | None = None
    """In place of p: the highest share of the triggers that an unmarked model was seen to answer. It is an estimate."""
    verifier_notes: tuple[str, ...] = ()
    """What the verifier says of its own rule."""
    white_box: tuple[str, ...] = ()
    """What the scheme reads in the suspect's weights, if it can. It plays no part in the verdict."""
