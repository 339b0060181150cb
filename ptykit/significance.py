"""How many symbols a mark needs, and what a count of hits proves. All logarithms here are to base 10."""

import math
from bisect import bisect_left

from scipy.special import betaincinv

from ptykit.calculus.binomial import log_at_least, quantile
from ptykit.tensors import Array

DEFAULT_LEVEL = 1e-6
LOG10_EVIDENCE_LEVEL = -80 * math.log10(2)
LEAST_FORGERY_RATE, FORGERY_CONFIDENCE = 0.5, 0.95


def log10_p(hits: int, symbols: int, classes: int, tries: float = 1) -> float:
    """The chance of so many hits from a model that is independent of the labels, in any one of `tries` tries."""
    return min(0.0, log_at_least(hits, symbols, 1 / classes) / math.log(10) + math.log10(tries))


def estimated_threshold(triggers: int, forgery_rate: float, log10_level: float, tries: int = 1) -> int:
    """The lowest N' that makes a mark with chosen labels unforgeable at the level, in the formal paper's sense.

    The paper takes hits to be independent. Triggers that share a pattern are not, so the rate has a wide margin.
    """
    seen = round(forgery_rate * triggers)
    upper = 1.0 if seen >= triggers else float(betaincinv(seen + 1, triggers - seen, FORGERY_CONFIDENCE))
    rate, allowed = max(LEAST_FORGERY_RATE, upper), (log10_level - math.log10(tries)) * math.log(10)
    return bisect_left(range(triggers), True, key=lambda hits: log_at_least(hits + 1, triggers, rate) <= allowed)


def price_of_look(asked: int, symbols: int) -> int:
    """The factor that p pays for a look after `asked` symbols. The inverses sum to under 1 over all looks.

    The last look gets half of the level, and the others share the other half.
    """
    return 2 if asked == symbols else 2 * asked * (asked + 1)


def symbol_count(classes: int, recipients: int, count: int = 64, step: int = 32) -> int:
    """Enough that a copy which lost half its symbols passes the default level 999 times in 1,000, among 100 marks,
    and that one which lost a tenth is still evidence. The search starts from `count`.
    """
    while True:
        hits = count // 2 + quantile(0.001, count // 2, 1 / classes)
        is_evidence = log10_p(math.ceil(0.9 * count), count, classes, recipients) <= LOG10_EVIDENCE_LEVEL
        if is_evidence and log10_p(hits, count, classes, 100 * recipients) <= math.log10(DEFAULT_LEVEL):
            return count
        count += step


def paired_points(lost: Array) -> tuple[float, float]:
    """From what each image lost, the points of accuracy lost and two standard errors of that."""
    return float(100 * lost.sum() / len(lost)), float(200 * lost.std() / math.sqrt(len(lost)))


def honesty_threshold(queries: int, classes: int, share: float) -> int:
    """More hits than guessing gets 999 times in 1,000, and more than `share` of the way from guessing to all."""
    return max(quantile(0.999, queries, 1 / classes), int(queries * (share + (1 - share) / classes)))
