"""The threshold rules of earlier watermarking papers, as Section V and Appendix A describe them."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence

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


def published_thresholds(
    challenge: Challenge, classes: int, unmarked_accuracies: Sequence[float] = ()
) -> dict[str, Thresholds]:
    """What each rule picks. Without the trigger accuracy of any unmarked model, chance stands in for it."""
    for accuracy in unmarked_accuracies:
        check_probability("unmarked accuracy", accuracy)
    size = challenge.trigger_size
    baseline = statistics.fmean(unmarked_accuracies or [1 / classes])
    trigger_only = {
        "90% (Li et al.)": fixed_share(size, 90),
        "60% (Ye et al.)": fixed_share(size, 60),
        "30% (Lv et al.)": fixed_share(size, 30),
        "binomial quantile (Rouhani et al.)": binomial_quantile(size, classes),
        "t-test of queries (Jia et al.)": t_test_of_queries(size, baseline),
    }
    if len(unmarked_accuracies) > 1:
        trigger_only["t-test of models (Tan et al.)"] = t_test_of_models(size, unmarked_accuracies)
    test = fixed_share(challenge.test_size, 85) if challenge.test_size else -1
    return {
        "85% of both (Guo and Potkonjak)": Thresholds(test, fixed_share(size, 85)),
        **{name: Thresholds(-1, trigger) for name, trigger in trigger_only.items()},
    }
