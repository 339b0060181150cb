"""How likely each result of Algorithm 1 is (Theorems 1 and 2)."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from scipy.special import log_ndtr

from ptykit.calculus.attackers import Rates
from ptykit.calculus.binomial import log_split
from ptykit.calculus.limits import check_count


class Thresholds(NamedTuple):
    """N and N': the counts of test and trigger hits that must be exceeded. N = -1 ignores the test inputs."""

    test: int
    trigger: int


@dataclass(frozen=True)
class Challenge:
    """How many independent trials of each kind a verification makes."""

    test_size: int
    trigger_size: int

    def __post_init__(self) -> None:
        check_count("test size", self.test_size, 0)
        check_count("trigger size", self.trigger_size, 1)

    def check(self, thresholds: Thresholds) -> None:
        check_count("test threshold", thresholds.test, -1, self.test_size)
        check_count("trigger threshold", thresholds.trigger, 0, self.trigger_size)


class Outcome(NamedTuple):
    """Natural logarithms of the probabilities that `claim` returns True, False and None."""

    log_true: float
    log_false: float
    log_inconclusive: float

    @property
    def log_not_true(self) -> float:
        # Summed, because 1 - P[True] would round every small failure rate to 0.
        larger, smaller = max(self[1:]), min(self[1:])
        return larger if smaller == -math.inf else min(0.0, larger + math.log1p(math.exp(smaller - larger)))


def outcome(rates: Rates, challenge: Challenge, thresholds: Thresholds, *, normal: bool = False) -> Outcome:
    """Theorem 2. With a test threshold of -1 it is Theorem 1."""
    test_fails, test_passes = _log_split(thresholds.test, challenge.test_size, rates.test, normal)
    trigger_fails, trigger_passes = _log_split(thresholds.trigger, challenge.trigger_size, rates.trigger, normal)
    return Outcome(test_passes + trigger_passes, test_passes + trigger_fails, test_fails)


@lru_cache(maxsize=1 << 16)
def _log_split(threshold: int, trials: int, chance: float, normal: bool) -> tuple[float, float]:
    """The exact split, or the paper's Equation 2, which has no continuity correction."""
    certain = not (0 <= threshold < trials and 0 < chance < 1)
    if certain or not normal:
        return log_split(threshold, trials, chance)
    z = (threshold - trials * chance) / math.sqrt(trials * chance * (1 - chance))
    return float(log_ndtr(z)), float(log_ndtr(-z))
