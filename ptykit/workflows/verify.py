"""Ask whether a suspect carries a mark."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptykit.errors import InputError
from ptykit.judging.suspects import Access, Opened, open_suspect
from ptykit.protocols import Verdict
from ptykit.registry import Settings
from ptykit.verification import MarkInfo, Verification

if TYPE_CHECKING:
    from torch import nn

    from ptykit.data import Sample
    from ptykit.judging.claims import Claim
    from ptykit.judging.inquiry import Inquiry
    from ptykit.marks import Mark
    from ptykit.store.archive import Passphrase
    from ptykit.store.keyring import Found
    from ptykit.tensors import Suspect

EXTRA_TESTS = 64


def verify(
    suspect: str | Path | nn.Module | Suspect,
    *,
    key: str | Path | None = None,
    mark: str | None = None,
    passphrase: Passphrase = None,
    evidence: str | Path | None = None,
    commitment: str | None = None,
    authority: str | Path | None = None,
    report: str | Path | None = None,
    show_triggers: bool = False,
    data: str | Path | None = None,
    class_names: Sequence[str] | None = None,
    verifier: str | None = None,
    level: float | None = None,
    settings: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    arch: str | None = None,
    trust_code: bool = False,
    timeout: float = 120,
    memory_gb: float | None = None,
    device: str = "auto",
) -> Verification:
    """Query a model file, a URL, a CSV of answers, a torch module or any `Suspect`.

    The keywords are the options of `ptykit verify`; `settings` holds those of `--set`.
    """
    if level is not None and not 0 < level <= 0.05:
        raise InputError(f"--level is the accepted chance of a false accusation, above 0 and at most 0.05, not {level}")
    if memory_gb is not None and not 0 < memory_gb < 1e6:
        raise InputError(f"--memory-gb must be above 0, not {memory_gb}")
    options = Settings(settings)
    access = Access(device, timeout, memory_gb and int(memory_gb * 2**30), protocol, arch, trust_code)  # type: ignore[arg-type]
    if show_triggers and report is None:
        raise InputError("--show-triggers puts triggers in the report; give --report OUT.html as well")
    if report is not None:
        from ptykit.report import destination

        report = destination(report, [suspect, key, evidence, authority])

    if evidence is None:
        if commitment is not None or authority is not None:
            raise InputError("--commitment and --authority check an evidence file; give it with --evidence")
        with open_suspect(suspect, access, options) as opened:
            # Imported here, so that they load while the sandbox's child loads the suspect.
            from ptykit.store import keyring
            from ptykit.suspects.sheets import AnswerSheet

            if data is not None and isinstance(opened.suspect, AnswerSheet):
                raise InputError("a sheet answers only the mark's own queries, and no added tests; leave out --data")
            found = keyring.find_marks(key, mark, passphrase)
            result, chosen = _as_owner(opened, found, options, verifier, level, _labelled(data), class_names)
    else:
        from ptykit.judging.claims import open_claim

        choices = {
            "key": key,
            "mark": mark,
            "level": level,
            "verifier": verifier,
            "data": data,
            "class-names": class_names,
        }
        if given := [f"--{name}" for name, value in choices.items() if value is not None]:
            raise InputError(f"evidence is judged by fixed rules and from its file alone; leave out {', '.join(given)}")
        claim = open_claim(evidence, commitment, authority)
        with open_suspect(suspect, access, options) as opened:
            result, chosen = _as_judge(opened, claim, options), claim.mark

    if report is not None:
        from ptykit.report import write

        write(report, result, chosen if show_triggers else None)
        result = replace(result, report=str(report))
    return result


def _as_owner(
    opened: Opened,
    found: Found,
    options: Settings,
    verifier: str | None,
    level: float | None,
    extra_tests: Sample | None,
    class_names: Sequence[str] | None,
) -> tuple[Verification, Mark | None]:
    from ptykit.judging.availability import decidable
    from ptykit.judging.examination import Terms
    from ptykit.judging.inquiry import inquire
    from ptykit.judging.inspection import inspect_weights
    from ptykit.significance import DEFAULT_LEVEL

    found = found if verifier else decidable(found)
    marks = [mark for _, mark in reversed(found.marks)]
    verifiers = {name: options.make("verifier", verifier or name) for name in {m.challenge.verifier for m in marks}}
    options.check_all_used()
    log10_level = math.log10(level or DEFAULT_LEVEL)
    inquiry = inquire(
        opened.suspect,
        marks,
        lambda mark, tries: Terms(verifiers[mark.challenge.verifier], log10_level, tries, extra_tests),
        class_names,
    )
    result = summarise(inquiry, opened, log10_level, len(marks))
    chosen = inquiry.finding.mark if inquiry.finding else None
    if chosen:
        owner = next(owner for owner, candidate in found.marks if candidate is chosen)
        name, seen = verifiers[chosen.challenge.verifier].name, inspect_weights(opened.file, owner, chosen)
        result = replace(result, key=str(owner.path), verifier=name, white_box=seen)
    if found.unreadable and result.verdict is Verdict.NOT_VERIFIED:
        result = replace(result, verdict=Verdict.INCONCLUSIVE, reason="Not every key in the keyring could be tried.")
    return replace(result, notes=(*result.notes, *(f"Skipped: {problem}" for problem in found.unreadable))), chosen


def _as_judge(opened: Opened, claim: Claim, options: Settings) -> Verification:
    from ptykit.judging.claims import VERIFIER, weighed
    from ptykit.judging.examination import Terms
    from ptykit.judging.inquiry import inquire
    from ptykit.significance import LOG10_EVIDENCE_LEVEL

    terms = Terms(options.make("verifier", VERIFIER), LOG10_EVIDENCE_LEVEL, claim.info.leaves, may_stop_early=False)
    options.check_all_used()
    inquiry = inquire(opened.suspect, [claim.mark], lambda *_: terms)
    return weighed(replace(summarise(inquiry, opened, LOG10_EVIDENCE_LEVEL, 1), verifier=VERIFIER), claim)


def summarise(inquiry: Inquiry, opened: Opened, log10_level: float, mark_count: int) -> Verification:
    reason = "The suspect has another number of classes than any marked model, so its answers cannot be compared."
    result = Verification(Verdict.INCONCLUSIVE, reason, opened.description, opened.sha256, log10_level)
    if (finding := inquiry.finding) is None:
        return result
    mark, tally = finding.mark, finding.tally
    notes = json.loads(getattr(opened.suspect, "metadata", {}).get("torch.notes", "[]")) if _is_torch(opened) else []
    if finding.verdict is not Verdict.VERIFIED:
        if finding.unanswered and (problem := getattr(opened.suspect, "problem", None)):
            notes.append(f"The last failure: {problem}")
        if skipped := mark_count - inquiry.fitting:
            notes.append(
                f"{skipped} of {mark_count} marks do not fit this suspect's classes or input, and were not tried."
            )
    if finding.verdict is Verdict.NOT_VERIFIED and not tally.decoys.queries:
        garbled = "queries that look composed" if tally.tests.queries else "its answers"
        missing = "decoys" if tally.tests.queries else "test inputs"
        remedy = "" if tally.tests.queries else " --data adds them for a model or an API."
        notes.append(f"This mark has no {missing}, so a thief who garbles {garbled} would look the same.{remedy}")
    return replace(
        result,
        verdict=finding.verdict,
        reason=finding.reason,
        log10_p=tally.log10_p,
        trigger_hits=tally.triggers.hits,
        trigger_queries=tally.triggers.queries,
        test_hits=tally.tests.hits,
        test_queries=tally.tests.queries,
        test_threshold=tally.tests.threshold,
        decoy_hits=tally.decoys.hits,
        decoy_queries=tally.decoys.queries,
        decoy_threshold=tally.decoys.threshold,
        unanswered=finding.unanswered,
        recipients=finding.recipients,
        mark=MarkInfo.of(mark),
        marks_tried=inquiry.fitting,
        convention=str(finding.convention) if finding.convention else None,
        notes=tuple(notes),
        verifier_notes=finding.notes,
        forgery_rate=tally.forgery_rate,
    )


def _is_torch(opened: Opened) -> bool:
    """An ONNX file writes its own metadata, so only the torch loader's is to be repeated."""
    from ptykit.onnx_files import is_onnx

    return opened.file is None or not is_onnx(opened.file)


def _labelled(data: str | Path | None) -> Sample | None:
    if data is None:
        return None
    from ptykit.data import sample_data

    sample = sample_data(Path(data).expanduser(), EXTRA_TESTS, seed=0)
    if sample.examples[0].label is None or len(sample.examples) < 16:
        raise InputError(f"verify needs at least 16 labelled images in {data}: class folders, labels.csv or an .npz")
    return sample
