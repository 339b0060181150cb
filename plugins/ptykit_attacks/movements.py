"""Input attacks that move a query's pixels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from ptykit.attacking.protocol import AttackJob, Family, Profile, Service
from ptykit.options import check_range
from ptykit_attacks.serving import in_front

if TYPE_CHECKING:
    from numpy.random import Generator

    from ptykit.tensors import Array


@dataclass(frozen=True)
class Flip:
    """Mirror every query."""

    name: ClassVar[str] = "flip"
    profile: ClassVar[Profile] = Profile(Family.INPUT)

    def run(self, job: AttackJob) -> Service:
        return in_front(job, lambda image, _: image[:, ::-1])


@dataclass(frozen=True)
class Rotation:
    """Turn each query to the left or the right."""

    name: ClassVar[str] = "rotation"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="degrees", curve=(5, 10, 20, 30), random=True)

    degrees: float = field(default=10, metadata={"help": "The angle."})

    def __post_init__(self) -> None:
        check_range(self, "degrees", 0, 180)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import grid, resampled, turned

        return in_front(
            job, lambda image, rng: resampled(image, turned(grid(), self.degrees * rng.choice([-1, 1]), image))
        )


@dataclass(frozen=True)
class Scaling:
    """Shrink every query within its frame."""

    name: ClassVar[str] = "scaling"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="factor", curve=(0.9, 0.8, 0.7, 0.5))

    factor: float = field(default=0.8, metadata={"help": "The new side, as a share of the old."})

    def __post_init__(self) -> None:
        check_range(self, "factor", 0.2, 1)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import grid, resampled

        return in_front(job, lambda image, _: resampled(image, grid() / self.factor))


@dataclass(frozen=True)
class Crop:
    """Enlarge a random part of each query."""

    name: ClassVar[str] = "crop"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="keep", curve=(0.9, 0.8, 0.7, 0.6), random=True)

    keep: float = field(default=0.8, metadata={"help": "The part's side, as a share of the image's."})

    def __post_init__(self) -> None:
        check_range(self, "keep", 0.1, 1)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import grid, resampled

        room = 1 - self.keep
        return in_front(job, lambda image, rng: resampled(image, grid() * self.keep + rng.uniform(-room, room, 2)))


@dataclass(frozen=True)
class Warp:
    """Stretch each query unevenly, which no single rotation or scaling undoes."""

    name: ClassVar[str] = "warp"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="shift", curve=(0.02, 0.04, 0.06, 0.08), random=True)

    shift: float = field(default=0.04, metadata={"help": "The most that a point moves, as a share of the side."})

    def __post_init__(self) -> None:
        check_range(self, "shift", 0, 0.25)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import jittered, resampled

        return in_front(job, lambda image, rng: resampled(image, jittered(self.shift, rng)))


@dataclass(frozen=True)
class Pst:
    """Embed a faint pattern in each query, then distort it. After Guo et al. 2021, "Fine-tuning Is Not Enough"."""

    name: ClassVar[str] = "pst"
    profile: ClassVar[Profile] = Profile(
        Family.INPUT,
        strength="distortion",
        curve=(0.5, 1, 2, 3),
        random=True,
        approximation="It follows the paper's outline with strengths of our own, and omits the fine-tuning.",
    )

    distortion: float = field(
        default=1, metadata={"help": "At 1: up to 5 degrees, 5% of scale and shift, and 2% of elastic warp."}
    )

    def __post_init__(self) -> None:
        check_range(self, "distortion", 0, 8)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.geometry import jittered, resampled, turned
        from ptykit_attacks.pixels import patterned

        def transform(image: Array, rng: Generator) -> Array:
            turn, stretch, shift = self.distortion * rng.uniform(-1, 1, (3, 2))
            points = turned(jittered(0.02 * self.distortion, rng), 5 * turn[0], image)
            return resampled(patterned(image, rng), points * (1 + 0.05 * stretch) + 0.1 * shift)

        return in_front(job, transform)
