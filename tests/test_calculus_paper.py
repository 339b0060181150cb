"""Every number that "Formal Foundations of Trigger-Based Watermarking" prints in its tables and examples."""

import math
from dataclasses import replace

import pytest

from ptykit.calculus.attackers import Extraction, Forgery, MarkedModel, RandomAnswers, Suppression
from ptykit.calculus.outcomes import Challenge, Thresholds
from ptykit.calculus.properties import Property, Scenario
from ptykit.calculus.rules import published_thresholds
from ptykit.calculus.solver import solve

VERIFIABLE, ROBUST, UNFORGEABLE = Property

# Tables I and V share these: accuracies, triggers, "Empirical" thresholds, the ticks for the three properties,
# "Formal" N by q (Table I) or q1 (Table V), and "Formal" N'.
ROWS = {
    "Guo FMNIST": (0.90, 0.91, 10_000, (8500, 8500), "✓✓✓", {0.5: 5083, 0.8: 7473}, 9052),
    "Guo CIFAR10": (0.89, 0.92, 10_000, (8500, 8500), "✓✓✓", {0.5: 5033, 0.8: 7393}, 9155),
    "Li FMNIST": (0.90, 0.99, 600, (-1, 540), "✓✗✓", {0.5: 5083, 0.8: 7473}, 589),
    "Li CIFAR10": (0.91, 0.96, 500, (-1, 450), "✓✗✓", {0.5: 5133, 0.8: 7552}, 472),
    "Tan FMNIST": (0.92, 0.99, 100, (-1, 11), "✓✓✗", {0.5: 5183, 0.8: 7631}, 97),
    "Tan CIFAR10": (0.88, 0.99, 100, (-1, 4), "✓✓✗", {0.5: 4983, 0.8: 7314}, 97),
}
TABLE_III = {0.5: "✓✓✓✓✗", 0.6: "✓✓✓✓✗", 0.7: "✓✓✓✓✗", 0.8: "✓✓✓✓✗", 0.9: "✓✓✗✗✗"}
TABLE_IV = {0.5: "✓✓✓✓✓", 0.6: "✓✓✓✓✓", 0.7: "✓✓✓✓✓", 0.8: "✓✓✓✓✓", 0.9: "✓✓✓✗✗"}

RUNNING = Scenario(MarkedModel(0.9, 0.7, 2), Challenge(400, 400), RandomAnswers(), Forgery(0.5), normal=True)
TRIGGERS_ONLY = replace(RUNNING, challenge=Challenge(0, 800))


def ticks(results):
    return "".join("✓" if result else "✗" for result in results)


def row_scenario(row, thief, k):
    test_accuracy, trigger_accuracy, triggers = ROWS[row][:3]
    return Scenario(MarkedModel(test_accuracy, trigger_accuracy, 10), Challenge(10_000, triggers), thief, k, True)


def check_row(row, thief, strength, k):
    empirical, printed_ticks, formal_test, formal_trigger = ROWS[row][3:]
    scenario = row_scenario(row, thief, Forgery(k))
    assert ticks(scenario.holds(each, Thresholds(*empirical), 0.05) for each in Property) == printed_ticks
    assert solve(scenario, 0.05) == (formal_test[strength], formal_trigger)


@pytest.mark.parametrize("k", [0.5, 0.8])
@pytest.mark.parametrize("q", [0.5, 0.8])
@pytest.mark.parametrize("row", ROWS)
def test_table_i(row, q, k):
    check_row(row, Suppression(q), q, k)


@pytest.mark.parametrize("k", [0.5, 0.8])
@pytest.mark.parametrize("q2", [0.2, 0.8])
@pytest.mark.parametrize("q1", [0.5, 0.8])
@pytest.mark.parametrize("row", ROWS)
def test_table_v(row, q1, q2, k):
    check_row(row, Extraction(q1, q2), q1, k)


@pytest.mark.parametrize("row", [row for row in ROWS if not row.startswith("Tan")])
def test_fixed_shares_give_the_empirical_column(row):
    # Tan et al.'s 11 and 4 come from accuracies of unmarked models that the paper does not print.
    rule = "85% of both (Guo and Potkonjak)" if row.startswith("Guo") else "90% (Li et al.)"
    assert published_thresholds(Challenge(10_000, ROWS[row][2]), 10)[rule] == ROWS[row][3]


def appendix_b(q, k, epsilon):
    return solve(replace(RUNNING, thief=Suppression(q), forger=Forgery(k)), epsilon)


