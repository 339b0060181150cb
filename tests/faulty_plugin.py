"""Components that each break one contract."""

from dataclasses import dataclass

import numpy as np

from ptykit.attacking.protocol import Family, Profile, Service
from ptykit.hookspecs import hookimpl
from ptykit.protocols import Decision, Symbols, Verdict
from ptykit.training.embedder import FineTuning


@dataclass(frozen=True)
class Unkeyed:
    """Anyone can make these triggers."""

    name = "unkeyed"

    def prepare(self, job):
        tiles = np.random.default_rng(0).integers(256, size=(job.symbols, 4, 4, 3), dtype=np.uint8)
        return Symbols(queries=tiles.repeat(job.size[0] // 4, 1).repeat(job.size[1] // 4, 2))


@dataclass(frozen=True)
class Unseeded(FineTuning):
    """Its weights differ at every run."""

    name = "unseeded"

    def train(self, tuning, job):
        tuning.fit(tuning.usual_loss, rate=self.rate * np.random.default_rng().uniform(0.999, 1))
        return tuning.marked()


@dataclass(frozen=True)
class Credulous:
    """A few hits are enough."""

    name, stops_early = "credulous", False

    def decide(self, tally):
        return Decision(Verdict.VERIFIED if tally.triggers.hits > 6 else Verdict.NOT_VERIFIED, "")


@dataclass(frozen=True)
class Undeclared:
    """Its seed matters, and it does not say so."""

    name, profile = "undeclared", Profile(Family.INPUT)

    def run(self, job):
        return Service(lambda images: job.scores(images // (job.seed + 1)))


@dataclass(frozen=True)
class Nameless:
    name, profile, run = "nameless", Profile(Family.INPUT), Undeclared.run


@hookimpl
def ptykit_triggers():
    return [Unkeyed]


@hookimpl
def ptykit_embedders():
    return [Unseeded]


@hookimpl
def ptykit_verifiers():
    return [Credulous]


@hookimpl
def ptykit_attacks():
    return [Undeclared, Nameless]
