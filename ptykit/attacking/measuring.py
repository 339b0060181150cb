"""Measure the accuracy that a thief lost and the evidence that is left."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ptykit.attacking.arena import Arena, Benchmark, Docket
from ptykit.attacking.chain import Haul
from ptykit.attacking.protocol import Attack, Family, Scorer
from ptykit.attacking.results import CHEAP, Cost, Evidence, Measurement, Outcome
from ptykit.attacking.scoring import scorer
from ptykit.judging.inquiry import inquire
from ptykit.protocols import Verdict
from ptykit.significance import paired_points
from ptykit.tensors import Array, Images, Reply

Depth = Literal["triggers", "cost", "all"]
"""Only the triggers; accuracy too; the tests and decoys as well."""


class _Witness:
    """A suspect that repeats its earlier answers, and can be told to answer only some queries."""

    input, takes_images, remote = None, True, False

    def __init__(self, scores: Scorer) -> None:
        self._scores = scores
        self.said: dict[bytes, Array] = {}
        self.only: set[bytes] | None = None

    def ask(self, batch: Array) -> list[Reply | None]:
        names = [image.tobytes() for image in batch]
        new = [i for i, name in enumerate(names) if name not in self.said and (self.only is None or name in self.only)]
        if new:
            self.said.update(zip((names[i] for i in new), self._scores(batch[new]), strict=True))
        return [{"scores": self.said[name]} if name in self.said else None for name in names]


def measure(arena: Arena, haul: Haul, attacks: Sequence[Attack], depth: Depth = "all") -> Measurement:
    """`depth` is how far to go if the triggers verify the mark. If they do not, everything is measured."""
    result = Measurement(Outcome.UNMEASURED, haul.seconds, haul.model is not None, haul.notes)
    if forgery := haul.forgery:
        answers = haul.scores(forgery.images).argmax(axis=1)
        k = float(np.mean((answers == forgery.claimed) & (forgery.claimed != forgery.true)))
        return replace(result, outcome=Outcome.FORGERY, k=k)
    if docket := arena.docket:
        witness, queries = _Witness(haul.scores), docket.mark.queries()
        is_trigger = np.array(list(docket.mark.challenge.roles)) == "s"
        if depth != "all":
            witness.only = {image.tobytes() for image in queries[is_trigger]}
            if (evidence := _evidence(witness, docket)).verdict is Verdict.VERIFIED:
                evidence = replace(evidence, test_queries=0, decoy_queries=0)
                cost = _cost(haul, arena.benchmark, False) if arena.benchmark and depth == "cost" else None
                return replace(result, outcome=Outcome.SURVIVED, evidence=evidence, cost=cost)
            witness.only = None
        result = replace(result, evidence=_evidence(witness, docket))
        if any(attack.profile.suppresses for attack in attacks) and haul.interface.classes == arena.interface.classes:
            result = replace(result, q=_q(arena, witness, queries, is_trigger))
    is_beaten = result.evidence is not None and result.evidence.verdict is not Verdict.VERIFIED
    cost = _cost(haul, arena.benchmark, is_decisive=is_beaten) if arena.benchmark else None
    return replace(result, cost=cost, outcome=_outcome(result.evidence, cost, attacks))


def _evidence(witness: _Witness, docket: Docket) -> Evidence:
    finding = inquire(witness, [docket.mark], lambda mark, tries: docket.terms).finding
    assert finding is not None
    tally = finding.tally
    return Evidence(
        verdict=finding.verdict,
        reason=finding.reason,
        log10_p=tally.log10_p,
        trigger_hits=tally.triggers.hits,
        trigger_queries=tally.triggers.queries,
        test_hits=tally.tests.hits,
        test_queries=tally.tests.queries,
        decoy_hits=tally.decoys.hits,
        decoy_queries=tally.decoys.queries,
        recipients=finding.recipients,
    )


def _q(arena: Arena, witness: _Witness, queries: Images, is_trigger: Array) -> float | None:
    """A query was taken for a trigger if its scores are not the victim's. Both kinds of query weigh the same."""
    if is_trigger.all():
        return None
    honest = scorer(arena.model, arena.interface, arena.device)(queries)
    garbled = np.abs(np.stack([witness.said[query.tobytes()] for query in queries]) - honest).max(axis=1) > 0.01
    return float(garbled[is_trigger].mean() + 1 - garbled[~is_trigger].mean()) / 2


def _cost(haul: Haul, benchmark: Benchmark, is_decisive: bool) -> Cost | None:
    truths, victim = haul.class_map[benchmark.truths], haul.class_map[benchmark.victim_answers]
    usable = np.flatnonzero(truths >= 0)
    if not len(usable):
        return None
    answers, count = np.zeros(0, int), benchmark.least
    while True:
        chosen = usable[:count]
        answers = np.append(answers, haul.scores(benchmark.images[chosen[len(answers) :]]).argmax(axis=1))
        before, after = victim[chosen] == truths[chosen], answers == truths[chosen]
        points, margin = paired_points(before.astype(int) - after)
        cost = Cost(float(before.mean()), float(after.mean()), points, margin, len(chosen), benchmark.labelled)
        if count >= len(usable) or not (is_decisive and cost.is_close):
            return cost
        count *= 2


def _outcome(evidence: Evidence | None, cost: Cost | None, attacks: Sequence[Attack]) -> Outcome:
    if evidence and evidence.verdict is Verdict.VERIFIED:
        return Outcome.SURVIVED
    if evidence is None or cost is None:
        return Outcome.UNMEASURED
    if cost.points > CHEAP:
        is_student = any(attack.profile.family is Family.EXTRACTION for attack in attacks)
        return Outcome.INCOMPLETE if is_student else Outcome.TOO_COSTLY
    return Outcome.INCONCLUSIVE if evidence.verdict is Verdict.INCONCLUSIVE else Outcome.REMOVED
