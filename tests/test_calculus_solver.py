import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from ptykit.calculus import rules
from ptykit.calculus.attackers import Extraction, Forgery, General, MarkedModel, RandomAnswers, Rates, Suppression
from ptykit.calculus.claim import claim
from ptykit.calculus.outcomes import Challenge, Thresholds, outcome
from ptykit.calculus.properties import Property, Scenario
from ptykit.calculus.sizing import WINDOW, smallest_challenge
from ptykit.calculus.solver import collisions, solve

VERIFIABLE, ROBUST, UNFORGEABLE = Property


def random_scenario(rng, largest, normal=False):
    model = MarkedModel(rng.uniform(0.6, 1), rng.uniform(0.4, 1), int(rng.choice([2, 3, 10, 1000])))
    q = rng.uniform(0.5, 1)
    thieves = [RandomAnswers(), Suppression(q), Extraction(*rng.random(2)), General(q, *rng.random(4))]
    challenge = Challenge(int(rng.integers(0, largest)), int(rng.integers(1, largest)))
    forger = Forgery(min(1, model.trigger_accuracy * rng.uniform(0, 1.1)))
    return Scenario(model, challenge, thieves[rng.integers(4)], forger, normal)


def where_each_holds(scenario, epsilon):
    """Every pair (N + 1, N'), straight from the theorems."""

    def exceeds(lowest, size, chance):
        thresholds = np.arange(lowest, size + 1)
        if not scenario.normal or size == 0 or chance == 1:
            return stats.binom.sf(thresholds, size, chance)
        approximate = stats.norm.sf(thresholds, size * chance, math.sqrt(size * chance * (1 - chance)))
        return np.select([thresholds < 0, thresholds == size], [1, 0], approximate)

    def tails(rates):
        sizes = scenario.challenge
        return exceeds(-1, sizes.test_size, rates.test)[:, None], exceeds(0, sizes.trigger_size, rates.trigger)

    test, trigger = tails(scenario.model.rates)
    thief_test, thief_trigger = tails(scenario.thief.rates(scenario.model))
    _, forged = tails(Rates(0.5, scenario.forger.k))
    return {
        VERIFIABLE: test * trigger >= 1 - epsilon,
        ROBUST: thief_test * (1 - thief_trigger) <= epsilon,
        UNFORGEABLE: test * forged <= epsilon,
    }


@pytest.mark.parametrize("normal", [False, True])
def test_solver_and_collisions_agree_with_exhaustive_search(normal):
    rng = np.random.default_rng(0)
    seen = set()
    for _ in range(1500):
        scenario, epsilon = random_scenario(rng, 70, normal), rng.choice([0.001, 0.05, 0.2, 0.4, 0.49, 0.7])
        holds = where_each_holds(scenario, epsilon)
        pairs = [(row - 1, column) for row, column in np.argwhere(np.all(list(holds.values()), axis=0)).tolist()]
        assert solve(scenario, epsilon) == max(pairs, key=lambda pair: (pair[1], -pair[0]), default=None)
        subsets = [subset for size in (1, 2, 3) for subset in combinations(Property, size)]
        impossible = [subset for subset in subsets if not np.all([holds[each] for each in subset], axis=0).any()]
        minimal = tuple(subset for subset in impossible if not any(set(other) < set(subset) for other in impossible))
        assert collisions(scenario, epsilon) == minimal
        seen.add(minimal)
    assert len(seen) == 6, "solvable, and every kind of collision"


def test_a_lower_trigger_threshold_can_be_the_one_that_stops_the_forger():
    # A lower N' leaves verifiability room for a higher N, so bisection on N' alone would miss these solutions.
    rng = np.random.default_rng(0)
    found = 0
    for _ in range(600):
        scenario, epsilon = random_scenario(rng, 70), rng.uniform(0.3, 0.6)
        scenario = replace(scenario, forger=Forgery(scenario.model.trigger_accuracy * rng.uniform(0.9, 1)))
        holds = where_each_holds(scenario, epsilon)
        solvable = np.flatnonzero(np.all(list(holds.values()), axis=0).any(axis=0))
        solution = solve(scenario, epsilon)
        assert (solution and solution.trigger) == max(solvable, default=None)
        found += bool(solution and (holds[VERIFIABLE] & holds[ROBUST])[:, solution.trigger + 1].any())
    assert found


@pytest.mark.parametrize("epsilon", [0.05, 2.0**-80, 1e-300])
def test_a_million_of_each_is_solved_to_the_last_hit(epsilon):
    size = 10**6
    scenario = Scenario(MarkedModel(0.9, 0.91, 10), Challenge(size, size), Suppression(0.8), Forgery(0.8))
    test, trigger = solve(scenario, epsilon)
    assert stats.binom.cdf(trigger, size, 0.91) <= epsilon < stats.binom.cdf(trigger + 1, size, 0.91)
    assert stats.binom.sf(test, size, 0.74) <= epsilon < stats.binom.sf(test - 1, size, 0.74)


