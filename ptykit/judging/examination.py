"""Ask one mark's challenge and count the answers."""

import functools
import hashlib
from dataclasses import dataclass, replace

import numpy as np

from ptykit.answers import NO_ANSWER
from ptykit.convention import AnyConvention
from ptykit.data import Sample
from ptykit.judging.interview import Feed
from ptykit.marks import Challenge, Mark
from ptykit.progress import track
from ptykit.protocols import Count, Decision, Tally, Verdict, Verifier
from ptykit.significance import honesty_threshold, log10_p, price_of_look
from ptykit.tensors import Array, Images

GLANCE, LOG10_DOUBT = 16, -4
UNKNOWN_TEST_SHARE = 0.25
"""Nobody has vetted tests that come with `verify --data`, so little is asked of them."""


@dataclass(frozen=True)
class Terms:
    verifier: Verifier
    log10_level: float
    tries: int
    """How many marks this one is among."""
    extra_tests: Sample | None = None
    """Labelled examples, for a mark that has no tests of its own."""
    may_stop_early: bool = True


@dataclass(frozen=True)
class Finding:
    mark: Mark
    verdict: Verdict
    reason: str
    tally: Tally
    recipients: tuple[str, ...]
    unanswered: int
    convention: AnyConvention | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sheet:
    """The queries in the order of asking. `expected` means nothing for a trigger."""

    queries: Images
    roles: Array
    expected: Array
    test_threshold: int


def examine(feed: Feed, mark: Mark, terms: Terms) -> Finding:
    sheet, challenge = _sheet(mark, terms.extra_tests), mark.challenge
    is_test = sheet.roles == "t"
    feed = feed.settled_on(sheet.queries[is_test], sheet.expected[is_test])
    labels = np.stack([mark.labels(copy) for copy in mark.copies])
    # Stopping keeps symbols secret from an API. A leaker's accomplice may show only late, so tracing asks them all.
    stops_early = feed.interview.suspect.remote and terms.may_stop_early and terms.verifier.stops_early
    stops_early = stops_early and not mark.is_traced and not challenge.chosen

    def weigh(answers: Array) -> tuple[Tally, list[float]]:
        """The tally for the answers so far, and each copy's p."""
        roles, right = sheet.roles[: len(answers)], answers == sheet.expected[: len(answers)]
        given = answers[roles == "s"]
        matches = labels[:, : len(given)] == given
        tries = terms.tries * (price_of_look(len(given), challenge.symbols) if stops_early else 1)
        p, p_of_copy = _p_values(matches, challenge.is_common[: len(given)], challenge, max(tries, 1))
        tests, decoys = (
            Count(int(right[roles == role].sum()), int((roles == role).sum()), threshold)
            for role, threshold in (("t", sheet.test_threshold), ("d", challenge.decoy_threshold))
        )
        triggers, schemes = Count(int(matches.sum(axis=1).max()), len(given)), challenge.schemes
        rate = challenge.chosen.forgery_rate if challenge.chosen else None
        tally = Tally(triggers, tests, decoys, challenge.classes, p, terms.log10_level, rate, terms.tries, schemes)
        return tally, p_of_copy

    total = len(sheet.roles)
    looks = np.flatnonzero(sheet.roles == "s") + 1 if stops_early else range(0, total, 32)
    values: list[Array | None] = []
    for end in track(sorted({*looks, total} - {0}), "Asking"):
        values += feed.values(sheet.queries[len(values) : end])
        if stops_early and weigh(feed.reader.read(values))[0].is_significant:
            break
    answers = feed.reader.read(values)
    tally, p_of_copy = weigh(answers)
    decision = _decide(terms.verifier, tally)
    leakers = [copy.recipient for copy, p in zip(mark.copies, p_of_copy, strict=True) if p <= terms.log10_level]
    named = tuple(filter(None, leakers)) if decision.verdict is Verdict.VERIFIED else ()
    unanswered = int(np.sum(answers == NO_ANSWER))
    finding = Finding(
        mark, decision.verdict, decision.reason, tally, named, unanswered, feed.convention, decision.notes
    )
    doubt = (
        _doubt(finding, feed, sheet.queries[sheet.roles == "s"], labels)
        if finding.verdict is Verdict.NOT_VERIFIED
        else None
    )
    return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=doubt) if doubt else finding


def _p_values(matches: Array, is_common: Array, challenge: Challenge, tries: int) -> tuple[float | None, list[float]]:
    """The mark's p, and each copy's. A copy's rests on its own symbols alone, since the others name nobody."""
    copies, tail = len(matches), functools.cache(log10_p)
    if challenge.chosen:
        return None, [0.0] * copies

    def p_of(group: Array, tries: int) -> list[float]:
        size = int(group.sum())
        return [tail(hits, size, challenge.classes, tries) for hits in matches[:, group].sum(axis=1).tolist()]

    own = p_of(~is_common, tries * copies)
    if not challenge.common:
        return min(own), own
    # A thief may have removed either layer or weakened both, so there are three looks, and p pays for all.
    looks = (~is_common, copies), (is_common, 1), (np.ones_like(is_common), copies)
    return min(min(p_of(group, len(looks) * tries * choices)) for group, choices in looks), own


def _decide(verifier: Verifier, tally: Tally) -> Decision:
    if tally.log10_p is None and not getattr(verifier, "estimates", False):
        return Decision(Verdict.INCONCLUSIVE, f"This mark has no exact p, which the verifier {verifier.name} needs.")
    return verifier.decide(tally)


def _doubt(finding: Finding, feed: Feed, triggers: Array, labels: Array) -> str | None:
    """Why the suspect cannot be cleared, whatever the verifier says."""
    if finding.unanswered:
        return (
            f"{finding.unanswered} queries got no answer, or one that is not among the mark's "
            f"{finding.tally.classes} classes."
        )
    if finding.tally.tests.queries:
        return None
    remedy = "The key's owner can settle that with labelled examples, given with --data."
    if feed.reshaped:
        return f"The suspect takes another kind of input than the marked model, and may have been fed wrongly. {remedy}"
    # This look is not paid for in p, so it may cast doubt but can never verify.
    for other in feed.in_other_ranges():
        hits = (labels[:, :GLANCE] == feed.reader.read(other.values(triggers[:GLANCE]))).sum(axis=1)
        if log10_p(int(hits.max()), len(triggers[:GLANCE]), finding.tally.classes, len(labels)) <= LOG10_DOUBT:
            return f"The suspect seems to expect other pixel values than the marked model did. {remedy}"
    return None


def _sheet(mark: Mark, extra: Sample | None) -> _Sheet:
    challenge = mark.challenge
    queries, roles = mark.queries(), np.array(list(challenge.roles))
    expected = np.full(len(roles), challenge.classes)
    expected[roles != "s"] = challenge.expected
    if extra is None or "t" in challenge.roles:
        return _Sheet(queries, roles, expected, challenge.test_threshold)
    count = len(extra.examples)
    # The places must not depend on the labels, and the nonce was drawn before them.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(challenge.nonce.encode()).digest()))
    places = rng.integers(0, len(roles) + 1, count)
    return _Sheet(
        np.insert(queries, places, challenge.convention.load(extra.examples), axis=0),
        np.insert(roles, places, "t"),
        np.insert(expected, places, [example.label or 0 for example in extra.examples]),
        honesty_threshold(count, challenge.classes, UNKNOWN_TEST_SHARE),
    )
