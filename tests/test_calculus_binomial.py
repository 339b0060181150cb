import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ptykit.calculus.binomial import log_at_least, log_at_most, quantile
from ptykit.calculus.claim import claim


def log_by_integers(counts, trials, chance):
    hit, miss = chance.numerator, chance.denominator - chance.numerator
    ways = sum(math.comb(trials, count) * hit**count * miss ** (trials - count) for count in counts)
    return math.log(ways) - trials * math.log(chance.denominator) if ways else -math.inf


@pytest.mark.parametrize("chance", [Fraction(1, 1000), Fraction(1, 10), Fraction(1, 2), Fraction(99, 100)], ids=str)
@pytest.mark.parametrize("trials", [1, 20, 256, 600])
def test_tails_match_integer_arithmetic(trials, chance):
    for hits in {*range(0, trials, 1 + trials // 25), trials - 1, trials}:
        above = log_by_integers(range(hits, trials + 1), trials, chance)
        below = log_by_integers(range(hits + 1), trials, chance)
        assert log_at_least(hits, trials, float(chance)) == pytest.approx(above, rel=1e-11, abs=1e-11)
        assert log_at_most(hits, trials, float(chance)) == pytest.approx(below, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("hits", [501_000, 510_600, 510_700, 520_000, 900_000])
def test_tails_of_a_million_trials_match_a_sum_of_every_term(hits):
    expected = special.logsumexp(stats.binom.logpmf(np.arange(hits, 10**6 + 1), 10**6, 0.5))
    assert log_at_least(hits, 10**6, 0.5) == pytest.approx(expected, rel=1e-8)
    assert log_at_most(10**6 - hits, 10**6, 0.5) == pytest.approx(expected, rel=1e-8)


def test_a_tail_near_one_keeps_its_distance_from_one():
    assert log_at_least(1, 100, 0.5) == pytest.approx(-(2.0**-100), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("hits", "trials", "chance", "probability"),
    [(0, 0, 0.3, 1), (1, 0, 0.3, 0), (-2, 5, 0.3, 1), (6, 5, 0.3, 0), (0, 5, 0, 1), (1, 5, 0, 0), (5, 5, 1, 1)],
)
def test_certain_and_impossible_counts(hits, trials, chance, probability):
    assert math.exp(log_at_least(hits, trials, chance)) == probability


@pytest.mark.parametrize(("trials", "chance"), [(-1, 0.5), (5, 1.5), (5, math.nan)])
def test_nonsense_never_becomes_a_probability(trials, chance):
    with pytest.raises(ValueError, match="no binomial distribution"):
        log_at_least(1, trials, chance)


@given(st.sampled_from([1e-9, 0.001, 0.05, 0.499, 0.95, 0.999]), st.integers(1, 5000), st.integers(1, 96))
def test_quantile_matches_scipy(probability, trials, numerator):
    assert quantile(probability, trials, numerator / 97) == stats.binom.ppf(probability, trials, numerator / 97)


def test_quantile_at_the_edges():
    assert quantile(0, 2000, 0.9) == 0
    assert quantile(1, 2000, 0.1) == 2000
    assert quantile(0.5, 1, 0.5) == 0
    assert quantile(0.75, 2, 0.5) == 1
    assert quantile(1e-6, 50, 1.0) == 50
    assert quantile(0.5, 0, 0.3) == 0


def test_claim_needs_counts_above_the_thresholds():
    assert claim(11, 10, 21, 20) is True
    assert claim(11, 10, 20, 20) is False
    assert claim(10, 10, 21, 20) is None
    assert claim(10, 10, 20, 20) is None
    assert claim(0, -1, np.int64(21), 20) is True
    assert claim(0, -1, 0, 0) is False


def test_the_calculus_loads_nothing_heavy():
    code = "import sys, ptykit.workflows.plan, ptykit.calculus.claim; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "ptykit.calculus.binomial" in loaded
    assert not {"scipy.stats", "torch", "onnx", "matplotlib"} & set(loaded)
