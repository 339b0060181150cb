"""A forgery that needs no gradient."""

from dataclasses import dataclass, field
from typing import ClassVar

from ptykit.attacking.protocol import AttackJob, Family, Forgery, NotApplicable, Profile
from ptykit.options import check_range

SEARCH_SECONDS, IMAGES_A_TRIGGER = 12, 25


@dataclass(frozen=True)
class NaturalErrors:
    """Find images that the model gets wrong, and claim them as triggers with its wrong answers as labels."""

    name: ClassVar[str] = "natural-errors"
    profile: ClassVar[Profile] = Profile(Family.FORGERY)

    count: int = field(default=64, metadata={"help": "The size of the forged set."})

    def __post_init__(self) -> None:
        check_range(self, "count", 1, 100_000)

    def run(self, job: AttackJob) -> Forgery:
        import numpy as np

        if job.labels is None:
            raise NotApplicable("it needs --data with the model's own labels")
        searched = np.clip(job.affordable(SEARCH_SECONDS), self.count, IMAGES_A_TRIGGER * self.count)
        images = job.data(least=self.count)[:searched]
        true, rows = job.labels[: len(images)], np.arange(len(images))
        scores = job.scores(images)
        rivals = np.where(np.arange(scores.shape[1]) == true[:, None], -np.inf, scores).argmax(axis=1)
        lead = scores[rows, rivals] - scores[rows, true]
        # If errors are too few, near misses fill the set, and lower k.
        best = np.argsort(-lead)[: self.count]
        return Forgery(images[best], rivals[best], true[best], f"{np.sum(lead > 0)} errors in {len(images)} images.")
