"""Thieves who know how verification works, and pick which queries to answer honestly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ptykit.attacking.protocol import AttackJob, Family, NotApplicable, Profile, Service
from ptykit.options import check_range

if TYPE_CHECKING:
    from ptykit.tensors import Array, Images

UNLIKE_TRIGGERS = (
    "The detector learns what this kind of trigger looks like, without your key. Use triggers that resemble your "
    "users' images (for --ptynet, --set fixed.images=DIR), and audit again, giving this attack similar photos."
)
ONLY_ONE_LOOK = (
    "If the mark is on photos or diffusion samples, or has no backgrounds, this shows little: the small detector "
    "learns only generated scenes, or the pictures in its images option. A thief who knows your scheme may win."
)


@dataclass(frozen=True)
class RandomAnswers:
    """Answer queries at random, as in Propositions 1 and 2 of Calzavara et al."""

    name: ClassVar[str] = "random-answers"
    profile: ClassVar[Profile] = Profile(
        Family.ADAPTIVE, strength="share", curve=(0.02, 0.25, 0.5, 1), random=True, slow=True
    )

    share: float = field(default=1, metadata={"help": "The share of queries that get a random class."})

    def __post_init__(self) -> None:
        check_range(self, "share", 0, 1)

    def run(self, job: AttackJob) -> Service:
        import numpy as np

        rng = np.random.default_rng([job.seed, 1])
        return _garbling(job, lambda images: rng.random(len(images)) < self.share)


@dataclass(frozen=True)
class _Detecting:
    trigger: str = field(default="fixed", metadata={"help": "The kind of trigger that the thief expects."})
    images: Path | None = field(default=None, metadata={"help": "The thief's photos, for that trigger's backgrounds."})
    steps: int = field(default=300, metadata={"help": "The detector's training steps."})

    def __post_init__(self) -> None:
        check_range(self, "steps", 1, 1_000_000)

    def _detector(self, job: AttackJob, false_alarms: float) -> Callable[[Images], Array]:
        from ptykit.registry import Settings
        from ptykit_attacks.detector import learn

        settings = Settings({f"{self.trigger}.images": self.images} if self.images else {})
        trigger = settings.make("trigger", self.trigger)
        settings.check_all_used()
        return learn(job, trigger, self.steps, false_alarms)


@dataclass(frozen=True)
class Suppression(_Detecting):
    """Learn to spot triggers, and answer them at random."""

    name: ClassVar[str] = "suppression"
    profile: ClassVar[Profile] = Profile(
        Family.ADAPTIVE, random=True, slow=True, suppresses=True, caveat=ONLY_ONE_LOOK, remedy=UNLIKE_TRIGGERS
    )

    def run(self, job: AttackJob) -> Service:
        return _garbling(job, self._detector(job, false_alarms=0.01))


@dataclass(frozen=True)
class DetectAndCrop(_Detecting):
    """Learn to spot triggers, and answer for their centre alone, which also gets the decoys right."""

    name: ClassVar[str] = "detect-and-crop"
    profile: ClassVar[Profile] = Profile(
        Family.ADAPTIVE, random=True, slow=True, caveat=ONLY_ONE_LOOK, remedy=UNLIKE_TRIGGERS
    )

    keep: float = field(default=0.6, metadata={"help": "The centre's side, as a share of the image's."})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "keep", 0.1, 1)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import grid, resampled

        # Most images that are cropped by mistake are still answered rightly.
        is_suspicious = self._detector(job, false_alarms=0.04)

        def scores(images: Images) -> Array:
            cleaned = images.copy()
            for index in is_suspicious(images).nonzero()[0]:
                cleaned[index] = resampled(images[index], grid() * self.keep)
            return job.scores(cleaned)

        return Service(scores)


@dataclass(frozen=True)
class Collusion:
    """Ask several recipients' copies, and where they disagree give an answer that is none of theirs."""

    name: ClassVar[str] = "collusion"
    profile: ClassVar[Profile] = Profile(
        Family.ADAPTIVE,
        random=True,
        remedy="Two copies give a trigger away by disagreeing on it. Give each party one copy only. To keep "
        "proof of ownership, first mark the model with another key and no --recipient, so that all copies agree.",
    )

    def run(self, job: AttackJob) -> Service:
        import numpy as np

        from ptykit.attacking.scoring import scorer
        from ptykit.marking.original import certain

        if not job.accomplices:
            raise NotApplicable("it needs another recipient's copy; give one with --accomplice")
        copies = [job.scores, *(scorer(path, job.interface, job.device) for path in job.accomplices)]

        def scores(images: Images) -> Array:
            opinions = np.stack([copy(images) for copy in copies])
            named = opinions.argmax(axis=2)
            disputed = (named != named[0]).any(axis=0)
            # A mark takes its score from the true class, so that is the other class on which the copies differ most.
            difference = np.ptp(opinions, axis=0)
            np.put_along_axis(difference, named.T, -1, axis=1)
            # With few classes all may be named. Siding with any one copy would point at its recipient.
            ties = rng.random(difference.shape) * 1e-3
            guesses = certain((difference + ties).argmax(axis=1), job.interface.classes)
            return np.where(disputed[:, None], guesses, opinions[0])

        rng = np.random.default_rng(job.seed)
        return Service(scores)


def _garbling(job: AttackJob, chooses: Callable[[Images], Array]) -> Service:
    import numpy as np

    from ptykit.marking.original import certain

    rng, classes = np.random.default_rng(job.seed), job.interface.classes

    def scores(images: Images) -> Array:
        answers, honest = certain(rng.integers(classes, size=len(images)), classes), ~chooses(images)
        if honest.any():
            answers[honest] = job.scores(images[honest])
        return answers

    return Service(scores)
