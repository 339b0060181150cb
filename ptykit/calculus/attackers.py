"""Whoever answers a challenge, reduced to two numbers: how often they match a test label and a trigger label."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

from ptykit.calculus.limits import check_count, check_probability


class Rates(NamedTuple):
    """The chance of a hit on one test input and on one trigger: p1 and p2 of Theorem 2."""

    test: float
    trigger: float


@dataclass(frozen=True)
class MarkedModel:
    """All that the calculus needs to know of a marked classifier."""

    test_accuracy: float
    trigger_accuracy: float
    classes: int

    def __post_init__(self) -> None:
        check_probability("test accuracy", self.test_accuracy)
        check_probability("trigger accuracy", self.trigger_accuracy)
        check_count("the number of classes", self.classes, 2)

    @property
    def rates(self) -> Rates:
        """Its rates when nobody interferes."""
        return Rates(self.test_accuracy, self.trigger_accuracy)

    @property
    def chance(self) -> float:
        return 1 / self.classes


@dataclass(frozen=True)
class RandomAnswers:
    """A thief who answers every query with a uniformly random label (Propositions 1 and 2)."""

    def rates(self, model: MarkedModel) -> Rates:
        return Rates(model.chance, model.chance)


@dataclass(frozen=True)
class General:
    """The thief of Theorem 3, who guesses whether each query is a test input or a trigger, rightly with chance q.

    The other fields are the chance of a hit after that guess.
    """

    q: float
    q11: float  # a test input taken for a test input
    q12: float  # a trigger taken for a test input
    q21: float  # a trigger taken for a trigger
    q22: float  # a test input taken for a trigger

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_probability(f"the general attacker's {name}", value, lowest=0.5 if name == "q" else 0)

    def rates(self, model: MarkedModel) -> Rates:
        return Rates(_mix(self.q, self.q11, self.q22), _mix(self.q, self.q21, self.q12))


@dataclass(frozen=True)
class Suppression:
    """A thief who tells triggers from test inputs with chance q, and answers suspected ones at random (Example 1)."""

    q: float

    def __post_init__(self) -> None:
        check_probability("suppression's q", self.q, lowest=0.5)

    def rates(self, model: MarkedModel) -> Rates:
        return General(self.q, model.test_accuracy, model.trigger_accuracy, model.chance, model.chance).rates(model)


@dataclass(frozen=True)
class Extraction:
    """A copy that keeps q1 of the model's test answers and q2 of its trigger answers, and guesses the rest (Example 2).

    Fine-tuning and pruning have the same form.
    """

    q1: float
    q2: float

    def __post_init__(self) -> None:
        check_probability("extraction's q1", self.q1)
        check_probability("extraction's q2", self.q2)

    def rates(self, model: MarkedModel) -> Rates:
        return Rates(
            _mix(self.q1, model.test_accuracy, model.chance), _mix(self.q2, model.trigger_accuracy, model.chance)
        )


@dataclass(frozen=True)
class Forgery:
    """A false claimant with the real test inputs, and triggers that the model matches at a rate up to k (Theorem 4)."""

    k: float

    def __post_init__(self) -> None:
        check_probability("forgery's k", self.k)

    def rates(self, model: MarkedModel) -> Rates:
        return Rates(model.test_accuracy, self.k)


Thief = RandomAnswers | Suppression | Extraction | General


def _mix(share: float, rate: float, other_rate: float) -> float:
    return share * rate + (1 - share) * other_rate
