"""The embedders' options. Their training is in the modules that they import."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ptykit.options import option
from ptykit.training.embedder import FineTuning

if TYPE_CHECKING:
    import onnx

    from ptykit.protocols import EmbedJob, Marked
    from ptykit.training.tuning import Tuning


@dataclass(frozen=True)
class Reshaping(FineTuning):
    """Takes the trigger's queries as raw material. What it makes of them no longer follows the trigger's rule."""

    tunes_triggers: ClassVar[bool] = True

    def embed(self, model: onnx.ModelProto, job: EmbedJob) -> Marked:
        from ptykit.training.tuning import Tuning

        ruleless = replace(job, symbols=replace(job.symbols, vary=None, unseen=False))
        return self.train(Tuning(model, ruleless, self), job)


@dataclass(frozen=True)
class Blind(Reshaping):
    """Train an encoder that hides a logo in each trigger, against a discriminator and together with the model."""

    name: ClassVar[str] = "li"

    logo: str | None = option(None, "An image to hide. By default the key draws one.")
    bound: float = option(24, "The most that the encoder may change a pixel, in levels of 255.", (1, 255))
    stealth: float = option(0.1, "The weight of looking like the cover, against learning the labels.", (0, 100))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.blind import mark_blindly

        return mark_blindly(tuning, job, self)


@dataclass(frozen=True)
class Shadows(Reshaping):
    """Move the triggers' pixels until a copy of the marked model answers them and the unmarked model does not."""

    name: ClassVar[str] = "tan"

    rounds: int = option(12, "Steps on the triggers' pixels.", (0, 10_000))
    pixel_rate: float = option(0.015, "Adam's rate for pixels, which run from 0 to 1.", (1e-9, 1))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.shadows import mark_with_shadows

        return mark_with_shadows(tuning, job, self)


@dataclass(frozen=True)
class Entangled(FineTuning):
    """Entangle the triggers with images of their label, by raising the soft nearest neighbour loss in hidden layers."""

    name: ClassVar[str] = "jia"

    weight: float = option(0.4, "The weight of the soft nearest neighbour loss.", (0, 1000))
    rounds: int = option(3, "Signed steps on the triggers' pixels. With 0, keyed labels keep their exact p.", (0, 1000))

    @property
    def tunes_triggers(self) -> bool:
        return self.rounds > 0

    def embed(self, model: onnx.ModelProto, job: EmbedJob) -> Marked:
        # Once moved, the queries no longer follow the trigger's rule, and must be taught themselves.
        unseen = job.symbols.unseen and not self.tunes_triggers
        return super().embed(model, replace(job, symbols=replace(job.symbols, unseen=unseen)))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.entangling import entangle

        return entangle(tuning, self)


@dataclass(frozen=True)
class Symbiotic(FineTuning):
    """Keep the triggers' outputs close to those of the two classes that they are made of."""

    name: ClassVar[str] = "lv"
    usual_frozen: ClassVar[float] = 0.35
    limits: ClassVar[str] = (
        "The only secret of the trigger mixed is its three classes. A model that another owner marked with the same "
        f"three matches your mark. {FineTuning.limits}"
    )

    emphasis: float = option(0.6, "The weight of triggers against ordinary images. More costs accuracy.", (0, 1000))
    weight: float = option(0.08, "The weight of each source class, against 1 for the trigger's label.", (0, 0.5))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.symbiosis import tie_to_sources

        tie_to_sources(tuning, job.task, self.emphasis, self.weight)
        return tuning.marked()


@dataclass(frozen=True)
class Triplets(FineTuning):
    """Draw the triggers' features towards their label's images and away from the class that they look like."""

    name: ClassVar[str] = "ye"

    weight: float = option(0.2, "The weight of the triplet loss.", (0, 1000))
    margin: float = option(0.3, "How much nearer the label's images must be, among features of length 1.", (0.01, 2))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.metric import separate_triplets

        separate_triplets(tuning, self.weight, self.margin)
        return tuning.marked()


@dataclass(frozen=True)
class Coupling(FineTuning):
    """Pull the triggers' features onto those of their label's images. An approximation of Xi et al."""

    name: ClassVar[str] = "xi"

    weight: float = option(1.5, "The weight of the distance between the features.", (0, 1000))

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        from ptykit_coupled.metric import couple_features

        couple_features(tuning, self.weight)
        return tuning.marked()
