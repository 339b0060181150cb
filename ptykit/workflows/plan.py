"""Choose or assess the thresholds of Algorithm 1."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ptykit.calculus.attackers import Extraction, Forgery, General, MarkedModel, RandomAnswers, Suppression, Thief
from ptykit.calculus.outcomes import Challenge, Thresholds
from ptykit.calculus.properties import Property, Scenario
from ptykit.calculus.rules import published_thresholds
from ptykit.calculus.sizing import smallest_challenge
from ptykit.calculus.solver import collisions, solve
from ptykit.errors import InputError


@dataclass(frozen=True)
class Assessment:
    """How well one pair of thresholds gives each property."""

    thresholds: Thresholds
    log10_epsilons: dict[Property, float]
    broken: tuple[Property, ...]

    @classmethod
    def of(cls, scenario: Scenario, thresholds: Thresholds, epsilon: float) -> "Assessment":
        return cls(
            thresholds,
            {each: scenario.log_epsilon(each, thresholds) / math.log(10) for each in Property},
            tuple(each for each in Property if not scenario.holds(each, thresholds, epsilon)),
        )

    @property
    def epsilons(self) -> dict[Property, float]:
        return {each: 10**exponent for each, exponent in self.log10_epsilons.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "test_threshold": self.thresholds.test,
            "trigger_threshold": self.thresholds.trigger,
            "epsilons": self.epsilons,
            # JSON has no infinity, so the logarithm of exactly 0 is null.
            "log10_epsilons": {each: None if math.isinf(log) else log for each, log in self.log10_epsilons.items()},
            "broken": self.broken,
        }


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    epsilon: float
    given: Assessment | None  # the caller's thresholds
    solution: Assessment | None  # the solver's
    exact: Assessment | None  # under the normal approximation, what the plan's thresholds really give
    collisions: tuple[tuple[Property, ...], ...]
    smallest_challenge: Challenge | None
    rules: dict[str, Assessment]

    @property
    def chosen(self) -> Assessment | None:
        return self.given or self.solution

    @property
    def feasible(self) -> bool:
        """Whether the plan's thresholds, given or found, meet all three properties."""
        return self.chosen is not None and not self.chosen.broken

    @property
    def test_threshold(self) -> int | None:
        return self.chosen.thresholds.test if self.chosen else None

    @property
    def trigger_threshold(self) -> int | None:
        return self.chosen.thresholds.trigger if self.chosen else None

    def as_json(self) -> dict[str, Any]:
        unsolved = dict.fromkeys(["test_threshold", "trigger_threshold", "epsilons", "log10_epsilons", "broken"])
        return {
            "feasible": self.feasible,
            **(self.chosen.as_json() if self.chosen else unsolved),
            "epsilon": self.epsilon,
            "normal": self.scenario.normal,
            "solution": self.solution.as_json() if self.solution else None,
            "exact": self.exact.as_json() if self.exact else None,
            "collisions": self.collisions,
            "smallest_challenge": asdict(self.smallest_challenge) if self.smallest_challenge else None,
            "rules": {name: assessment.as_json() for name, assessment in self.rules.items()},
        }


def plan(
    *,
    test_accuracy: float,
    trigger_accuracy: float,
    test_size: int,
    trigger_size: int,
    classes: int,
    forgery: float,
    epsilon: float = 0.05,
    suppression: float | None = None,
    extraction: tuple[float, float] | None = None,
    random: bool = False,
    general: tuple[float, float, float, float, float] | None = None,
    test_threshold: int | None = None,
    trigger_threshold: int | None = None,
    unmarked_accuracy: Sequence[float] = (),
    normal: bool = False,
    plot: Path | None = None,
) -> Plan:
    """Find N and N' against one thief and a forger, or assess the thresholds given."""
    scenario = Scenario(
        MarkedModel(test_accuracy, trigger_accuracy, classes),
        Challenge(test_size, trigger_size),
        _thief(suppression, extraction, random, general),
        Forgery(forgery),
        normal,
    )
    given = _given_thresholds(scenario.challenge, test_threshold, trigger_threshold)
    rules = published_thresholds(scenario.challenge, classes, unmarked_accuracy)
    solution = solve(scenario, epsilon)
    chosen = given or solution
    if plot is not None:
        from ptykit.plots import save_regions

        save_regions(Path(plot), scenario, epsilon, chosen)
    return Plan(
        scenario=scenario,
        epsilon=epsilon,
        given=Assessment.of(scenario, given, epsilon) if given else None,
        solution=Assessment.of(scenario, solution, epsilon) if solution else None,
        exact=Assessment.of(replace(scenario, normal=False), chosen, epsilon) if normal and chosen else None,
        collisions=() if solution else collisions(scenario, epsilon),
        smallest_challenge=None if solution else smallest_challenge(scenario, epsilon),
        rules={name: Assessment.of(scenario, thresholds, epsilon) for name, thresholds in rules.items()},
    )


def _thief(
    suppression: float | None, extraction: Sequence[float] | None, random: bool, general: Sequence[float] | None
) -> Thief:
    named: list[Thief] = [RandomAnswers()] if random else []
    if suppression is not None:
        named.append(Suppression(suppression))
    if extraction is not None:
        named.append(Extraction(*extraction))
    if general is not None:
        named.append(General(*general))
    if len(named) != 1:
        raise InputError(
            "Name exactly one thief: --suppression Q, --extraction Q1 Q2, --random or --general Q Q11 Q12 Q21 Q22."
        )
    return named[0]


def _given_thresholds(challenge: Challenge, test: int | None, trigger: int | None) -> Thresholds | None:
    if test is None and trigger is None:
        return None
    if test is None and challenge.test_size == 0:
        test = -1
    if test is None or trigger is None:
        raise InputError(
            "Give both --test-threshold and --trigger-threshold, or neither. "
            "A test threshold of -1 ignores the test inputs."
        )
    thresholds = Thresholds(test, trigger)
    challenge.check(thresholds)
    return thresholds
