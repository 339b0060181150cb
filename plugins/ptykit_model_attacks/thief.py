"""The stolen model in torch, the thief's data, and a budget for training."""

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.attacking.protocol import AttackJob, NewModel, NotApplicable
from ptykit.interface import Interface
from ptykit.training.network import Network
from ptykit.training.spatial import Unsupported
from ptykit.training.trainer import Trainer, to_pixels
from ptykit_model_attacks.stolen import open_stolen, save

LEAST_IMAGES = 16
FULL_BATCH = 32
TRAINING_COST = 4
"""A training step in torch costs about this many answers from onnxruntime."""

Change = Callable[[Tensor, Tensor], Tensor]
"""From a batch's pixels and labels to the pixels to train on."""


def answers_in_budget(job: AttackJob, effort: float) -> int:
    """At an effort of 1, about 8 seconds' worth for a CIFAR ResNet-20 and 30 for a ResNet-18."""
    return job.affordable(effort * 110 * job.image_seconds**0.4)


def batch_size(job: AttackJob) -> int:
    return FULL_BATCH if math.prod(job.interface.convention.size) <= 64 * 64 else FULL_BATCH // 4


def in_torch(model: onnx.ModelProto, interface: Interface, trainer: Trainer) -> Network:
    try:
        return Network(model, interface).to(trainer.device)
    except Unsupported as error:
        raise NotApplicable(str(error)) from error


class Thief:
    """Each stage of an attack may spend the whole budget."""

    def __init__(self, job: AttackJob, effort: float) -> None:
        self.job, self.trainer = job, Trainer(job.seed, job.device)
        self.answers, self.batch = answers_in_budget(job, effort), batch_size(job)
        self.steps = max(2, self.answers // (TRAINING_COST * self.batch))
        self.images = self.trainer.tensor(job.data(LEAST_IMAGES)[: max(LEAST_IMAGES, self.answers)])
        self.network = in_torch(open_stolen(job), job.interface, self.trainer)
        self._trained = 0

    def __getstate__(self) -> dict[str, object]:
        """A loss takes the thief to other ranks, where the job's files and sessions are of no use."""
        return {name: value for name, value in vars(self).items() if name != "job"}

    @functools.cached_property
    def labels(self) -> Tensor:
        """Without labels of its own, the thief takes the stolen model's word."""
        job, count = self.job, len(self.images)
        known = job.scores(job.images[:count]).argmax(1) if job.labels is None else job.labels[:count]
        return self.trainer.tensor(known.astype(np.int64))

    def reopen(self, interface: Interface | None = None) -> None:
        """After an edit of the exported graph."""
        self.network = in_torch(self.network.model, interface or self.network.interface, self.trainer)

    def observe(self, summary: Callable[[Tensor], list[Tensor]], count: int | None = None) -> list[Tensor]:
        """What a function of pixels gives for the thief's images."""
        with torch.no_grad():
            parts = [summary(to_pixels(batch)) for batch in self.images[:count].split(self.batch)]
        return [torch.cat(each) for each in zip(*parts, strict=True)]

    def fine_tune(self, rate: float, smoothing: float = 0, change: Change = lambda pixels, labels: pixels) -> None:
        """Every parameter is trained, a side branch's too. Batch norms stay frozen, as batches are small."""
        batches, known = self.trainer.batches(len(self.images), self.batch), self.labels

        def loss() -> Tensor:
            chosen = next(batches)
            pixels, labels = self.trainer.shifted(to_pixels(self.images[chosen])), known[chosen]
            return functional.cross_entropy(self.network(change(pixels, labels)), labels, label_smoothing=smoothing)

        parameters = list(self.network.parameters())
        if not parameters:
            raise NotApplicable("the model has no layers with float weights")
        rate *= self.batch / FULL_BATCH
        self.trainer.fit(parameters, loss, steps=self.steps, rate=rate, relative=True, description="Fine-tuning")
        self._trained += self.steps

    def loot(self, note: str = "") -> NewModel:
        batch = self.batch * self.trainer.ranks
        work = f"{self._trained} steps of {batch} images" if self._trained else f"{len(self.images)} images"
        return NewModel(save(self.network.export(), self.job), note=f"Trained on {work}. {note}".strip())
