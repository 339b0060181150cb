"""The default rule."""

from dataclasses import dataclass
from typing import ClassVar

from ptykit.protocols import Decision, Tally, Verdict


@dataclass(frozen=True)
class Keyed:
    """Verified if the exact p is at most the level; else inconclusive if tests or decoys fail; else not verified."""

    name: ClassVar[str] = "keyed"
    stops_early: ClassVar[bool] = True

    def decide(self, tally: Tally) -> Decision:
        if tally.is_significant:
            return Decision(Verdict.VERIFIED, "The suspect gives the secret labels too often for chance.")
        if not tally.tests.passed:
            return Decision(
                Verdict.INCONCLUSIVE,
                "The suspect fails ordinary test inputs: it is evading, does another task, or is being fed wrongly.",
            )
        if not tally.decoys.passed:
            return Decision(
                Verdict.INCONCLUSIVE,
                "The suspect fails the decoys, which only look like triggers: it may be garbling such queries.",
            )
        return Decision(Verdict.NOT_VERIFIED, "The suspect does not give the secret labels often enough.")
