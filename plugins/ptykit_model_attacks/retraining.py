"""Attacks that train the stolen weights further. FTLL, FTAL, RTLL and RTAL are Adi et al.'s (2018)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ptykit.attacking.protocol import AttackJob, Family, NewModel, Profile
from ptykit.options import Checked, option

if TYPE_CHECKING:
    from ptykit_model_attacks.thief import Thief

LONGER = ({"effort": 10},)
BRIEF = Profile(Family.MODEL, variants=LONGER, random=True, slow=True)
LENGTHY = Profile(Family.MODEL, "full", random=True, slow=True)


@dataclass(frozen=True)
class Budgeted(Checked):
    effort: float = option(
        1.0, "Multiplies the default amount of training, which goes by the model's cost.", (0.01, 1e5)
    )

    def thief(self, job: AttackJob, share: float = 1) -> Thief:
        from ptykit_model_attacks.thief import Thief

        return Thief(job, self.effort * share)


@dataclass(frozen=True)
class Tuning(Budgeted):
    rate: float = option(
        0.001, "Adam's highest rate for 32 images a step, as a share of each tensor's size.", (1e-9, 1)
    )


@dataclass(frozen=True)
class Ftll(Budgeted):
    """Fine-tune the last layer."""

    name: ClassVar[str] = "ftll"
    profile: ClassVar[Profile] = BRIEF

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.heads import tune_head

        tune_head(thief := self.thief(job, 0.5))
        return thief.loot()


@dataclass(frozen=True)
class Ftal(Tuning):
    """Fine-tune all layers."""

    name: ClassVar[str] = "ftal"
    profile: ClassVar[Profile] = Profile(
        Family.MODEL, variants=(*LONGER, {"effort": 10, "rate": 0.01}), random=True, slow=True
    )

    def run(self, job: AttackJob) -> NewModel:
        (thief := self.thief(job)).fine_tune(self.rate)
        return thief.loot()


@dataclass(frozen=True)
class Rtll(Budgeted):
    """Start the last layer afresh, and train it alone."""

    name: ClassVar[str] = "rtll"
    profile: ClassVar[Profile] = BRIEF

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.heads import retrain_head

        retrain_head(thief := self.thief(job, 0.5))
        return thief.loot()


@dataclass(frozen=True)
class Rtal(Tuning):
    """Start the last layer afresh, then train all layers."""

    name: ClassVar[str] = "rtal"
    profile: ClassVar[Profile] = BRIEF

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.heads import retrain_head

        retrain_head(thief := self.thief(job, 0.5))
        thief.fine_tune(self.rate)
        return thief.loot()


@dataclass(frozen=True)
class Transfer(Tuning):
    """Give the model a new last layer for another label set, then train all layers."""

    name: ClassVar[str] = "transfer"
    profile: ClassVar[Profile] = Profile(
        Family.MODEL,
        "full",
        random=True,
        slow=True,
        approximation="The new labels are groups of similar old classes, on the same images.",
    )

    classes: int | None = option(None, "How many new classes there are. By default half as many, up to 10.", (2, 1e6))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.heads import transfer

        return transfer(self.thief(job), self.classes or min(max(2, job.interface.classes // 2), 10), self.rate)


@dataclass(frozen=True)
class FinePrune(Tuning):
    """Remove the last features that ordinary images use least, then fine-tune. After Liu et al. (2018)."""

    name: ClassVar[str] = "fine-prune"
    profile: ClassVar[Profile] = Profile(Family.MODEL, variants=({"share": 0.5, "effort": 10},), random=True, slow=True)

    share: float = option(0.2, "The share of the features to remove.", (0, 0.99))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.dormant import remove_dormant

        remove_dormant(thief := self.thief(job, 0.5), self.share)
        thief.fine_tune(self.rate)
        return thief.loot()


@dataclass(frozen=True)
class LabelSmoothing(Tuning):
    """Fine-tune all layers towards smoothed labels."""

    name: ClassVar[str] = "label-smoothing"
    profile: ClassVar[Profile] = LENGTHY

    smoothing: float = option(0.3, "The share of each label that is spread over all classes.", (0, 0.99))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.heads import smooth

        smooth(thief := self.thief(job, 4), self.smoothing, self.rate)
        return thief.loot()


@dataclass(frozen=True)
class AdversarialTraining(Tuning):
    """Fine-tune all layers on ordinary images and adversarial ones, half and half. After Madry et al. (2018)."""

    name: ClassVar[str] = "adversarial-training"
    profile: ClassVar[Profile] = LENGTHY

    radius: float = option(1.0, "How far a pixel may move, in grey levels of 255.", (0, 255))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.adversarial import harden

        harden(thief := self.thief(job, 4), self.radius, self.rate)
        return thief.loot()


@dataclass(frozen=True)
class NeuralCleanse(Tuning):
    """Find the smallest patch that forces each class, then unlearn the suspicious ones. After Wang et al. (2019)."""

    name: ClassVar[str] = "neural-cleanse"
    profile: ClassVar[Profile] = Profile(
        Family.MODEL,
        "full",
        random=True,
        slow=True,
        approximation="It searches a sample of the classes if there are many, and unlearns even if none stands out.",
    )

    classes: int = option(10, "The most classes to search.", (1, 1e6))
    rounds: int = option(2, "How many times to search and unlearn.", (1, 1000))

    def run(self, job: AttackJob) -> NewModel:
        from ptykit_model_attacks.cleanse import cleanse

        return cleanse(self.thief(job, 3), self.classes, self.rounds, self.rate)


ATTACKS = Ftll, Ftal, Rtll, Rtal, Transfer, FinePrune, LabelSmoothing, AdversarialTraining, NeuralCleanse
