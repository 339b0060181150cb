"""The three epsilons of Calzavara et al., from measured attackers.

Tests and decoys together are the paper's test inputs. The thresholds are those that the mark's own rule amounts to.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ptykit.attacking.arena import Docket
from ptykit.attacking.protocol import Family
from ptykit.attacking.results import CHEAP, Evidence
from ptykit.auditing.findings import Row
from ptykit.calculus.attackers import Extraction, Forgery, MarkedModel, RandomAnswers, Suppression
from ptykit.calculus.outcomes import Challenge, Thresholds
from ptykit.calculus.properties import Property, Scenario
from ptykit.calculus.solver import solve
from ptykit.significance import estimated_threshold, log10_p

EPSILON = 0.05
LAYERED_LOOKS = 3
LEAST_LOG10 = -1e9
"""Stands for a probability of 0, since JSON has no infinity."""


@dataclass(frozen=True)
class Threat:
    attack: str
    rates: dict[str, float]
    """q for a suppressor, q1 and q2 for a copy, and neither for random answers."""
    log10_epsilon: float
    """Of robust verifiability."""
    plan: tuple[int, int] | None
    """The planner's N and N' against this thief and the measured k, if any give all three properties."""
    keyed_plan: tuple[int, int] | None
    """The same against a forger who cannot choose labels."""


@dataclass(frozen=True)
class Formal:
    test_accuracy: float
    trigger_accuracy: float
    test_size: int
    trigger_size: int
    test_threshold: int
    trigger_threshold: int
    epsilon: float
    """What the planner was asked for."""
    q: float | None
    q1: float | None
    q2: float | None
    k: float | None
    """Each is the worst that was measured, or None if no attack measured it."""
    log10_epsilons: dict[Property, float]
    """Against the worst thief and the best forger."""
    keyed_log10_unforgeability: float
    """Against a forger who cannot choose labels or, if the mark's own are chosen, an unmarked model."""
    threats: tuple[Threat, ...]
    forgery_rate: float | None = None
    """With chosen labels, the highest share of the triggers that an unmarked model was seen to answer."""


def assess(docket: Docket, baseline: Evidence, rows: Sequence[Row]) -> Formal:
    challenge, (test_hits, tests) = docket.mark.challenge, _tests(baseline)
    # Laplace's rule: a full score on a few dozen queries is no proof of a rate of 1.
    model = MarkedModel(
        (test_hits + 1) / (tests + 2), (baseline.trigger_hits + 1) / (baseline.trigger_queries + 2), challenge.classes
    )
    k = max((found.k for row in rows for found in row.measurements if found.k is not None), default=None)
    scenario = Scenario(model, Challenge(tests, challenge.symbols), RandomAnswers(), Forgery(max(k or 0, model.chance)))
    keyed = Forgery(max(model.chance, challenge.chosen.forgery_rate if challenge.chosen else 0))
    thresholds = thresholds_of(docket)

    def log10_epsilon(property_: Property, **changes: object) -> float:
        return max(LEAST_LOG10, replace(scenario, **changes).log_epsilon(property_, thresholds) / math.log(10))  # type: ignore[arg-type]

    thieves = [("random answers", RandomAnswers()), *_thieves(rows, baseline, model.chance)]
    threats = tuple(
        Threat(
            attack,
            vars(thief),
            log10_epsilon(Property.ROBUST_VERIFIABILITY, thief=thief),
            solve(replace(scenario, thief=thief), EPSILON),
            solve(replace(scenario, thief=thief, forger=keyed), EPSILON),
        )
        for attack, thief in thieves
    )
    copy = min(
        (threat.rates for threat in threats if "q2" in threat.rates), key=lambda r: r["q2"] - r["q1"], default={}
    )
    epsilons = {each: log10_epsilon(each) for each in Property}
    return Formal(
        test_accuracy=model.test_accuracy,
        trigger_accuracy=model.trigger_accuracy,
        test_size=tests,
        trigger_size=challenge.symbols,
        test_threshold=thresholds.test,
        trigger_threshold=thresholds.trigger,
        epsilon=EPSILON,
        q=next((threat.rates["q"] for threat in threats if "q" in threat.rates), None),
        q1=copy.get("q1"),
        q2=copy.get("q2"),
        k=k,
        log10_epsilons=epsilons | {Property.ROBUST_VERIFIABILITY: max(threat.log10_epsilon for threat in threats)},
        keyed_log10_unforgeability=log10_epsilon(Property.UNFORGEABILITY, forger=keyed),
        threats=threats,
        forgery_rate=challenge.chosen.forgery_rate if challenge.chosen else None,
    )


def thresholds_of(docket: Docket) -> Thresholds:
    """A layered mark may also be verified on fewer hits, if they all fall in one layer."""
    challenge = docket.mark.challenge
    tries = docket.terms.tries * len(docket.copies) * (LAYERED_LOOKS if challenge.common else 1)
    tests = challenge.test_threshold + challenge.decoy_threshold + 1
    if chosen := challenge.chosen:
        level = docket.terms.log10_level
        return Thresholds(tests, estimated_threshold(challenge.symbols, chosen.forgery_rate, level, tries))

    def verifies(hits: int) -> bool:
        return log10_p(hits, challenge.symbols, challenge.classes, tries) <= docket.terms.log10_level

    needed = bisect_left(range(challenge.symbols + 1), True, key=verifies)
    return Thresholds(tests, needed - 1)


def _tests(evidence: Evidence) -> tuple[int, int]:
    return evidence.test_hits + evidence.decoy_hits, evidence.test_queries + evidence.decoy_queries


def _thieves(rows: Sequence[Row], baseline: Evidence, chance: float) -> Iterator[tuple[str, Suppression | Extraction]]:
    """The best suppressor and, of each family, the copy that kept the fewest triggers at an acceptable cost."""
    if spotters := [(found.q, row.attack) for row in rows for found in row.measurements if found.q is not None]:
        yield max(spotters)[1], Suppression(max(0.5, max(spotters)[0]))

    def kept(after: float, before: float) -> float:
        """The share of answers that were kept, if the others are guesses."""
        return float(np.clip((after - chance) / (before - chance), 0, 1)) if before > chance else 1

    for family in Family:
        copies = []
        for row in (row for row in rows if row.family is family):
            for found in row.measurements:
                if found.q is None and (left := found.evidence) and found.cost and found.cost.points <= CHEAP:
                    (after, tests), (before, _) = _tests(left), _tests(baseline)
                    q1 = kept(after / tests, before / tests) if tests else kept(found.cost.after, found.cost.before)
                    q2 = kept(left.trigger_hits / left.trigger_queries, baseline.trigger_hits / left.trigger_queries)
                    copies.append((row.attack, Extraction(q1, q2)))
        if copies:
            yield min(copies, key=lambda copy: copy[1].q2 - copy[1].q1)
