"""Input attacks that change the values of a query's pixels."""

from dataclasses import dataclass, field
from typing import ClassVar

from ptykit.attacking.protocol import AttackJob, Family, Profile, Service
from ptykit.options import check_range
from ptykit_attacks.serving import in_front


@dataclass(frozen=True)
class Blur:
    """Blur every query with a Gaussian."""

    name: ClassVar[str] = "blur"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="kernel", curve=(7, 19, 25, 31))

    kernel: int = field(default=19, metadata={"help": "Its width at 224 pixels; it scales with the image."})

    def __post_init__(self) -> None:
        check_range(self, "kernel", 1, 224)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.pixels import blurred

        return in_front(job, lambda image, _: blurred(image, self.kernel))


@dataclass(frozen=True)
class Jpeg:
    """Compress every query as a JPEG."""

    name: ClassVar[str] = "jpeg"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="quality", curve=(90, 50, 25, 10))

    quality: int = field(default=50, metadata={"help": "From 1 to 100."})

    def __post_init__(self) -> None:
        check_range(self, "quality", 1, 100)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.pixels import compressed

        return in_front(job, lambda image, _: compressed(image, self.quality))


@dataclass(frozen=True)
class Noise:
    """Add Gaussian noise to every query."""

    name: ClassVar[str] = "noise"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="deviation", curve=(0.01, 0.02, 0.05, 0.1), random=True)

    deviation: float = field(default=0.02, metadata={"help": "For pixels that run from 0 to 1."})

    def __post_init__(self) -> None:
        check_range(self, "deviation", 0, 1)

    def run(self, job: AttackJob) -> Service:
        return in_front(job, lambda image, rng: rng.normal(image, 255 * self.deviation))


@dataclass(frozen=True)
class BitDepth:
    """Keep only a few bits of each colour. After Xu et al., "Feature Squeezing"."""

    name: ClassVar[str] = "bit-depth"
    profile: ClassVar[Profile] = Profile(Family.INPUT, strength="bits", curve=(5, 4, 3, 2))

    bits: int = field(default=4, metadata={"help": "From 1 to 8."})

    def __post_init__(self) -> None:
        check_range(self, "bits", 1, 8)

    def run(self, job: AttackJob) -> Service:
        step = 255 / (2**self.bits - 1)
        return in_front(job, lambda image, _: (image / step).round() * step)


@dataclass(frozen=True)
class Median:
    """Replace each pixel with the median of its neighbours."""

    name: ClassVar[str] = "median"
    profile: ClassVar[Profile] = Profile(Family.INPUT, variants=({"window": 5},))

    window: int = field(default=3, metadata={"help": "The side of the neighbourhood, in pixels."})

    def __post_init__(self) -> None:
        check_range(self, "window", 2, 15)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.pixels import median

        return in_front(job, lambda image, _: median(image, self.window))


@dataclass(frozen=True)
class Autoencoder:
    """Rebuild every query with an autoencoder that knows only the thief's images."""

    name: ClassVar[str] = "autoencoder"
    profile: ClassVar[Profile] = Profile(
        Family.INPUT,
        strength="keep",
        curve=(0.4, 0.25, 0.12, 0.06),
        random=True,
        approximation="The autoencoder is linear and works on patches.",
    )

    keep: float = field(default=0.25, metadata={"help": "The size of the code, as a share of the patch's."})

    def __post_init__(self) -> None:
        check_range(self, "keep", 0, 1)

    def run(self, job: AttackJob) -> Service:
        import numpy as np

        from ptykit_attacks.autoencoder import fit

        rebuild = fit(job.data(least=8), self.keep, np.random.default_rng(job.seed))
        return in_front(job, lambda image, _: rebuild(image))


@dataclass(frozen=True)
class Relighting:
    """Light every query from one of six sides. After Wang et al. 2022 (AdvNP)."""

    name: ClassVar[str] = "relighting"
    profile: ClassVar[Profile] = Profile(
        Family.INPUT,
        strength="depth",
        curve=(0.15, 0.3, 0.6, 1.0),
        random=True,
        approximation="A smooth shading field stands in for the paper's relighting network.",
    )

    depth: float = field(default=0.3, metadata={"help": "The contrast between the lit and the shaded side."})

    def __post_init__(self) -> None:
        check_range(self, "depth", 0, 2)

    def run(self, job: AttackJob) -> Service:
        from ptykit_attacks.pixels import relit

        return in_front(job, lambda image, rng: relit(image, self.depth, rng))
