"""Exact binomial tails, as natural logarithms so that they never underflow."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import betainc, betaincc

# Below this the incomplete beta function nears underflow, and the tail is summed in log space instead.
_DEEP_TAIL = 1e-100
_LOG_NEGLIGIBLE = -40.0


def log_at_least(hits: int, trials: int, chance: float) -> float:
    """log P[X >= hits] for X ~ Binomial(trials, chance)."""
    return log_split(hits - 1, trials, chance)[1]


def log_at_most(hits: int, trials: int, chance: float) -> float:
    """log P[X <= hits] for X ~ Binomial(trials, chance)."""
    return log_split(hits, trials, chance)[0]


def log_split(threshold: int, trials: int, chance: float) -> tuple[float, float]:
    """log P[X <= threshold] and log P[X > threshold], each to full precision however close the other is to 0."""
    if trials < 0 or not 0 <= chance <= 1:
        raise ValueError(f"no binomial distribution has {trials} trials at chance {chance}")
    if threshold >= trials or (chance == 0 and threshold >= 0):
        return 0.0, -math.inf
    if threshold < 0 or chance == 1:
        return -math.inf, 0.0
    log_hit, log_miss = math.log(chance), math.log1p(-chance)
    above = float(betainc(threshold + 1, trials - threshold, chance))
    if above <= 0.5:
        log_above = math.log(above) if above > _DEEP_TAIL else _log_far_tail(threshold + 1, trials, log_hit, log_miss)
        return math.log1p(-above), log_above
    below = float(betaincc(threshold + 1, trials - threshold, chance))
    log_below = math.log(below) if below > _DEEP_TAIL else _log_far_tail(trials - threshold, trials, log_miss, log_hit)
    return log_below, math.log1p(-below)


def quantile(probability: float, trials: int, chance: float) -> int:
    """The smallest k with P[X <= k] >= probability."""
    if not 0 <= probability <= 1:
        raise ValueError(f"{probability} is not a probability")
    if probability == 0:
        return 0

    def reached(hits: int) -> bool:
        log_below, log_above = log_split(hits, trials, chance)
        if probability <= 0.5:
            return log_below >= math.log(probability)
        return log_above <= (math.log1p(-probability) if probability < 1 else -math.inf)

    return bisect_left(range(trials + 1), True, key=reached)


def _log_far_tail(first: int, trials: int, log_hit: float, log_miss: float) -> float:
    """log P[X >= first], far above the mean, where the terms shrink faster than a geometric series."""
    misses = trials - first
    log_ways = math.lgamma(trials + 1) - math.lgamma(first + 1) - math.lgamma(misses + 1)
    log_first_term = log_ways + first * log_hit + misses * log_miss
    if misses == 0:
        return log_first_term
    log_odds = log_hit - log_miss
    log_first_ratio = math.log(misses / (first + 1)) + log_odds
    steps = np.arange(min(misses, math.ceil(_LOG_NEGLIGIBLE / log_first_ratio)))
    log_ratios = np.log((misses - steps) / (first + 1 + steps)) + log_odds
    return log_first_term + math.log1p(np.exp(np.cumsum(log_ratios)).sum())
