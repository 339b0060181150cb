"""A third party's attacks, with known results. Workers import this module by name."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import support
from ptykit import registry
from ptykit.attacking.protocol import Family, Forgery, NewModel, Profile, Service
from ptykit.hookspecs import hookimpl
from ptykit.marking.original import certain


@dataclass(frozen=True)
class Replace:
    """Ship an <unmarked> model."""

    name = "replace"
    profile = Profile(Family.ADAPTIVE, singles_out_gate=True)
    classes: int = 10

    def run(self, job):
        job.file()
        path = support.save_classifier(job.scratch / "new.onnx", self.classes, seed=1)
        return NewModel(path, None if self.classes == 10 else np.minimum(np.arange(10), self.classes - 1))


@dataclass(frozen=True)
class Student:
    name = "student"
    profile = Profile(Family.EXTRACTION, suite="full")
    forgets: int = 1

    def run(self, job):
        def scores(images):
            colours = images[:, 12:20, 12:20].mean(axis=(1, 2)) - 128
            return certain(np.maximum((colours @ (support.palette(10) - 128).T).argmax(axis=1), self.forgets), 10)

        return Service(scores)


@dataclass(frozen=True)
class Memorise:
    name = "memorise"
    profile = Profile(Family.MODEL, suite="full")

    def run(self, job):
        known = {image.tobytes(): label for image, label in zip(job.images, job.labels, strict=True)}
        return Service(lambda images: certain(np.array([known.get(image.tobytes(), -1) for image in images]), 10))


@dataclass(frozen=True)
class ClaimTheTruth:
    name = "claim-the-truth"
    profile = Profile(Family.FORGERY, suite="full")

    def run(self, job):
        true = job.labels[:8].copy()
        true[:2] += 1
        return Forgery(job.images[:8], job.labels[:8], true)


@dataclass(frozen=True)
class Faulty:
    name = "faulty"
    profile = Profile(Family.MODEL)

    def run(self, job):
        raise RuntimeError("<script>alert(1)</script>")


@dataclass(frozen=True)
class Crash:
    name = "crash"
    profile = Profile(Family.MODEL, suite="full")

    def run(self, job):
        os._exit(9)


@dataclass(frozen=True)
class Stall:
    """The first run leaves its process id in a file, and waits to be killed."""

    name = "stall"
    profile = Profile(Family.MODEL, suite="full")
    signal: Path = Path()

    def run(self, job):
        if not self.signal.exists():
            self.signal.with_suffix(".part").write_text(str(os.getpid()))
            self.signal.with_suffix(".part").rename(self.signal)
            time.sleep(300)
        return Service(job.scores, f"threads={os.environ.get('OMP_NUM_THREADS')} model={job.model}")


class Plugin:
    @hookimpl
    def ptykit_attacks(self):
        return [Replace, Student, Memorise, ClaimTheTruth, Faulty, Crash, Stall]


def install(monkeypatch, keeping):
    """Leave installed only these attacks and ours."""
    installed = registry.installed()
    entries = {key: entry for key, entry in installed.entries.items() if key[0] != "attack" or key[1] in keeping}
    monkeypatch.setattr(installed, "entries", entries)
    installed.add(Plugin(), "mock-attacks")
