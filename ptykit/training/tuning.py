"""Teach a model its triggers while it is distilled from its former self."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.errors import InputError
from ptykit.progress import track
from ptykit.protocols import EmbedJob, Marked
from ptykit.training.embedder import FineTuning
from ptykit.training.network import Network
from ptykit.training.sizing import plan_training
from ptykit.training.trainer import Trainer, to_pixels

TEMPERATURE, TRIGGER_WEIGHT, PRESSURE = 2, 0.15, 4
STIFFNESS = 0.1
"""The weight of the squared change in the logits, which holds even a sure answer where it was."""
STRONG_SHARE, STRONG_BELIEF, STRONG_VARIANTS = 0.99, 0.8, 0.99
CHECKED_VARIANTS = 256
PLENTY = 15_000


@dataclass(frozen=True)
class Pool:
    """Images that have been through the frozen layers, which is done only once."""

    inputs: Tensor
    targets: Tensor
    tickets: Tensor | None = None
    """Indices to draw from, if some are to come up more often."""

    def draw(self, trainer: Trainer, count: int) -> tuple[Tensor, Tensor]:
        chosen = trainer.choose(len(self.inputs if self.tickets is None else self.tickets), count)
        chosen = chosen if self.tickets is None else self.tickets[chosen]
        return self.inputs[chosen].float(), self.targets[chosen]


class Tuning:
    """Pixels go through `front`, which is frozen, and then `logits`. What lies between them is called inputs."""

    def __init__(self, model: onnx.ModelProto, job: EmbedJob, options: FineTuning) -> None:
        self._job, self.stiffness = job, STIFFNESS
        self.rng = job.workshop.rng("training")
        self.trainer = Trainer(int(self.rng.integers(2**62)), job.workshop.device, job.checkpoints)
        self.network = Network(model, job.interface, intact=True).to(self.trainer.device)
        self.plan = plan_training(self.network, options.frozen, options.steps, options.usual_frozen, options.patience)
        self.parameters, self.rate = self.plan.parameters, options.rate * self.plan.pace
        if not self.parameters:
            raise InputError("the model has no float weights to train; mark it before it is quantised, or use --ptynet")
        self.network.requires_grad_(False)
        self.unmarked = copy.deepcopy(self.network.graph)
        for parameter in self.parameters:
            parameter.requires_grad_(True)
        self.images = self.trainer.tensor(job.task.images)
        self.queries, self.labels = to_pixels(self.trainer.tensor(job.queries)), self.trainer.tensor(job.labels).long()

    def front(self, pixels: Tensor) -> Tensor:
        return self.network.values(pixels, [self.plan.cut])[0] if self.plan.cut else pixels

    def logits(self, inputs: Tensor) -> Tensor:
        return self.logits_and(inputs, [])[0]

    def logits_and(self, inputs: Tensor, names: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
        """`plan.features` names the last layer's input, and `plan.hidden` the values that lead up to it."""
        output, *values = self.network.values(inputs, [self.network.output.name, *names], self.plan.cut)
        return self.network.as_logits(output), values

    @torch.no_grad()
    def unmarked_logits(self, inputs: Tensor) -> Tensor:
        marked, self.network.graph = self.network.graph, self.unmarked
        try:
            return torch.cat([self.logits(part.float()) for part in inputs.split(self.plan.batch)])
        finally:
            self.network.graph = marked

    @torch.no_grad()
    def cache(self, batches: Iterable[Tensor], count: int) -> Tensor:
        """`count` images, as inputs in half precision."""
        inputs, done = torch.empty(0), 0
        for pixels in track(batches, "Preparing", math.ceil(count / self.plan.batch)):
            part = self.front(pixels).clamp(-6e4, 6e4)
            inputs = inputs if done else part.new_empty((count, *part.shape[1:]), dtype=torch.float16)
            inputs[done : done + len(part)] = part
            done += len(part)
        return inputs

    @functools.cached_property
    def ordinary(self) -> Pool:
        """The user's images, and the same in other poses if they are few, with the unmarked model's logits."""
        # An image that is itself a trigger would have two labels.
        taken = {query.tobytes() for query in self._job.queries}
        images = self.images[[image.tobytes() not in taken for image in self.images.cpu().numpy()]]
        total = len(images)
        count = min(total, self.plan.pooled) if total >= PLENTY else self.plan.pooled

        def batches() -> Iterator[Tensor]:
            for places in torch.arange(count).split(self.plan.batch):
                pixels = to_pixels(images[places % total])
                yield pixels if places[0] < total else self._posed(pixels)

        inputs = self.cache(batches(), count)
        logits = self.unmarked_logits(inputs)
        # Answers change where two classes are close, so such images come up more often.
        order = logits.topk(2).values.diff().flatten().argsort(descending=True, stable=True)
        return Pool(inputs, logits, torch.cat([order, order[: count // 4].repeat(3)]))

    @functools.cached_property
    def triggers(self) -> Pool:
        return Pool(self.cache(self.queries.split(self.plan.batch), len(self.queries)), self.labels)

    @functools.cached_property
    def variants(self) -> Pool:
        """New triggers by the same rule, with their labels. Without such a rule they are the triggers themselves."""
        if (vary := self._job.symbols.vary) is None:
            return self.triggers
        slots = np.arange(max(len(self.labels), self.plan.pooled // 2)) % len(self.labels)
        parts = np.split(slots, range(self.plan.batch, len(slots), self.plan.batch))
        batches = (to_pixels(self.trainer.tensor(vary(part, self.rng))) for part in parts)
        return Pool(self.cache(batches, len(slots)), self.labels[slots])

    @functools.cached_property
    def foils(self) -> Pool | None:
        """Other keys' triggers, with the unmarked model's logits."""
        if (draw := self._job.symbols.foils) is None:
            return None
        batch, parts = self.plan.batch, 1 + self.plan.pooled // 8 // self.plan.batch
        inputs = self.cache(
            (to_pixels(self.trainer.tensor(draw(batch, self.rng))) for _ in range(parts)), parts * batch
        )
        return Pool(inputs, self.unmarked_logits(inputs))

    def distillation(self, logits: Tensor, unmarked: Tensor) -> Tensor:
        soft = functional.kl_div(
            (logits / TEMPERATURE).log_softmax(1), (unmarked / TEMPERATURE).softmax(1), reduction="batchmean"
        )
        return TEMPERATURE**2 * soft + self.stiffness * (logits - unmarked).var(1).mean()

    def keeping_loss(self) -> Tensor:
        """On a fresh batch of ordinary images, and some foils."""
        inputs, unmarked = self.ordinary.draw(self.trainer, self.plan.batch)
        if self.foils:
            others, kept = self.foils.draw(self.trainer, self.plan.batch // 8)
            inputs, unmarked = torch.cat([inputs, others]), torch.cat([unmarked, kept])
        return self.distillation(self.logits(inputs), unmarked)

    def teaching_loss(self, pool: Pool, count: int) -> Tensor:
        inputs, labels = pool.draw(self.trainer, count)
        return functional.cross_entropy(self.logits(inputs), labels)

    def usual_loss(self, emphasis: float = 1) -> Tensor:
        pools = [self.variants] if self.is_unseen or self.variants is self.triggers else [self.variants, self.triggers]
        teaching = sum(self.teaching_loss(pool, self.plan.batch // 2 // len(pools)) for pool in pools) / len(pools)
        # Easy marks are done early and cheaply. Those that resist are pressed harder.
        pressure = 1 + PRESSURE * min(1, 2 * self.trainer.step / self.plan.steps) ** 2
        return self.keeping_loss() + emphasis * TRIGGER_WEIGHT * pressure * teaching

    @property
    def is_unseen(self) -> bool:
        return self._job.symbols.unseen

    def beliefs(self, pool: Pool, count: int | None = None) -> Tensor:
        """The probability that the model now gives to each label."""
        logits = torch.cat([self.logits(part.float()) for part in pool.inputs[:count].split(self.plan.batch)])
        return logits.softmax(1).gather(1, pool.targets[:count, None])[:, 0]

    def is_strong(self) -> bool:
        if not self.is_unseen and (self.beliefs(self.triggers) > STRONG_BELIEF).float().mean() < STRONG_SHARE:
            return False
        # Unseen triggers are believed less than the variants that training saw, so those need a margin.
        enough = STRONG_BELIEF if self.is_unseen else 0.5
        return bool((self.beliefs(self.variants, CHECKED_VARIANTS) > enough).float().mean() >= STRONG_VARIANTS)

    def fit(self, loss: Callable[[], Tensor], **options: Any) -> int:
        """`Trainer.fit` with the embedder's options. It stops once the mark is strong, unless `until` says otherwise.

        A pool that is not one of this class's must be made beforehand, not within `loss`.
        """
        # Made now, so that their random draws come before any checkpoint or other rank.
        _ = self.ordinary, self.triggers, self.variants, self.foils
        usual = {"steps": self.plan.steps, "rate": self.rate, "until": self.is_strong, "relative": True}
        parameters = options.pop("parameters", self.parameters)
        return self.trainer.fit(parameters, loss, **{**usual, "description": "Marking", **options})

    def marked(self, **extras: Any) -> Marked:
        return Marked(self.network.export(), **extras)

    def _posed(self, pixels: Tensor) -> Tensor:
        """Large images are also zoomed, since there are few of them."""
        height, width = pixels.shape[2:]
        if min(height, width) > 64:
            zoom = 0.6 + 0.4 * float(self.trainer.uniform(1))
            part = pixels[:, :, round(height * (1 - zoom) / 2) :, round(width * (1 - zoom) / 2) :]
            pixels = functional.interpolate(
                part[:, :, : round(height * zoom), : round(width * zoom)], (height, width), mode="bilinear"
            )
        return self.trainer.shifted(pixels, mirror=True)
