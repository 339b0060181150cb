from dataclasses import dataclass

from ptykit.attacking.protocol import Family, Profile, Service
from ptykit.hookspecs import hookimpl

PTYKIT_API = 1


@dataclass(frozen=True)
class Dim:
    """Halve the brightness of every query."""

    name = "mosaic-dim"
    profile = Profile(Family.INPUT)

    def run(self, job):
        return Service(lambda images: job.scores(images // 2))


@hookimpl
def ptykit_attacks():
    return [Dim]
