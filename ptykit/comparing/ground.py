"""What all schemes share: the model, three sets of images that do not overlap, and the original's answers."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptykit.attacking.preparation import FEWEST_IMAGES, FEWEST_TESTS, GLIMPSE, MOST_SECONDS, THIEF_BYTES, THIEF_IMAGES
from ptykit.attacking.scoring import image_seconds
from ptykit.auditing.executors import Files, pack
from ptykit.data import Example, Sample, sample_data
from ptykit.errors import InputError
from ptykit.interface import Interface
from ptykit.marking.hosts import Host, as_onnx, load_host
from ptykit.marking.onnx_host import classes_behind_label, read_host
from ptykit.marking.original import Hints, Original, meet
from ptykit.marking.task import MOST_IMAGES, MOST_PIXELS
from ptykit.runtime import Session
from ptykit.significance import honesty_threshold
from ptykit.tensors import Array, Images

if TYPE_CHECKING:
    from torch import nn

MOST_TESTS, TEST_SHARE = 10_000, 0.2


@dataclass(frozen=True)
class Sources:
    model: str | Path | nn.Module
    data: Path
    thief_data: Path | None
    test_data: Path | None
    unmarked: Sequence[str | Path]
    arch: str | None
    trust_code: bool
    device: str


@dataclass(frozen=True)
class Part:
    images: Images
    labels: Array | None


@dataclass(frozen=True)
class Ground:
    host: Host
    """Its `model` is a path on the machine that prepared it."""
    files: Files
    interface: Interface
    image_seconds: float
    """The original's, so that the thief trains as long against every scheme."""
    owner: Part
    class_names: tuple[str, ...] | None
    thief: Part
    test: Part
    """The labels of these two are None unless they are the model's."""
    answers: Array
    """The original's, on the test images."""
    repeats: int
    """How many images were left out of the thief's or the test images, because another part has them."""
    unmarked: tuple[tuple[str, Files], ...]
    device: str

    @property
    def truths(self) -> Array:
        return self.answers if self.test.labels is None else self.test.labels

    def owners_sample(self, count: int) -> Sample:
        images, names = self.owner.images[:count], self.class_names
        labels = [None] * len(images) if self.owner.labels is None else self.owner.labels[:count].tolist()
        examples = [
            Example(image, label, names[label] if names and label is not None else None)
            for image, label in zip(images, labels, strict=True)
        ]
        return Sample(examples, len(self.owner.images), names)


def prepare(sources: Sources, scratch: Path) -> Ground:
    glimpse = sample_data(sources.data, GLIMPSE, seed=0, sounds=False)
    path, host, original = _meet(sources.model, sources, glimpse, scratch / "original")
    interface, unmarked = original.interface, []
    for index, source in enumerate(sources.unmarked):
        other_path, other_host, other = _meet(source, sources, glimpse, scratch / f"unmarked-{index}")
        if other.interface.classes != interface.classes:
            raise InputError(
                f"{other_host.name} has {other.interface.classes} classes and {host.name} has {interface.classes}; "
                "--unmarked takes other models of the same task"
            )
        unmarked.append((other_host.name, pack(other_path)))
    seconds, size = image_seconds(path, interface), interface.convention.size
    samples = _divide(sources, size, int(np.clip(MOST_SECONDS / seconds, FEWEST_TESTS, MOST_TESTS)))
    owner, test, thief = _apart(samples, size)
    answers = original.answers(test.images)
    hits = 0 if test.labels is None else np.sum(answers == test.labels)
    labelled = hits > honesty_threshold(len(answers), interface.classes, 0.25)
    thief_knows = labelled and thief.labels is not None and thief.labels.max() < interface.classes
    if labelled and test.labels is not None and test.labels.max() >= interface.classes:
        raise InputError(f"the test images have more classes than the model's {interface.classes}; leave those out")
    return Ground(
        host=replace(host, hints=replace(host.hints, size=size)),
        files=pack(path),
        interface=interface,
        image_seconds=seconds,
        owner=owner,
        class_names=glimpse.class_names,
        thief=thief if thief_knows else replace(thief, labels=None),
        test=test if labelled else replace(test, labels=None),
        answers=answers,
        repeats=sum(len(sample.examples) for sample in samples[1:]) - len(test.images) - len(thief.images),
        unmarked=tuple(unmarked),
        device=sources.device,
    )


def fingerprint(*parts: object) -> str:
    """Arrays and files count by their content, and anything else by its repr."""
    digest = hashlib.sha256()
    for part in parts:
        content = part.data if isinstance(part, np.ndarray) else part if isinstance(part, bytes) else None
        digest.update(hashlib.sha256(ascii(part).encode() if content is None else content).digest())
    return digest.hexdigest()[:32]


def _meet(
    source: str | Path | nn.Module, sources: Sources, glimpse: Sample, folder: Path
) -> tuple[Path, Host, Original]:
    arch = None if source is not sources.model and str(source).lower().endswith(".onnx") else sources.arch
    path, host = as_onnx(load_host(source, Hints(), glimpse, arch, sources.trust_code), folder)
    session = Session(path, sources.device)
    hints = replace(host.hints, classes=classes_behind_label(read_host(path), host.hints.scores))
    return path, host, meet(session, hints, glimpse)


def _divide(sources: Sources, size: tuple[int, int], tests: int) -> list[Sample]:
    """The owner's, the test and the thief's examples. Those that have no source of their own come out of `data`."""
    area = math.prod(size)
    owned, stolen = min(MOST_IMAGES, MOST_PIXELS // area), min(THIEF_IMAGES, THIEF_BYTES // (3 * area))

    def draw(path: Path, count: int) -> Sample:
        return sample_data(path, count, seed=0, sounds=False)

    whole = draw(sources.data, owned + (0 if sources.test_data else tests) + (0 if sources.thief_data else stolen))
    held = 0 if sources.test_data else min(tests, int(TEST_SHARE * len(whole.examples)))
    rest = whole.examples[held:]
    kept = min(owned, len(rest) if sources.thief_data else len(rest) // 2)
    return [
        replace(whole, examples=rest[:kept]),
        draw(sources.test_data, tests) if sources.test_data else replace(whole, examples=whole.examples[:held]),
        draw(sources.thief_data, stolen) if sources.thief_data else replace(whole, examples=rest[kept:][:stolen]),
    ]


def _apart(samples: list[Sample], size: tuple[int, int]) -> list[Part]:
    """Each sample's pixels, less the images that an earlier one has."""
    parts, taken = [], set[bytes]()
    for sample, (role, flag) in zip(
        samples, [("the owner", "--data"), ("testing", "--test-data"), ("the thief", "--thief-data")], strict=True
    ):
        images, labels = sample.images(*size), [example.label for example in sample.examples]
        names = [hashlib.sha256(image.data).digest() for image in images]
        is_new = np.array([name not in taken for name in names], bool)
        if is_new.sum() < FEWEST_IMAGES:
            raise InputError(
                f"{is_new.sum()} images are left for {role} that are used for nothing else, and it takes "
                f"{FEWEST_IMAGES}; give other or more images with {flag}"
            )
        taken.update(names)
        parts.append(Part(images[is_new], None if None in labels else np.array(labels, np.int64)[is_new]))
    return parts
