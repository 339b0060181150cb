"""What `verify` returns."""

from dataclasses import dataclass

from ptykit.protocols import Verdict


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


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    reason: str
    suspect: str
    suspect_sha256: str | None
    log10_level: float
    log10_p: float = 0.0
    """Corrected for every mark, recipient and early look."""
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
    notes: tuple[str, ...] = ()
