"""Neural Cleanse: a class that a very small patch can force has a backdoor, and the patch shows what to unlearn."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.attacking.protocol import NewModel
from ptykit.training.trainer import to_pixels
from ptykit_model_attacks.thief import Thief

IMAGES_EACH = 8
SUCCESS = 0.95
OUTLIER = 2
STAMPED = 0.2
RESTARTS = 4
RATE = 0.3


def cleanse(thief: Thief, most_classes: int, rounds: int, rate: float) -> NewModel:
    """A patch that is found seldom matches the real one, so later rounds search the suspect classes again."""
    rng = np.random.default_rng(thief.job.seed)
    classes = np.sort(rng.permutation(thief.job.interface.classes)[:most_classes])
    masks, patterns = reverse(thief, thief.trainer.tensor(classes))
    areas = masks.flatten(1).mean(1).cpu().numpy()
    anomaly = (np.median(areas) - areas) / (1.4826 * np.median(np.abs(areas - np.median(areas))) + 1e-12)
    suspects = np.flatnonzero(anomaly > OUTLIER).tolist() or [int(areas.argmin())]
    unlearn(thief, masks[suspects], patterns[suspects], rate)
    for _ in range(rounds - 1):
        unlearn(thief, *reverse(thief, thief.trainer.tensor(classes[suspects].repeat(RESTARTS))), rate)
    named = ", ".join(map(str, classes[suspects]))
    return thief.loot(f"Unlearned the patches of these classes: {named}. The anomaly index is {anomaly.max():.1f}.")


def unlearn(thief: Thief, masks: Tensor, patterns: Tensor, rate: float) -> None:
    def stamp(pixels: Tensor, labels: Tensor) -> Tensor:
        which = (thief.trainer.uniform(len(pixels)) * len(masks)).long()
        return pixels.lerp(patterns[which], masks[which] * (thief.trainer.uniform(len(pixels), 1, 1, 1) < STAMPED))

    thief.fine_tune(rate, change=stamp)


def reverse(thief: Thief, classes: Tensor) -> tuple[Tensor, Tensor]:
    """For each class, a mask and a pattern that force it. All are sought at once, in one batch."""
    trainer, count, size = thief.trainer, len(classes), thief.images.shape[1:3]
    masks, patterns = ((trainer.uniform(count, depth, *size) - 0.5).requires_grad_() for depth in (1, 3))
    prices = torch.full((count,), 1.0, device=trainer.device)
    batches, targets = trainer.batches(len(thief.images), IMAGES_EACH), classes.repeat_interleave(IMAGES_EACH)

    def loss() -> Tensor:
        pixels = to_pixels(thief.images[next(batches)])
        stamped = pixels[None].lerp(patterns.sigmoid()[:, None], masks.sigmoid()[:, None]).flatten(0, 1)
        logits = thief.network(stamped)
        # A patch's area costs more while it works, and less while it fails.
        works = (logits.argmax(1) == targets).view(count, -1).float().mean(1) >= SUCCESS
        prices.mul_(torch.where(works, 1.2, 0.85)).clamp_(1e-3, 1e3)
        errors = functional.cross_entropy(logits, targets, reduction="none").view(count, -1).mean(1)
        return (errors + prices.clone() * masks.sigmoid().flatten(1).mean(1)).sum()

    trainer.fit([masks, patterns], loss, steps=max(30, thief.steps), rate=RATE, description="Reversing triggers")
    return masks.detach().sigmoid(), patterns.detach().sigmoid()
