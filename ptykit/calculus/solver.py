"""The thresholds of Section IV-E, found by bisection in place of the paper's search over every pair.

Each property is monotone in each threshold:

                            raising N    raising N'
    verifiability           harms        harms
    robust verifiability    helps        harms
    unforgeability          helps        helps
"""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass

from ptykit.calculus.limits import check_epsilon
from ptykit.calculus.outcomes import Thresholds
from ptykit.calculus.properties import Property, Scenario

VERIFIABLE, ROBUST, UNFORGEABLE = Property


def solve(scenario: Scenario, epsilon: float) -> Thresholds | None:
    """The highest N', and for it the lowest N, with which all three properties hold. None if there is no such pair."""
    return _Search(scenario, epsilon, tuple(Property)).best()


def collisions(scenario: Scenario, epsilon: float) -> tuple[tuple[Property, ...], ...]:
    """Each set of properties that no thresholds meet, though any smaller part of it can be met. Empty if solvable."""
    # Verifiability is in every such set: a verifier that is always inconclusive has the other two.
    candidates = [(VERIFIABLE,), (VERIFIABLE, ROBUST), (VERIFIABLE, UNFORGEABLE), tuple(Property)]
    found: list[tuple[Property, ...]] = []
    for wanted in candidates:
        explained = any(set(smaller) < set(wanted) for smaller in found)
        if not explained and _Search(scenario, epsilon, wanted).best() is None:
            found.append(wanted)
    return tuple(found)


@dataclass(frozen=True)
class _Search:
    scenario: Scenario
    epsilon: float
    wanted: Collection[Property]

    def __post_init__(self) -> None:
        check_epsilon(self.epsilon)

    def best(self) -> Thresholds | None:
        # Lowering N' only raises the N that unforgeability needs, and that N in turn caps N'. So each round rules out
        # pairs for good, and the first pair that survives is the best.
        test, trigger = -1, self.scenario.challenge.trigger_size - 1
        while (trigger := self.highest_verifiable(test, trigger)) >= 0:
            needed = self.lowest_test(UNFORGEABLE, trigger, test)
            if needed > test:
                test = needed
                continue
            robust = Thresholds(self.lowest_test(ROBUST, trigger, test), trigger)
            if self.holds(VERIFIABLE, *robust):
                return robust
            trigger = self.highest_verifiable_and_robust(test, trigger)
        return None

    def holds(self, property_: Property, test: int, trigger: int) -> bool:
        return property_ not in self.wanted or self.scenario.holds(property_, Thresholds(test, trigger), self.epsilon)

    def lowest_test(self, property_: Property, trigger: int, floor: int) -> int:
        """The lowest N from `floor` up that gives the property. N = the test size always does."""
        if self.holds(property_, floor, trigger):
            return floor
        size = self.scenario.challenge.test_size
        return bisect_left(range(size), True, lo=floor + 1, key=lambda test: self.holds(property_, test, trigger))

    def highest_verifiable(self, test: int, ceiling: int) -> int:
        """The highest N' up to `ceiling` that is verifiable at this N, or -1."""
        if ceiling < 0 or self.holds(VERIFIABLE, test, ceiling):
            return ceiling
        return bisect_left(range(ceiling), True, key=lambda trigger: not self.holds(VERIFIABLE, test, trigger)) - 1

    def highest_verifiable_and_robust(self, floor: int, failing: int) -> int:
        """The highest N' below `failing` for which some N from `floor` up gives both properties, or -1."""

        def fails(trigger: int) -> bool:
            return not self.holds(VERIFIABLE, self.lowest_test(ROBUST, trigger, floor), trigger)

        return bisect_left(range(failing), True, key=fails) - 1
