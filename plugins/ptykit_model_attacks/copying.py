"""Attacks that leave the stolen model as it is, and make something else from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from ptykit.attacking.protocol import AttackJob, Family, Forgery, NewModel, Profile
from ptykit.options import Checked, option


@dataclass(frozen=True)
class Extract(Checked):
    """Train a new model from scratch on the stolen one's answers."""

    name: ClassVar[str] = "extract"
    profile: ClassVar[Profile] = Profile(
        Family.EXTRACTION,
        "full",
        variants=({"labels": "hard"}, {"augment": False}, {"student": "other"}, {"queries": "foreign"}),
        random=True,
        slow=True,
    )

    labels: Literal["soft", "hard"] = option("soft", "Whether the thief sees all scores, or only the class.")
    student: Literal["same", "other"] = option("same", "The victim's own architecture, or a plain convolutional one.")
    queries: Literal["own", "foreign"] = option("own", "The thief's images of the task, or unrelated ones.")
    images: Path | None = field(
        default=None, metadata={"help": "Foreign images, in any form that --data takes. Without them, random textures."}
    )
    augment: bool = option(True, "Whether queries are shifted, mirrored and blended, or the images as they are.")
    steps: int | None = option(None, "Training steps. By default about ten minutes' worth on one core.", (1, 1e8))
    batch: int | None = option(None, "Images in a step. By default it goes by their size and the device.", (2, 1e5))
    rate: float = option(0.01, "AdamW's highest learning rate. A model with attention gets a tenth of it.", (1e-9, 1))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.distillation import distil

        return distil(job, self)


@dataclass(frozen=True)
class ForgeAdversarial(Checked):
    """Claim adversarial examples, each with a random wrong label, as a trigger set."""

    name: ClassVar[str] = "forge-adversarial"
    profile: ClassVar[Profile] = Profile(Family.FORGERY, random=True)

    radius: float = option(8.0, "How far a pixel may move, in grey levels of 255.", (1, 255))
    steps: int = option(10, "Gradient steps for each image.", (1, 1e4))
    count: int | None = option(None, "How many to forge. By default 16 to 64, by the model's cost.", (1, 1e6))

    def run(self, job: AttackJob) -> Forgery:
        from ptykit_model_attacks.adversarial import forge

        return forge(job, self.radius, self.steps, self.count)


ATTACKS = Extract, ForgeAdversarial
