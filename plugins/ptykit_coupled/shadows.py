"""Tan et al. 2023: triggers that a copy of the marked model answers, and the unmarked model does not."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptykit.protocols import EmbedJob, Marked
from ptykit.training.features import network_of
from ptykit.training.trainer import to_pixels
from ptykit.training.tuning import Tuning
from ptykit_coupled.common import marked_with_triggers, replace_triggers
from ptykit_coupled.embedders import Shadows
from ptykit_coupled.networks import classifier, seeded

FEWEST_KEPT = 64
SHADOW_SHARE, SHADOW_RATE = 0.25, 3e-3
LAST_SHARE, LAST_RATE = 0.1, 0.25
"""The steps and the rate with which the model learns the final triggers, as shares of the usual ones."""


def mark_with_shadows(tuning: Tuning, job: EmbedJob, options: Shadows) -> Marked:
    pixels, labels = tuning.queries, tuning.labels
    if job.symbols.vary:
        spares = job.symbols.vary(np.arange(len(labels)), tuning.rng)
        pixels, labels = torch.cat([pixels, to_pixels(tuning.trainer.tensor(spares))]), labels.repeat(2)
        replace_triggers(tuning, pixels, labels)
    tuning.fit(tuning.usual_loss)
    unmarked = network_of(job.task, job.workshop.device)
    models = tuning.network, *shadows_of(tuning, unmarked), unmarked

    def logits(part: Tensor) -> Tensor:
        return torch.stack([model(part) for model in models])

    parts = zip(pixels.split(tuning.plan.batch), labels.split(tuning.plan.batch), strict=True)
    moved, scores = zip(*(_optimised(part, wanted, logits, tuning, options) for part, wanted in parts), strict=True)
    pixels = torch.cat(moved)
    kept = filtered(torch.cat(scores, 1), labels, len(job.labels))
    replace_triggers(tuning, pixels[kept], labels[kept])
    if not torch.no_grad()(tuning.is_strong)():
        tuning.fit(tuning.usual_loss, steps=1 + int(LAST_SHARE * tuning.plan.steps), rate=LAST_RATE * tuning.rate)
    return marked_with_triggers(tuning)


def shadows_of(tuning: Tuning, unmarked: nn.Module) -> tuple[nn.Module, nn.Module]:
    """Twins that learn, on the same ordinary images, the marked model's labels and the unmarked model's.

    What moves only the first is the mark. Without the second, triggers become adversarial examples for every model.
    """
    trainer, batch = tuning.trainer, tuning.plan.batch
    images = tuning.images[: tuning.plan.pooled // 4 + 1]
    with torch.no_grad():
        lessons = [
            torch.cat([teacher(to_pixels(part)).argmax(1) for part in images.split(batch)])
            for teacher in (tuning.network, unmarked)
        ]
    positive = seeded(lambda: classifier(tuning.network.interface.classes), trainer)
    twins = nn.ModuleList([positive, copy.deepcopy(positive)])

    def loss() -> Tensor:
        chosen = trainer.choose(len(images), batch)
        pixels, pairs = to_pixels(images[chosen]), zip(twins, lessons, strict=True)
        return torch.stack([functional.cross_entropy(twin(pixels), answers[chosen]) for twin, answers in pairs]).sum()

    steps = 1 + int(SHADOW_SHARE * tuning.plan.steps)
    trainer.fit(twins.parameters(), loss, steps=steps, rate=SHADOW_RATE, description="Training the shadows")
    twins.requires_grad_(False)
    return twins[0], twins[1]


def filtered(logits: Tensor, labels: Tensor, most: int) -> Tensor:
    """The places of the candidates that pass. If they are too few, next come those that both negative models miss."""
    host, positive, *negatives = logits.argmax(2) == labels
    negative = torch.stack(negatives).any(0)
    merit = 4 * ~negative + 2 * host + positive
    passed = int((~negative & host & positive).sum())
    return merit.argsort(descending=True, stable=True)[: min(most, max(FEWEST_KEPT, passed))]


def _optimised(
    pixels: Tensor, labels: Tensor, logits: Callable[[Tensor], Tensor], tuning: Tuning, options: Shadows
) -> tuple[Tensor, Tensor]:
    """The moved pixels and their logits. The first two models should give the label, and the other two should not."""
    change = pixels.new_zeros(len(pixels), tuning.network.convention.depth, *pixels.shape[2:], requires_grad=True)
    optimiser = torch.optim.Adam([change], options.pixel_rate)
    for _ in range(options.rounds):
        with torch.enable_grad():
            scores = logits((pixels + change).clamp(0, 1)).log_softmax(2)
            wanted, unwanted = scores[:, torch.arange(len(labels)), labels].split(2)
            loss = -wanted.sum() - torch.log1p(-unwanted.exp().clamp_max(1 - 1e-6)).sum()
        (change.grad,) = torch.autograd.grad(loss, change)
        optimiser.step()
    with torch.no_grad():
        moved = (pixels + change).clamp(0, 1)
        return moved, logits(moved)
