"""Everyday image filters, put in front of the stolen model."""

from dataclasses import dataclass
from typing import ClassVar

from ptykit.attacking.protocol import AttackJob, Family, Profile, Service


@dataclass(frozen=True)
class Flip:
    """Mirror every query."""

    name: ClassVar[str] = "flip"
    profile: ClassVar[Profile] = Profile(Family.INPUT)

    def run(self, job: AttackJob) -> Service:
        return Service(lambda images: job.scores(images[:, :, ::-1]))
