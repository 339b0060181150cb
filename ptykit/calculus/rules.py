"""The threshold rules of earlier watermarking papers, as Section V and Appendix A describe them."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from ptykit.calculus.binomial import quantile
from ptykit.calculus.limits import check_probability
from ptykit.calculus.outcomes import Challenge, Thresholds


def fixed_share(size: int, percent: int) -> int:
    return size * percent // 100


def binomial_quantile(size: int, classes: int, probability: float = 0.999) -> int:
    """The N' that random answers stay within with this probability."""
    return quantile(probability, size, 1 / classes)


def t_test_of_queries(size: int, unmarked_accuracy: float, level: float = 0.05) -> int:
    """The most hits that a one-tailed t-test, with each trigger as a sample, cannot tell from an unmarked model's."""
    if size < 2:
        return size
    critical = stdtrit(size - 1, 1 - level)

    def significant(hits: int) -> bool:
        rate = hits / size
        return bool(rate - unmarked_accuracy > critical * math.sqrt(rate * (1 - rate) / (size - 1)))

    return bisect_left(range(size + 1), True, key=significant) - 1


def t_test_of_models(size: int, unmarked_accuracies: Sequence[float], level: float = 0.05) -> int:
    """The most hits that a one-tailed t-test, with each of two or more unmarked models as a sample, finds ordinary."""
    models = len(unmarked_accuracies)
    margin = stdtrit(models - 1, 1 - level) * statistics.stdev(unmarked_accuracies) / math.sqrt(models)
    # Rounded first, or 100 * 0.29 would floor to 28.
    return min(size, math.floor(round(size * (statistics.fmean(unmarked_accuracies) + margin), 6)))


@dataclass(frozen=True)
class Rule:
    demand: str
    trigger_threshold: Callable[[int, int, float], int]
    """From the number of triggers, the number of classes, and an unmarked model's accuracy on the triggers."""
    test_percent: int | None = None

    def thresholds(self, challenge: Challenge, classes: int, unmarked_accuracy: float) -> Thresholds:
        tests = challenge.test_size
        return Thresholds(
            fixed_share(tests, self.test_percent) if self.test_percent and tests else -1,
            self.trigger_threshold(challenge.trigger_size, classes, unmarked_accuracy),
        )


def _share(percent: int) -> Rule:
    return Rule(f"over {percent}% of the triggers", lambda size, *_: fixed_share(size, percent))


RULES = {
    "both-85": Rule("over 85% of the test inputs and of the triggers", _share(85).trigger_threshold, 85),
    **{f"share-{percent}": _share(percent) for percent in (90, 75, 60, 30)},
    "chance-quantile": Rule(
        "more triggers than guessing gets 999 times in 1,000", lambda size, classes, _: binomial_quantile(size, classes)
    ),
    "half-quantile": Rule(
        "more triggers than a fair coin gets 95 times in 100", lambda size, *_: binomial_quantile(size, 2, 0.95)
    ),
    "t-test": Rule(
        "more triggers than an unmarked model gets, by a one-tailed t-test at 0.05",
        lambda size, _, unmarked: t_test_of_queries(size, unmarked),
    ),
}
"""By the names that schemes give as their `published_rule`."""


def published_thresholds(
    challenge: Challenge, classes: int, unmarked_accuracies: Sequence[float] = ()
) -> dict[str, Thresholds]:
    """What each rule picks. Without the trigger accuracy of any unmarked model, chance stands in for it."""
    for accuracy in unmarked_accuracies:
        check_probability("unmarked accuracy", accuracy)
    baseline = statistics.fmean(unmarked_accuracies or [1 / classes])
    names = {
        "85% of both (Guo and Potkonjak)": "both-85",
        "90% (Li et al.)": "share-90",
        "60% (Ye et al.)": "share-60",
        "30% (Lv et al.)": "share-30",
        "binomial quantile (Rouhani et al.)": "chance-quantile",
        "t-test of queries (Jia et al.)": "t-test",
    }
    picks = {title: RULES[name].thresholds(challenge, classes, baseline) for title, name in names.items()}
    if len(unmarked_accuracies) > 1:
        trigger = t_test_of_models(challenge.trigger_size, unmarked_accuracies)
        picks["t-test of models (Tan et al.)"] = Thresholds(-1, trigger)
    return picks
