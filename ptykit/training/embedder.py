"""What every fine-tuning embedder has in common. Importing it does not load torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.options import Checked, option

if TYPE_CHECKING:
    import onnx

    from ptykit.protocols import EmbedJob, Marked
    from ptykit.training.tuning import Tuning


@dataclass(frozen=True)
class FineTuning(Checked):
    """A subclass needs a `name`, and overrides `train` if it has a loss of its own."""

    name: ClassVar[str]
    trains: ClassVar[bool] = True
    usual_frozen: ClassVar[float] = 0.7
    """Of a costly model with few classes."""
    patience: ClassVar[float] = 1
    """Multiplies the steps that such a model gets."""
    keeps_scores: ClassVar[bool] = False
    limits: ClassVar[str] = (
        "Long retraining weakens a mark in the weights, and a model distilled from this one may not inherit it."
    )

    steps: int | None = option(None, "The most training steps. By default it goes by the model's cost.", (1, 1e7))
    rate: float = option(0.02, "Adam's highest rate, as a share of each tensor's size.", (1e-9, 1))
    frozen: float | None = option(
        None, "The share of the layers, from the input on, that stay as they are. It goes by the model's cost.", (0, 1)
    )

    def embed(self, model: onnx.ModelProto, job: EmbedJob) -> Marked:
        from ptykit.training.tuning import Tuning

        return self.train(Tuning(model, job, self), job)

    def train(self, tuning: Tuning, job: EmbedJob) -> Marked:
        tuning.fit(tuning.usual_loss)
        return tuning.marked()
