"""Attacks that rewrite the file without training."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ptykit.attacking.protocol import AttackJob, Family, NewModel, Profile
from ptykit.options import Checked, option


@dataclass(frozen=True)
class Prune(Checked):
    """Set the smallest weights of all convolutions and matrix products to zero."""

    name: ClassVar[str] = "prune"
    profile: ClassVar[Profile] = Profile(
        Family.MODEL, strength="share", curve=(0.1, 0.3, 0.4, 0.5, 0.7, 0.9), variants=({"scope": "global"},)
    )

    share: float = option(0.3, "The share of weights to remove.", (0, 1))
    scope: Literal["layer", "global"] = option("layer", "Whether weights compete within each layer, or all together.")

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.compression import prune

        return prune(job, self.share, self.scope == "global")


@dataclass(frozen=True)
class WeightNoise(Checked):
    """Add Gaussian noise to the weights of all convolutions and matrix products."""

    name: ClassVar[str] = "weight-noise"
    profile: ClassVar[Profile] = Profile(
        Family.MODEL, strength="deviation", curve=(0.05, 0.1, 0.2, 0.4), random=True, slow=True
    )

    deviation: float = option(0.1, "As a share of the size of each unit's weights.", (0, 100))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.compression import add_noise

        return add_noise(job, self.deviation)


@dataclass(frozen=True)
class Float16:
    """Convert all weights and arithmetic to half precision."""

    name: ClassVar[str] = "float16"
    profile: ClassVar[Profile] = Profile(Family.MODEL)

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.compression import to_float16

        return to_float16(job)


@dataclass(frozen=True)
class Int8:
    """Quantise weights and activations to 8 bits with onnxruntime's quantiser."""

    name: ClassVar[str] = "int8"
    profile: ClassVar[Profile] = Profile(Family.MODEL, variants=({"mode": "dynamic"},))

    mode: Literal["static", "dynamic"] = option(
        "static", "static calibrates on the thief's images; dynamic needs none."
    )

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.compression import to_int8

        return to_int8(job, self.mode == "static")


@dataclass(frozen=True)
class Optimise:
    """Let onnxruntime fold, fuse and drop nodes, and keep the graph that it ends with."""

    name: ClassVar[str] = "optimise"
    profile: ClassVar[Profile] = Profile(Family.MODEL, variants=({"level": "extended"},))

    level: Literal["basic", "extended"] = option("basic", "extended also uses operators that only onnxruntime runs.")

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.compression import optimise

        return optimise(job, self.level == "extended")


@dataclass(frozen=True)
class Overwrite:
    """Mark the stolen model again, with a key of the thief's own."""

    name: ClassVar[str] = "overwrite"
    profile: ClassVar[Profile] = Profile(Family.MODEL)

    scheme: str = option("ptynet", "The scheme that the thief marks with.")

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.overwriting import overwrite

        return overwrite(job, self.scheme)


@dataclass(frozen=True)
class CutBranch:
    """Cut side branches out of the graph, going by its structure and not by names."""

    name: ClassVar[str] = "cut-branch"
    profile: ClassVar[Profile] = Profile(Family.ADAPTIVE, singles_out_gate=True)

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.branches import cut

        return cut(job)


@dataclass(frozen=True)
class DamageBranch(Checked):
    """Zero random weights of the side branches alone, and leave the graph as it is."""

    name: ClassVar[str] = "damage-branch"
    profile: ClassVar[Profile] = Profile(
        Family.ADAPTIVE,
        strength="share",
        curve=(0.1, 0.3, 0.5, 0.9),
        random=True,
        singles_out_gate=True,
    )

    share: float = option(0.9, "The share of the branch's weights to remove.", (0, 1))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.branches import damage

        return damage(job, self.share)


ATTACKS = Prune, WeightNoise, Float16, Int8, Optimise, Overwrite, CutBranch, DamageBranch
