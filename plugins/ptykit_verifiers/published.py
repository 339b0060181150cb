"""The decision rules of the schemes' own papers, with the formal properties that they lack."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.errors import InputError
from ptykit.options import Checked, option
from ptykit.protocols import Decision, Tally, Verdict
from ptykit.registry import installed
from ptykit.wording import probability
from ptykit_verifiers.estimated import Estimated
from ptykit_verifiers.formal import Formal
from ptykit_verifiers.keyed import Keyed

if TYPE_CHECKING:
    from ptykit.calculus.outcomes import Challenge, Thresholds
    from ptykit.calculus.rules import Rule


@dataclass(frozen=True)
class Published(Checked):
    """The rule of the scheme's own paper, for comparison. It ignores --level, and may accuse an innocent model."""

    name: ClassVar[str] = "published"
    stops_early: ClassVar[bool] = False
    estimates: ClassVar[bool] = True

    rule: str | None = option(
        None,
        "In place of the scheme's: both-85, share-90, share-75, share-60, share-30, chance-quantile, half-quantile "
        "or t-test.",
    )
    unmarked_accuracy: float | None = option(
        None, "For the t-test: an unmarked model's, on the triggers. By default the measured rate, or chance.", (0, 1)
    )
    epsilon: float = option(0.05, "Assessing: the chance that each property may fail.", (1e-300, 0.5))
    test_accuracy: float = option(0.99, "Assessing: the marked model's, on the test inputs.", (0, 1))
    trigger_accuracy: float = option(0.99, "Assessing: the marked model's, on the triggers.", (0, 1))
    suppression: float = option(0.5, "Assessing: q, a thief's skill at spotting triggers.", (0.5, 1))
    forgery: float = option(0.5, "Assessing: k, the accuracy of a forged trigger set.", (0, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule is not None:
            _rule(self.rule)

    def decide(self, tally: Tally) -> Decision:
        from ptykit.calculus.outcomes import Challenge

        rule = _rule(name := self.rule or _rule_of(tally.schemes))
        rates = self.unmarked_accuracy, tally.forgery_rate, 1 / tally.classes
        challenge = Challenge(tally.tests.queries, tally.triggers.queries)
        thresholds = rule.thresholds(challenge, tally.classes, next(rate for rate in rates if rate is not None))
        decision = Formal(*thresholds).decide(tally)
        reason = decision.reason
        if thresholds.test < 0 and decision.verdict is Verdict.VERIFIED:
            reason = f"The trigger hits exceed N' = {thresholds.trigger}."
        usual = (Estimated() if tally.log10_p is None else Keyed()).decide(tally)
        if usual.verdict is not decision.verdict:
            reason += f" That is the published rule: by ptykit's own, the verdict is {usual.verdict.replace('-', ' ')}."
        ignored = " It ignores the test inputs." if thresholds.test < 0 else ""
        demand = f"{name} asks for {rule.demand}: N = {thresholds.test} and N' = {thresholds.trigger}.{ignored}"
        return Decision(decision.verdict, reason, (demand, *self._properties(tally, challenge, thresholds)))

    def _properties(self, tally: Tally, challenge: Challenge, thresholds: Thresholds) -> Iterator[str]:
        from ptykit.calculus.attackers import Forgery, MarkedModel, Suppression
        from ptykit.calculus.properties import Property, Scenario

        k = max(self.forgery, tally.forgery_rate or 0, 1 / tally.classes)
        model = MarkedModel(self.test_accuracy, self.trigger_accuracy, tally.classes)
        scenario = Scenario(model, challenge, Suppression(self.suppression), Forgery(k))
        events = {
            Property.VERIFIABILITY: f"the marked model is not verified, if it answers {self.test_accuracy:g} of the "
            f"test inputs and {self.trigger_accuracy:g} of the triggers",
            Property.ROBUST_VERIFIABILITY: "a thief is cleared who answers suspected triggers at random, and tells "
            f"them from test inputs with chance q = {self.suppression:g}",
            Property.UNFORGEABILITY: "a false claimant succeeds whose triggers are each answered with chance "
            f"k = {k:.3g}",
        }
        for each, event in events.items():
            log10 = scenario.log_epsilon(each, thresholds) / math.log(10)
            state = "holds" if scenario.holds(each, thresholds, self.epsilon) else "FAILS"
            chance = probability(log10) if math.isfinite(log10) else "0"
            yield f"{each.label.capitalize()} {state} at epsilon {self.epsilon:g}: with probability {chance}, {event}."


def _rule(name: str) -> Rule:
    from ptykit.calculus.rules import RULES

    if name not in RULES:
        raise InputError(f"no published rule is named {name!r}; the rules are {', '.join(RULES)}")
    return RULES[name]


def _rule_of(schemes: tuple[str, ...]) -> str:
    """A paper's rule is for its own triggers, so a layered mark has none."""
    entry = installed().entries.get(("scheme", schemes[0])) if len(schemes) == 1 else None
    if rule := getattr(entry and entry.component, "published_rule", None):
        return rule
    raise InputError(
        f"no published rule is known for {'+'.join(schemes)}; name one with --set published.rule=NAME "
        "(see ptykit plugins published), or choose another mark with --mark"
    )
