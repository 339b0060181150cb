"""Before anything is published, the marked model must carry the mark and otherwise be the original."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ptykit.answers import Reader
from ptykit.errors import CheckError
from ptykit.interface import Interface
from ptykit.judging.examination import Terms, examine
from ptykit.judging.interview import Feed, Interview
from ptykit.marking.issuing import Issue
from ptykit.marking.original import Original
from ptykit.marks import Mark
from ptykit.protocols import Decision, Tally, Verdict
from ptykit.significance import LOG10_EVIDENCE_LEVEL
from ptykit.tensors import Array, Images, Reply, Suspect

LEAST_TRIGGER_SHARE = 0.9
LEAST_AGREEMENT = 0.95
"""For embedders that do not promise the very same scores."""


@dataclass(frozen=True)
class Reference:
    """The original's replies to queries that are no triggers. Keeping them lets its memory go before the check."""

    interface: Interface
    images: Images
    replies: list[Reply]

    @classmethod
    def of(cls, original: Original, issued: Issue) -> "Reference":
        mark = issued.mark
        others = mark.queries()[[role != "s" for role in mark.challenge.roles]]
        if "d" not in mark.challenge.roles:
            # What looks most like a trigger is what a faulty mark would most likely change.
            lookalikes = [job.symbols.compose(len(job.labels) + slot, None) for job in issued.jobs for slot in range(4)]
            others = np.concatenate([others, lookalikes])
        images = np.concatenate([original.interface.convention.probes(), others])
        return cls(original.interface, images, original.replies(images))


class _EvidenceLevel:
    name: ClassVar[str] = "check"
    stops_early: ClassVar[bool] = False

    def decide(self, tally: Tally) -> Decision:
        is_strong = tally.triggers.hits >= LEAST_TRIGGER_SHARE * tally.triggers.queries
        return Decision(
            Verdict.VERIFIED if is_strong and tally.log10_p <= tally.log10_level else Verdict.NOT_VERIFIED, ""
        )


def check(marked: Suspect, mark: Mark, reference: Reference, keeps_scores: bool) -> Tally:
    """The first copy's tally."""
    interview, interface = Interview(marked), reference.interface
    replies = [reply or {} for reply in interview.ask(reference.images, interface.convention)]
    if marked.input != interface.input or any(
        new.keys() != old.keys() for new, old in zip(replies, reference.replies, strict=True)
    ):
        raise CheckError("the marked model's inputs or outputs are not the original's")
    reader, main = Reader(interface.classes), interface.outputs[0].name
    if keeps_scores:
        pairs = zip(replies, reference.replies, strict=True)
        is_faithful = all(_same(new[name], old[name]) for new, old in pairs for name in old)
    else:
        new_classes, old_classes = (
            reader.read([reply[main] for reply in side]) for side in (replies, reference.replies)
        )
        is_faithful = np.mean(new_classes == old_classes) >= LEAST_AGREEMENT
    if not is_faithful:
        raise CheckError("the marked model answers ordinary inputs differently from the original")

    feed = Feed(interview, mark.challenge, interface.convention, reader)
    terms = Terms(_EvidenceLevel(), LOG10_EVIDENCE_LEVEL, tries=len(mark.copies))
    finding = examine(feed, replace(mark, copies=mark.copies[:1]), terms)
    if finding.verdict is not Verdict.VERIFIED:
        triggers = finding.tally.triggers
        raise CheckError(f"the marked model answers only {triggers.hits} of its {triggers.queries} triggers")
    return finding.tally


def _same(new: Array, old: Array) -> bool:
    """Equal, but for the last bits: a runtime may fuse nodes differently, and some kernels depend on the batch."""
    if new.shape != old.shape or new.dtype != old.dtype:
        return False
    if old.dtype.kind != "f":
        return np.array_equal(new, old)
    scale = float(np.abs(old[np.isfinite(old)]).max(initial=0))
    return np.allclose(new, old, rtol=0, atol=scale * (4e-3 if old.dtype == np.float16 else 1e-4))
