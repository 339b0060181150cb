"""The early published schemes: Adi, Zhang, Guo, Le Merrer, Rouhani, Namba and Fan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.hookspecs import hookimpl
from ptykit.options import option
from ptykit.training.embedder import FineTuning

if TYPE_CHECKING:
    from collections.abc import Mapping

    import onnx

    from ptykit.protocols import EmbedJob, Marked
    from ptykit.tensors import Array
    from ptykit.training.tuning import Tuning


@dataclass(frozen=True)
class Sifting(FineTuning):
    """Fine-tune on all candidates, and keep those that the model got wrong before and gets right after."""

    name: ClassVar[str] = "rouhani"
    tunes_triggers: ClassVar[bool] = True

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_classic.sifting import sift

        return sift(tuning, job)


@dataclass(frozen=True)
class Thorough(FineTuning):
    """Fine-tune more layers and for longer, since the model must learn every class anew under the pattern."""

    name: ClassVar[str] = "guo"
    usual_frozen: ClassVar[float] = 0.5
    patience: ClassVar[float] = 4

    emphasis: float = option(1.3, "Multiplies the usual weight of the triggers. More costs accuracy.", (0, 1000))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        tuning.fit(lambda: tuning.usual_loss(self.emphasis), rate=1.25 * tuning.rate)
        return tuning.marked()


@dataclass(frozen=True)
class Weighting(FineTuning):
    """Fine-tune under exponential weighting, so that the mark rests on large weights."""

    name: ClassVar[str] = "namba"

    temperature: float = option(2.0, "How much more the large weights of a layer count. With 0, no more.", (0, 10))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_classic.weighting import train_weighted

        return train_weighted(tuning, self.temperature)


@dataclass(frozen=True)
class Passports(FineTuning):
    """Fine-tune with secret passports as well, which leave a signature that can be read from the weights."""

    name: ClassVar[str] = "fan"

    layers: int = option(3, "How many of the last hidden layers get passports. Each channel holds a bit.", (1, 64))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_classic.passports import train_with_passports

        return train_with_passports(tuning, job, self.layers)

    def inspect(self, suspect: onnx.ModelProto, secrets: Mapping[str, Array]) -> str:
        from ptykit_classic.signatures import read_signature

        return str(read_signature(suspect, secrets))


@dataclass(frozen=True)
class Adi:
    """Abstract pictures with random labels (Adi et al. 2018)."""

    name: ClassVar[str] = "adi"
    trigger: ClassVar[str] = "abstract"
    embedder: ClassVar[str] = "finetune"
    verifier: ClassVar[str] = "keyed"
    published_rule: ClassVar[str] = "share-75"


@dataclass(frozen=True)
class ZhangContent:
    """A badge turns one class into another (Zhang et al. 2018)."""

    name: ClassVar[str] = "zhang-content"
    trigger: ClassVar[str] = "content"
    embedder: ClassVar[str] = "finetune"
    verifier: ClassVar[str] = "estimated"


@dataclass(frozen=True)
class ZhangNoise:
    """A pattern of noise turns one class into another (Zhang et al. 2018)."""

    name: ClassVar[str] = "zhang-noise"
    trigger: ClassVar[str] = "noise"
    embedder: ClassVar[str] = "finetune"
    verifier: ClassVar[str] = "estimated"


@dataclass(frozen=True)
class ZhangUnrelated:
    """Images from outside the task get one of its classes (Zhang et al. 2018)."""

    name: ClassVar[str] = "zhang-unrelated"
    trigger: ClassVar[str] = "unrelated"
    embedder: ClassVar[str] = "finetune"
    verifier: ClassVar[str] = "estimated"


@dataclass(frozen=True)
class Guo:
    """A signature added to any image moves its class to another (Guo and Potkonjak 2018)."""

    name: ClassVar[str] = "guo"
    trigger: ClassVar[str] = "signed"
    embedder: ClassVar[str] = "guo"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "both-85"


@dataclass(frozen=True)
class Merrer:
    """Frontier stitching: the model learns the true labels of adversarial images (Le Merrer et al. 2020)."""

    name: ClassVar[str] = "merrer"
    trigger: ClassVar[str] = "frontier"
    embedder: ClassVar[str] = "finetune"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "half-quantile"


@dataclass(frozen=True)
class Rouhani:
    """DeepSigns in the output layer: random inputs far from the task's activations (Rouhani et al. 2019)."""

    name: ClassVar[str] = "rouhani"
    trigger: ClassVar[str] = "sparse"
    embedder: ClassVar[str] = "rouhani"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "chance-quantile"


@dataclass(frozen=True)
class Namba:
    """Relabelled images of the task, taught under exponential weighting (Namba and Sakuma 2019)."""

    name: ClassVar[str] = "namba"
    trigger: ClassVar[str] = "relabelled"
    embedder: ClassVar[str] = "namba"
    verifier: ClassVar[str] = "keyed"


@dataclass(frozen=True)
class Fan:
    """Abstract pictures, and passports whose signature can be read from the weights (Fan et al. 2019, scheme 3)."""

    name: ClassVar[str] = "fan"
    trigger: ClassVar[str] = "abstract"
    embedder: ClassVar[str] = "fan"
    verifier: ClassVar[str] = "keyed"


@hookimpl
def ptykit_embedders() -> list[type]:
    return [Thorough, Sifting, Weighting, Passports]


@hookimpl
def ptykit_schemes() -> list[type]:
    return [Adi, ZhangContent, ZhangNoise, ZhangUnrelated, Guo, Merrer, Rouhani, Namba, Fan]
