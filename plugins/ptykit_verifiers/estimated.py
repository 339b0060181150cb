"""The default rule for marks whose labels were chosen."""

from dataclasses import dataclass
from typing import ClassVar

from ptykit.protocols import Decision, Tally, Verdict


@dataclass(frozen=True)
class Estimated:
    """For chosen labels: the tests must pass, and the triggers beat a threshold set from a measured forgery rate."""

    name: ClassVar[str] = "estimated"
    stops_early: ClassVar[bool] = False
    estimates: ClassVar[bool] = True

    def decide(self, tally: Tally) -> Decision:
        from ptykit.significance import estimated_threshold

        # A model that gives one class to everything matches every trigger of a mark with one target.
        if not (tally.tests.queries and tally.tests.passed):
            return Decision(
                Verdict.INCONCLUSIVE,
                "The suspect did not pass ordinary test inputs. Without an exact p, its other answers prove nothing.",
            )
        rate = 1 / tally.classes if tally.forgery_rate is None else tally.forgery_rate
        threshold = estimated_threshold(tally.triggers.queries, rate, tally.log10_level, tally.tries)
        if tally.triggers.hits > threshold:
            return Decision(Verdict.VERIFIED, f"The trigger hits exceed N' = {threshold}, which rests on an estimate.")
        if not tally.decoys.passed:
            return Decision(Verdict.INCONCLUSIVE, "The suspect fails the decoys: it may be garbling such queries.")
        return Decision(Verdict.NOT_VERIFIED, f"The trigger hits do not exceed N' = {threshold}.")
