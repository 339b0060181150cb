"""From the user's model, data and key to an arena."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptykit.attacking.arena import Arena, Benchmark, Docket
from ptykit.attacking.scoring import image_seconds, scorer
from ptykit.convention import Convention
from ptykit.data import Sample, sample_data
from ptykit.errors import InputError
from ptykit.interface import Interface
from ptykit.judging.availability import decidable
from ptykit.judging.examination import Finding, Terms
from ptykit.judging.inquiry import inquire
from ptykit.marking.hosts import as_onnx, load_host
from ptykit.marking.onnx_host import classes_behind_label
from ptykit.marking.original import Hints, meet
from ptykit.marks import Mark
from ptykit.protocols import Verdict
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.significance import DEFAULT_LEVEL, honesty_threshold
from ptykit.store import keyring
from ptykit.store.archive import Passphrase
from ptykit.tensors import Array, Images

if TYPE_CHECKING:
    from torch import nn

GLIMPSE, FEWEST_IMAGES = 64, 16
THIEF_IMAGES, THIEF_BYTES = 50_000, 2**28
FEWEST_TESTS, USUAL_TESTS, MOST_TESTS = 200, 500, 2000
USUAL_SECONDS, MOST_SECONDS = 1, 40


@dataclass(frozen=True)
class Sources:
    model: str | Path | nn.Module
    data: str | Path | None
    test_data: str | Path | None
    accomplices: Sequence[str | Path]
    key: str | Path | None
    mark: str | None
    passphrase: Passphrase
    arch: str | None
    trust_code: bool
    device: str


def prepare(sources: Sources, staging: Path, needs_mark: bool) -> Arena:
    """Torch models are exported into `staging`."""
    needs_mark = needs_mark or bool(sources.key or sources.mark)
    marks, skipped = _marks(sources, needs_mark)
    glimpse = _sample(sources.data or sources.test_data, GLIMPSE)
    name, path, hints = _as_onnx(sources.model, sources, glimpse, staging / "stolen")
    accomplices = tuple(
        _as_onnx(source, sources, glimpse, staging / f"accomplice-{index}")[1]
        for index, source in enumerate(sources.accomplices)
    )
    session = Session(path, sources.device)
    found = _recognise(session, marks)
    if found is None and needs_mark:
        advice = skipped[-1] if skipped else "give the file that ptykit wrap wrote, and its --key"
        raise InputError(f"{name} carries none of these marks; {advice}")
    if found and not isinstance(found[0].convention, Convention):
        raise InputError("attacks work on image models, and this mark is for audio")
    interface = _marked_interface(session, found[0]) if found else _interface(session, path, hints, glimpse)
    docket = found and _docket(*found, accomplices, sources.device)

    seconds = image_seconds(path, interface)
    most = int(np.clip(MOST_SECONDS / seconds, FEWEST_TESTS, MOST_TESTS))
    thief, held = _split(sources, interface.convention.size, most)
    benchmark = _benchmark(held, path, interface, seconds, sources.device) if held else None
    images, labels = _pixels(thief, interface)
    labels = labels if benchmark and benchmark.labelled else None
    return Arena(name, path, accomplices, interface, seconds, images, labels, benchmark, docket, sources.device)


def _marks(sources: Sources, needed: bool) -> tuple[list[Mark], list[str]]:
    """Those that can be tried, and why any others cannot."""
    try:
        found = decidable(keyring.find_marks(sources.key, sources.mark, sources.passphrase))
    except InputError:
        if needed:
            raise
        return [], []
    return [mark for _, mark in reversed(found.marks)], found.unreadable


def _sample(data: str | Path | None, count: int) -> Sample | None:
    return None if data is None else sample_data(Path(data).expanduser(), count, seed=1)


def _as_onnx(
    source: str | Path | nn.Module, sources: Sources, glimpse: Sample | None, folder: Path
) -> tuple[str, Path, Hints]:
    path, host = as_onnx(load_host(source, Hints(), glimpse, sources.arch, sources.trust_code), folder)
    return host.name, path.absolute(), host.hints


def _terms(mark: Mark, tries: int) -> Terms:
    return Terms(Settings().make("verifier", mark.challenge.verifier), math.log10(DEFAULT_LEVEL), tries)


def _recognise(session: Session, marks: list[Mark]) -> tuple[Finding, int] | None:
    """The finding that verifies the model, and the number of marks that `verify` would correct p for."""
    inquiry = inquire(session, marks, _terms)
    return (
        (inquiry.finding, inquiry.fitting) if inquiry.finding and inquiry.finding.verdict is Verdict.VERIFIED else None
    )


def _docket(finding: Finding, fitting: int, accomplices: tuple[Path, ...], device: str) -> Docket:
    mark, names = finding.mark, set(finding.recipients)
    for path in accomplices:
        if (found := _recognise(Session(path, device), [mark])) is None:
            raise InputError(
                f"{path.name} is not a copy of mark {mark.id}; --accomplice takes other recipients' copies"
            )
        if names.issuperset(found[0].recipients):
            raise InputError(
                f"{path.name} adds no new recipient; each --accomplice must be a different recipient's copy"
            )
        names.update(found[0].recipients)
    copies = tuple(copy for copy in mark.copies if copy.recipient in names) or mark.copies
    # The copies that stay behind still count in p.
    tries = fitting * math.ceil(len(mark.copies) / len(copies))
    return Docket(mark.text, copies, mark.queries().tobytes(), _terms(mark, tries))


def _marked_interface(session: Session, finding: Finding) -> Interface:
    challenge, convention = finding.mark.challenge, finding.convention
    assert convention is not None
    output = challenge.output if any(challenge.output == spec.name for spec in session.outputs) else None
    hints = Hints(convention.size, scores=output, classes=challenge.classes)
    return replace(meet(session, hints, None).interface, convention=convention)


def _interface(session: Session, path: Path, hints: Hints, glimpse: Sample | None) -> Interface:
    import onnx

    classes = classes_behind_label(onnx.load(path, format="protobuf", load_external_data=False), hints.scores)
    return meet(session, replace(hints, classes=classes), glimpse).interface


def _split(sources: Sources, size: tuple[int, int], most: int) -> tuple[Sample | None, Sample | None]:
    """The thief's images, and those that accuracy is measured on."""
    wanted = min(THIEF_IMAGES, THIEF_BYTES // (3 * math.prod(size)))
    if sources.test_data is not None:
        return _sample(sources.data, wanted), _sample(sources.test_data, most)
    if (sample := _sample(sources.data, wanted + most)) is None:
        return None, None
    if sample.total < FEWEST_IMAGES:
        raise InputError(f"{sources.data} has {sample.total} images; attacks need {FEWEST_IMAGES} or more")
    held = min(most, sample.total // 2)
    return replace(sample, examples=sample.examples[held:]), replace(sample, examples=sample.examples[:held])


def _pixels(sample: Sample | None, interface: Interface) -> tuple[Images, Array | None]:
    images = (sample or Sample([], 0)).images(*interface.convention.size)
    labels = [example.label for example in sample.examples] if sample else [None]
    usable = all(label is not None and label < interface.classes for label in labels)
    return images, np.array(labels, np.int64) if usable else None


def _benchmark(held: Sample, path: Path, interface: Interface, seconds: float, device: str) -> Benchmark:
    images, labels = _pixels(held, interface)
    answers = scorer(path, interface, device)(images).argmax(axis=1)
    least = int(np.clip(USUAL_SECONDS / seconds, FEWEST_TESTS, USUAL_TESTS))
    if labels is not None and np.sum(answers == labels) > honesty_threshold(len(labels), interface.classes, 0.25):
        return Benchmark(images, labels, answers, True, least)
    return Benchmark(images, answers, answers, False, least)
