"""Algorithm 1 of Calzavara et al., "Formal Foundations of Trigger-Based Watermarking"."""

from dataclasses import dataclass, field
from typing import ClassVar

from ptykit.errors import InputError
from ptykit.protocols import Decision, Tally, Verdict


@dataclass(frozen=True)
class Formal:
    """Algorithm 1 to the letter: more than N test hits, then more than N' trigger hits. Decoys play no part."""

    name: ClassVar[str] = "formal"
    stops_early: ClassVar[bool] = False
    estimates: ClassVar[bool] = True

    test_threshold: int | None = field(
        default=None, metadata={"help": "N. Give both thresholds, or have both planned."}
    )
    trigger_threshold: int | None = field(default=None, metadata={"help": "N'."})
    epsilon: float = field(default=0.05, metadata={"help": "Planning: the chance that each property may fail."})
    test_accuracy: float = field(default=0.99, metadata={"help": "Planning: the marked model's, on the test inputs."})
    trigger_accuracy: float = field(default=0.99, metadata={"help": "Planning: the marked model's, on the triggers."})
    suppression: float = field(default=0.5, metadata={"help": "Planning: q, a thief's skill at spotting triggers."})
    forgery: float = field(default=0.5, metadata={"help": "Planning: k, the accuracy of a forged trigger set."})

    def __post_init__(self) -> None:
        if (self.test_threshold is None) != (self.trigger_threshold is None):
            raise InputError("set both formal.test_threshold and formal.trigger_threshold, or neither")

    def decide(self, tally: Tally) -> Decision:
        from ptykit.calculus.claim import claim

        test, trigger = self._thresholds(tally)
        result = claim(tally.tests.hits, test, tally.triggers.hits, trigger)
        if result is None:
            return Decision(Verdict.INCONCLUSIVE, f"The test hits do not exceed N = {test}.")
        if result:
            return Decision(Verdict.VERIFIED, f"The test hits exceed N = {test}, and the trigger hits N' = {trigger}.")
        return Decision(Verdict.NOT_VERIFIED, f"The trigger hits do not exceed N' = {trigger}.")

    def _thresholds(self, tally: Tally) -> tuple[int, int]:
        from ptykit.calculus.attackers import Extraction, Forgery, MarkedModel, Suppression
        from ptykit.calculus.outcomes import Challenge, Thresholds
        from ptykit.calculus.properties import Scenario
        from ptykit.calculus.solver import solve

        challenge = Challenge(tally.tests.queries, tally.triggers.queries)
        if self.test_threshold is not None and self.trigger_threshold is not None:
            challenge.check(given := Thresholds(self.test_threshold, self.trigger_threshold))
            return given
        # Without test inputs nothing withstands suppression (Proposition 1), so the thief is taken to answer honestly.
        thief = Suppression(self.suppression) if challenge.test_size else Extraction(1, 1)
        model = MarkedModel(self.test_accuracy, self.trigger_accuracy, tally.classes)
        forger = Forgery(max(self.forgery, tally.forgery_rate or 0))
        if planned := solve(Scenario(model, challenge, thief, forger), self.epsilon):
            return planned
        raise InputError("no thresholds meet all three properties for this mark; ptykit plan says which ones collide")