@pytest.mark.parametrize(("table", "epsilon"), [(TABLE_III, 0.03), (TABLE_IV, 0.1)], ids=["III", "IV"])
def test_tables_iii_and_iv(table, epsilon):
    assert {q: ticks(appendix_b(q, k, epsilon) for k in (0.35, 0.42, 0.49, 0.56, 0.63)) for q in table} == table


def test_solutions_quoted_in_appendix_b():
    assert appendix_b(0.5, 0.56, 0.03) == (298, 262)
    assert appendix_b(0.5, 0.63, 0.1) == (292, 268)


def test_the_approximation_breaks_its_promise_at_97_of_100():
    exact = replace(row_scenario("Tan FMNIST", Suppression(0.5), Forgery(0.5)), normal=False)
    assert exact.epsilon(VERIFIABLE, Thresholds(5183, 97)) == pytest.approx(0.079, abs=5e-4)
    assert solve(exact, 0.05).trigger == 96


def test_example_3():
    failure = [TRIGGERS_ONLY.epsilon(VERIFIABLE, Thresholds(-1, trigger)) for trigger in range(801)]
    assert failure[500] < 1e-5
    assert failure[600] > 0.998
    assert failure == sorted(failure)
    assert failure[570] == pytest.approx((1 + math.erf(10 / math.sqrt(2 * 800 * 0.7 * 0.3))) / 2)


def test_example_5():
    failure = {trigger: TRIGGERS_ONLY.epsilon(ROBUST, Thresholds(-1, trigger)) for trigger in (400, 440, 500)}
    assert failure[500] > 1 - 1e-9
    # The text has it near 1 from 400 on. That is the middle of the rise.
    assert failure[400] == pytest.approx(0.5)
    assert failure[440] > 0.99


def success(at):
    return 1 - RUNNING.epsilon(VERIFIABLE, at)


def refuted_by(thief):
    return lambda at: replace(RUNNING, thief=thief).epsilon(ROBUST, at)


def forged_with(k):
    return lambda at: replace(RUNNING, forger=Forgery(k)).epsilon(UNFORGEABLE, at)


@pytest.mark.parametrize(
    ("probability", "side", "printed", "computed"),
    [
        pytest.param(success, "below", (350, 275), (360, 280), id="4"),
        pytest.param(refuted_by(RandomAnswers()), "above", (200, 200), (200, 200), id="6"),
        pytest.param(refuted_by(Suppression(0.5)), "above", (275, 250), (280, 240), id="7a"),
        pytest.param(refuted_by(Suppression(0.9)), "above", (350, 200), (344, 208), id="7b"),
        pytest.param(refuted_by(Extraction(0.6, 0.9)), "above", (300, 275), (296, 272), id="8a"),
        pytest.param(refuted_by(Extraction(0.9, 0.2)), "above", (350, 225), (344, 216), id="8b"),
        pytest.param(forged_with(0.5), "below", (350, 200), (360, 200), id="9a"),
        pytest.param(forged_with(0.65), "below", (350, 250), (360, 260), id="9b"),
    ],
)
def test_regions_of_the_examples(probability, side, printed, computed):
    """The paper gives each region's corner to the nearest 25. An edge is where the probability is one half."""
    inward = 1 if side == "above" else -1
    test, trigger = printed[0] - 50, printed[1] + 50 * inward
    assert probability(Thresholds(test, trigger)) > 0.999
    assert probability(Thresholds(test + 90, trigger)) < 0.001
    assert probability(Thresholds(test, trigger - 100 * inward)) < 0.001
    test_edge = min(range(400), key=lambda each: abs(probability(Thresholds(each, trigger)) - 0.5))
    trigger_edge = min(range(400), key=lambda each: abs(probability(Thresholds(test, each)) - 0.5))
    assert (test_edge, trigger_edge) == computed
    assert (25 * round(test_edge / 25), 25 * round(trigger_edge / 25)) == printed


def test_the_advice_of_example_4_lies_on_the_slope():
    assert success(Thresholds(350, 275)) == pytest.approx(0.67, abs=0.005)


def test_the_advice_of_example_9_does_not_stop_its_stronger_forger():
    forged = forged_with(0.65)
    assert forged(Thresholds(300, 250)) == pytest.approx(0.85, abs=0.005)
    assert forged(Thresholds(300, 275)) > 0.05 >= forged(Thresholds(300, 276))