@pytest.mark.parametrize("normal", [False, True])
def test_a_perfect_model_must_hit_every_trigger(normal):
    scenario = Scenario(MarkedModel(1, 1, 10), Challenge(50, 64), Extraction(1, 1), Forgery(0), normal)
    assert solve(scenario, 1e-9) == (-1, 63)
    assert [scenario.epsilon(each, Thresholds(-1, 63)) for each in Property] == [0, 0, 0]


def test_outcomes_are_those_of_the_claim():
    expected = dict.fromkeys([True, False, None], 0)
    for tests in range(8):
        for triggers in range(6):
            expected[claim(tests, 4, triggers, 2)] += stats.binom.pmf(tests, 7, 0.8) * stats.binom.pmf(triggers, 5, 0.6)
    assert np.exp(outcome(Rates(0.8, 0.6), Challenge(7, 5), Thresholds(4, 2))) == pytest.approx(list(expected.values()))


def test_attackers_rates():
    model = MarkedModel(0.9, 0.7, 10)
    assert RandomAnswers().rates(model) == (0.1, 0.1)
    assert Suppression(0.8).rates(model) == pytest.approx((0.74, 0.22))
    assert Extraction(0.5, 0.25).rates(model) == pytest.approx((0.5, 0.25))
    assert General(0.75, 0.8, 0.6, 0.2, 0.4).rates(model) == pytest.approx((0.7, 0.3))
    assert Forgery(0.3).rates(model) == (0.9, 0.3)


def solvable(scenario, tests, triggers, epsilon):
    return solve(replace(scenario, challenge=Challenge(tests, triggers)), epsilon) is not None


def test_smallest_challenge_matches_exhaustive_search_when_little_is_missing():
    rng = np.random.default_rng(0)
    grew = 0
    for _ in range(40):
        scenario = random_scenario(rng, 20)
        tests, triggers = scenario.challenge.test_size, scenario.challenge.trigger_size
        totals = (total for total in range(WINDOW + 1) for more in range(total + 1)
                  if solvable(scenario, tests + more, triggers + total - more, 0.1))  # fmt: skip
        if (needed := next(totals, None)) is not None:
            found = smallest_challenge(scenario, 0.1)
            assert found.test_size + found.trigger_size == tests + triggers + needed
            assert solvable(scenario, found.test_size, found.trigger_size, 0.1)
            grew += needed > 0
    assert grew > 5


@pytest.mark.parametrize(("q", "k", "grows"), [(0.5, 0.63, (0, 1)), (0.9, 0.56, (1, 0)), (0.9, 0.68, (1, 1))])
def test_smallest_challenge_grows_only_what_is_short(q, k, grows):
    scenario = Scenario(MarkedModel(0.9, 0.7, 2), Challenge(400, 400), Suppression(q), Forgery(k))
    found = smallest_challenge(scenario, 0.03)
    tests, triggers = found.test_size, found.trigger_size
    assert (tests > 400, triggers > 400) == grows
    assert solvable(scenario, tests, triggers, 0.03)
    assert tests == 400 or not solvable(scenario, tests - 1, triggers, 0.03)
    assert triggers == 400 or not solvable(scenario, tests, triggers - 1, 0.03)


@pytest.mark.parametrize(("thief", "k"), [(Suppression(0.5), 0.7), (Suppression(1), 0.6), (Extraction(1, 0), 0.5)])
def test_no_challenge_beats_a_perfect_attacker(thief, k):
    scenario = Scenario(MarkedModel(0.9, 0.7, 2), Challenge(400, 400), thief, Forgery(k))
    assert smallest_challenge(scenario, 0.05) is None


def test_binomial_quantile_rule():
    assert rules.binomial_quantile(20, 10) == 7
    assert stats.binom.sf(7, 20, 0.1) <= 0.001 < stats.binom.sf(6, 20, 0.1)


@pytest.mark.parametrize(("size", "unmarked"), [(30, 0.1), (100, 0.02), (100, 0.5), (1000, 0.001)])
def test_t_test_of_queries_is_the_last_count_that_is_not_significant(size, unmarked):
    def p_value(hits):
        return stats.ttest_1samp(np.arange(size) < hits, unmarked, alternative="greater").pvalue

    threshold = rules.t_test_of_queries(size, unmarked)
    assert p_value(threshold) >= 0.05 > p_value(threshold + 1)


def test_t_test_of_models_is_the_last_count_that_is_not_significant():
    accuracies = [0.02, 0.11, 0.07, 0.13, 0.05]
    threshold = rules.t_test_of_models(100, accuracies)
    p_values = [stats.ttest_1samp(accuracies, (threshold + more) / 100, alternative="less").pvalue for more in (0, 1)]
    assert p_values[0] >= 0.05 > p_values[1]
    assert rules.t_test_of_models(100, [0.29, 0.29]) == 29
