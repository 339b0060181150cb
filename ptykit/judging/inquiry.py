"""Try several marks on one suspect, and pick the finding that speaks for them all."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ptykit.errors import InputError
from ptykit.judging.examination import Finding, Terms, examine
from ptykit.judging.interview import Feed, Interview, open_feed
from ptykit.marks import Mark
from ptykit.protocols import Verdict
from ptykit.suspects.sheets import AnswerSheet
from ptykit.tensors import Suspect


@dataclass(frozen=True)
class Inquiry:
    finding: Finding | None
    """None if no mark fits the suspect."""
    fitting: int
    """How many marks p is corrected for."""


def inquire(
    suspect: Suspect,
    marks: Sequence[Mark],
    terms_for: Callable[[Mark, int], Terms],
    class_names: Sequence[str] | None = None,
) -> Inquiry:
    """`terms_for` gets a mark and the number that fit. Marks are tried in order until one is verified."""
    interview = Interview(suspect)
    feeds: list[tuple[Feed, Mark]] = []
    failures: list[InputError] = []
    if class_names and all(len(class_names) != mark.challenge.classes for mark in marks):
        raise InputError(f"no mark has {len(class_names)} classes; give one name for each class, in order")
    for mark in marks:
        if isinstance(suspect, AnswerSheet) and not suspect.covers(mark):
            failures.append(InputError("the sheet names none of the files of a challenge; keep their names as written"))
            continue
        names = class_names if class_names and len(class_names) == mark.challenge.classes else None
        try:
            if feed := open_feed(interview, mark.challenge, names):
                feeds.append((feed, mark))
        except InputError as failure:
            # A suspect with a free input size may run at one mark's size and fail at another's.
            failures.append(failure)
    if failures and not feeds:
        raise failures[0]
    # A mark made for this very size is the likeliest, and the cheapest to rule in.
    feeds.sort(key=lambda pair: pair[0].convention != pair[1].challenge.convention)
    # An exact p is worth more than an estimate.
    feeds.sort(key=lambda pair: pair[1].challenge.chosen is not None)
    findings = []
    for place, (feed, mark) in enumerate(feeds):
        findings.append(found := examine(feed, mark, terms_for(mark, len(feeds))))
        if found.verdict is Verdict.VERIFIED:
            # Accomplices may have got their copies of this model from different wraps.
            siblings = [(f, other) for f, other in feeds[place + 1 :] if other.is_traced and _same_model(other, mark)]
            more = (examine(f, other, terms_for(other, len(feeds))).recipients for f, other in siblings)
            recipients = tuple(dict.fromkeys(itertools.chain(found.recipients, *more)))
            return Inquiry(replace(found, recipients=recipients), len(feeds))
    return Inquiry(_most_telling(findings), len(feeds))


def _same_model(one: Mark, other: Mark) -> bool:
    first, second = one.challenge, other.challenge
    return first.model == second.model or first.model_sha256 == second.model_sha256 is not None


def _most_telling(findings: list[Finding]) -> Finding | None:
    """Any doubt outweighs a clearance, except that of marks for another task than the one the suspect does well."""
    if any(finding.tally.tests.queries and finding.tally.tests.passed for finding in findings):
        findings = [finding for finding in findings if finding.tally.tests.passed]
    return min(
        findings,
        key=lambda f: (f.verdict is not Verdict.INCONCLUSIVE, not f.tally.tests.queries, f.tally.log10_p or 0),
        default=None,
    )
