"""Before anything is published, the marked model must carry the mark and otherwise be the original."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ptykit.answers import Reader
from ptykit.convention import Convention
from ptykit.errors import CheckError, InputError
from ptykit.interface import Interface
from ptykit.judging.examination import Terms, examine
from ptykit.judging.interview import Feed, Interview
from ptykit.marking.issuing import Issue
from ptykit.marking.original import Original
from ptykit.marking.recipes import Recipe
from ptykit.protocols import Decision, Tally, Verdict
from ptykit.significance import DEFAULT_LEVEL, LOG10_EVIDENCE_LEVEL, estimated_threshold
from ptykit.tensors import Array, Images, Reply

LEAST_TRIGGER_SHARE = 0.9
SMALL_SIDE = 24
LEAST_AGREEMENT = 0.95
"""For embedders that do not promise the very same scores."""


@dataclass(frozen=True)
class Reference:
    """The original's replies to queries that are no triggers. Keeping them lets its memory go before the check."""

    interface: Interface
    images: Images
    replies: list[Reply]

    @classmethod
    def of(cls, original: Original, issued: Issue, trains: bool) -> "Reference":
        """What training costs is measured elsewhere, so a few images then do to compare the outputs' names."""
        images, made = [original.interface.convention.probes()], issued.made
        if not trains:
            images += [made.tests, made.decoys]
            for job in () if len(made.decoys) else issued.jobs:
                # What looks most like a trigger is what a faulty mark would most likely change.
                if compose := job.symbols.compose:
                    images.append(np.stack([compose(len(job.labels) + slot, None) for slot in range(4)]))
        joined = np.concatenate(images)
        known = dict(enumerate(() if trains else made.replies, start=len(images[0])))
        return cls(original.interface, joined, _completed(original, joined, known))


def _completed(original: Original, images: Images, known: dict[int, Reply]) -> list[Reply]:
    """The replies that are known are reused, unless a few show that they depend on the batch, as quantised ones may."""
    again = list(known)[:: math.ceil(len(known) / 8) or 1]
    asked = sorted({*range(len(images))} - known.keys() | {*again})
    fresh = dict(zip(asked, original.replies(images[asked]), strict=True))
    if all(_same(fresh[index][name], old, 0.1) for index in again for name, old in known[index].items()):
        return [reply for _, reply in sorted((known | fresh).items())]
    return original.replies(images)


class _CountsOnly:
    name: ClassVar[str] = "check"
    stops_early: ClassVar[bool] = False
    estimates: ClassVar[bool] = True

    def decide(self, tally: Tally) -> Decision:
        return Decision(Verdict.INCONCLUSIVE, "")


def check_fidelity(marked: Interview, reference: Reference, keeps_scores: bool | None) -> None:
    """With None, only the inputs and outputs are compared."""
    interface = reference.interface
    replies = [reply or {} for reply in marked.ask(reference.images, interface.convention)]
    pairs = list(zip(replies, reference.replies, strict=True))
    if marked.suspect.input != interface.input or any(new.keys() != old.keys() for new, old in pairs):
        raise CheckError("the marked model's inputs or outputs are not the original's")
    reader, main = Reader(interface.classes), interface.outputs[0].name
    if keeps_scores:
        is_faithful = all(_same(new[name], old[name]) for new, old in pairs for name in old)
    else:
        new_classes, old_classes = (
            reader.read([reply[main] for reply in side]) for side in (replies, reference.replies)
        )
        is_faithful = keeps_scores is None or np.mean(new_classes == old_classes) >= LEAST_AGREEMENT
    if not is_faithful:
        raise CheckError("the marked model answers ordinary inputs differently from the original")


def check_triggers(marked: Interview, issued: Issue, interface: Interface, recipes: Sequence[Recipe]) -> Tally:
    """The first copy's tally. Training can fall short through no fault of ours."""
    mark, challenge = issued.mark, issued.mark.challenge
    feed = Feed(marked, challenge, interface.convention, Reader(interface.classes))
    terms = Terms(_CountsOnly(), LOG10_EVIDENCE_LEVEL, tries=len(mark.copies))
    tally = examine(feed, replace(mark, copies=mark.copies[:1]), terms).tally
    for recipe, queries, labels in zip(recipes, issued.made.triggers, issued.tables(mark.copies[0]), strict=True):
        hits = int(np.sum(feed.reader.read(feed.values(queries)) == labels))
        if hits < LEAST_TRIGGER_SHARE * len(labels):
            fault = f"the marked model answers only {hits} of its {len(labels)} triggers"
            if recipe.trains:
                raise InputError(f"{fault}; train longer or at another rate (ptykit plugins {recipe.embedder.name})")
            if isinstance(interface.convention, Convention) and min(interface.convention.size) < SMALL_SIDE:
                raise InputError(f"{fault}, as its input is under {SMALL_SIDE} pixels; use --imprint")
            raise CheckError(fault)
    if not (challenge.chosen or tally.is_significant):
        # Verification settles on a convention by the tests, and a damaged model can lead it to a wrong one.
        fault = (
            f"the marked model would not be verified, and gets {tally.tests.hits} of {tally.tests.queries} tests right"
        )
        if any(recipe.trains for recipe in recipes):
            raise InputError(f"{fault}; train at a lower rate (ptykit plugins {recipes[0].embedder.name})")
        raise CheckError(fault)
    if chosen := challenge.chosen:
        threshold = estimated_threshold(challenge.symbols, chosen.forgery_rate, math.log10(DEFAULT_LEVEL))
        if tally.triggers.hits <= threshold or not tally.tests.passed:
            raise InputError(
                f"the marked model's {tally.triggers.hits} of {challenge.symbols} triggers would prove nothing, since "
                f"the unmarked one answers {chosen.forgery_rate:.0%} of them; choose another trigger or scheme"
            )
    return tally


def _same(new: Array, old: Array, slack: float = 1) -> bool:
    """Equal, but for the last bits: a runtime may fuse nodes differently, and some kernels depend on the batch."""
    if new.shape != old.shape or new.dtype != old.dtype:
        return False
    if old.dtype.kind != "f":
        return np.array_equal(new, old)
    scale = float(np.abs(old[np.isfinite(old)]).max(initial=0))
    return np.allclose(new, old, rtol=0, atol=slack * scale * (4e-3 if old.dtype == np.float16 else 1e-4))
