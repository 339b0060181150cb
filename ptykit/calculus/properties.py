"""The three security properties, and the epsilon with which given thresholds meet each."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ptykit.calculus.attackers import Forgery, MarkedModel, Rates, Thief
from ptykit.calculus.outcomes import Challenge, Thresholds, outcome


class Property(StrEnum):
    VERIFIABILITY = "verifiability"
    ROBUST_VERIFIABILITY = "robust_verifiability"
    UNFORGEABILITY = "unforgeability"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


@dataclass(frozen=True)
class Scenario:
    """A marked model, its challenge, and the attackers that it should withstand."""

    model: MarkedModel
    challenge: Challenge
    thief: Thief
    forger: Forgery
    normal: bool = False

    def log_epsilon(self, property_: Property, thresholds: Thresholds) -> float:
        """The natural logarithm of the probability that the property is broken."""
        results = outcome(self.rates[property_], self.challenge, thresholds, normal=self.normal)
        if property_ is Property.VERIFIABILITY:
            return results.log_not_true  # Corollaries 1 and 2
        if property_ is Property.ROBUST_VERIFIABILITY:
            return results.log_false  # Propositions 1 and 2, Theorem 3
        return results.log_true  # Theorem 4

    def epsilon(self, property_: Property, thresholds: Thresholds) -> float:
        return math.exp(self.log_epsilon(property_, thresholds))

    def holds(self, property_: Property, thresholds: Thresholds, epsilon: float) -> bool:
        return self.log_epsilon(property_, thresholds) <= math.log(epsilon)

    @cached_property
    def rates(self) -> dict[Property, Rates]:
        """The hit rates in the verification that each property speaks of."""
        return {
            Property.VERIFIABILITY: self.model.rates,
            Property.ROBUST_VERIFIABILITY: self.thief.rates(self.model),
            Property.UNFORGEABILITY: self.forger.rates(self.model),
        }
