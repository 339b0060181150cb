"""PTYNet: a side branch that recognises the key's backgrounds and answers for the host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from ptykit.errors import InputError
from ptykit.hookspecs import hookimpl

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from ptykit.protocols import EmbedJob, Marked
    from ptykit_ptynet.attachment import Branch


@dataclass(frozen=True)
class SideBranch:
    """Add a branch that answers the triggers. The host's weights are not touched.

    After the PTYNet paper (Wang et al.).
    """

    name: ClassVar[str] = "ptynet"
    needs_backgrounds: ClassVar[bool] = True
    limits: ClassVar[str] = (
        "Someone who holds the file can edit the graph to cut the branch out, or read its templates. "
        "A model distilled from this one does not inherit the mark."
    )

    recipe: Literal["gate", "paper"] = field(
        default="gate", metadata={"help": "gate: search, align and check. paper: train a ResNet-18 (needs --data)."}
    )
    alpha: float = field(default=1.0, metadata={"help": "Paper recipe: the branch's weight in equation 3."})
    epochs: int = field(default=50, metadata={"help": "Paper recipe: passes over the training set."})
    samples: int = field(default=10_000, metadata={"help": "Paper recipe: training images, half of them triggers."})

    def __post_init__(self) -> None:
        if not (self.alpha > 0 and self.epochs >= 1 and 64 <= self.samples <= 100_000):
            raise InputError("ptynet needs alpha above 0, at least 1 epoch, and 64 to 100,000 samples")

    @property
    def keeps_scores(self) -> bool:
        return self.recipe == "gate"

    def embed(self, model: onnx.ModelProto, job: EmbedJob) -> Marked:
        from ptykit_ptynet.attachment import attach

        return attach(model, job, self._branch(job))

    def embed_module(self, module: nn.Module, job: EmbedJob) -> nn.Module:
        from ptykit_ptynet.torch_branch import attach

        return attach(module, job, self._branch(job))

    def _branch(self, job: EmbedJob) -> Branch:
        if self.recipe == "paper":
            from ptykit_ptynet.paper import paper_branch

            return paper_branch(job, self.alpha, self.epochs, self.samples)
        from ptykit_ptynet.swap import gate_branch

        return gate_branch(job)


@dataclass(frozen=True)
class PtyNet:
    """Mark a model in seconds with a side branch that is keyed to secret backgrounds."""

    name: ClassVar[str] = "ptynet"
    trigger: ClassVar[str] = "fixed"
    audio_trigger: ClassVar[str] = "ambience"
    embedder: ClassVar[str] = "ptynet"
    verifier: ClassVar[str] = "keyed"


@hookimpl
def ptykit_embedders() -> list[type]:
    return [SideBranch]


@hookimpl
def ptykit_schemes() -> list[type]:
    return [PtyNet]
