"""Tan et al. 2023: triggers that a copy of the marked model answers, and the unmarked model does not."""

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
    positive, negative = positive_shadow(tuning), network_of(job.task, job.workshop.device)

    def logits(part: Tensor) -> Tensor:
        return torch.stack([tuning.network(part), positive(part), negative(part)])

    parts = zip(pixels.split(tuning.plan.batch), labels.split(tuning.plan.batch), strict=True)
    moved, scores = zip(*(_optimised(part, wanted, logits, tuning, options) for part, wanted in parts), strict=True)
    pixels = torch.cat(moved)
    kept = filtered(torch.cat(scores, 1), labels, len(job.labels))
    replace_triggers(tuning, pixels[kept], labels[kept])
    if not torch.no_grad()(tuning.is_strong)():
        tuning.fit(tuning.usual_loss, steps=1 + int(LAST_SHARE * tuning.plan.steps), rate=LAST_RATE * tuning.rate)
    return marked_with_triggers(tuning)


def positive_shadow(tuning: Tuning) -> nn.Module:
    """What a thief would get: a new network that learns the marked model's labels for ordinary images."""
    trainer, batch = tuning.trainer, tuning.plan.batch
    images = tuning.images[: tuning.plan.pooled // 4 + 1]
    with torch.no_grad():
        answers = torch.cat([tuning.network(to_pixels(part)).argmax(1) for part in images.split(batch)])
    shadow = seeded(lambda: classifier(tuning.network.interface.classes), trainer)

    def loss() -> Tensor:
        chosen = trainer.choose(len(images), batch)
        return functional.cross_entropy(shadow(to_pixels(images[chosen])), answers[chosen])

    steps = 1 + int(SHADOW_SHARE * tuning.plan.steps)
    trainer.fit(shadow.parameters(), loss, steps=steps, rate=SHADOW_RATE, description="Training the shadow")
    return shadow.requires_grad_(False)


def filtered(logits: Tensor, labels: Tensor, most: int) -> Tensor:
    """The places of the candidates that pass. If they are too few, next come those that the unmarked model misses."""
    host, positive, negative = logits.argmax(2) == labels
    merit = 4 * ~negative + 2 * host + positive
    passed = int((~negative & host & positive).sum())
    return merit.argsort(descending=True, stable=True)[: min(most, max(FEWEST_KEPT, passed))]


def _optimised(
    pixels: Tensor, labels: Tensor, logits: Callable[[Tensor], Tensor], tuning: Tuning, options: Shadows
) -> tuple[Tensor, Tensor]:
    """The moved pixels, and the logits of the model and of both shadows for them."""
    change = pixels.new_zeros(len(pixels), tuning.network.convention.depth, *pixels.shape[2:], requires_grad=True)
    optimiser = torch.optim.Adam([change], options.pixel_rate)
    for _ in range(options.rounds):
        with torch.enable_grad():
            scores = logits((pixels + change).clamp(0, 1)).log_softmax(2)
            host, positive, negative = scores[:, torch.arange(len(labels)), labels]
            loss = -(host + positive + torch.log1p(-negative.exp().clamp_max(1 - 1e-6))).sum()
        (change.grad,) = torch.autograd.grad(loss, change)
        optimiser.step()
    with torch.no_grad():
        moved = (pixels + change).clamp(0, 1)
        return moved, logits(moved)
