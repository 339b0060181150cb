"""Adversarial examples, to train on or to pass off as triggers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.attacking.protocol import AttackJob, Forgery
from ptykit.progress import track
from ptykit.training.trainer import to_images, to_pixels
from ptykit_model_attacks.thief import TRAINING_COST, Thief

TRAINING_STEPS = 3


def ascend(pixels: Tensor, gain: Callable[[Tensor], Tensor], radius: float, steps: int, start: Tensor) -> Tensor:
    """Projected gradient ascent within `radius` grey levels of each pixel. `start` is from -1 to 1."""
    reach = radius / 255
    low, high = (pixels - reach).clamp(0, 1), (pixels + reach).clamp(0, 1)
    moved = (pixels + start * reach).clamp(low, high)
    for _ in range(steps):
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(gain(moved.requires_grad_()), moved)
        moved = (moved.detach() + slope.sign() * reach * 2.5 / steps).clamp(low, high)
    return moved


def harden(thief: Thief, radius: float, rate: float) -> None:
    def change(pixels: Tensor, labels: Tensor) -> Tensor:
        half = len(pixels) // 2

        def error(moved: Tensor) -> Tensor:
            return functional.cross_entropy(thief.network(moved), labels[:half])

        start = thief.trainer.uniform(*pixels[:half].shape) * 2 - 1
        return torch.cat([ascend(pixels[:half], error, radius, TRAINING_STEPS, start), pixels[half:]])

    thief.fine_tune(rate, change=change)


def forge(job: AttackJob, radius: float, steps: int, count: int | None) -> Forgery:
    thief, classes = Thief(job, 0.5), job.interface.classes
    images = job.data()[: count or int(np.clip(thief.answers // (steps * TRAINING_COST), 16, 64))]
    true = job.scores(images).argmax(1) if job.labels is None else job.labels[: len(images)]
    claimed = (true + np.random.default_rng(job.seed).integers(1, classes, len(images))) % classes
    thief.network.requires_grad_(False)

    def forged(at: int) -> Tensor:
        pixels, targets = (thief.trainer.tensor(array[at : at + thief.batch]) for array in (images, claimed))
        is_target = functional.one_hot(targets.long(), classes).bool()

        def margin(moved: Tensor) -> Tensor:
            logits = thief.network(moved)
            return (logits[is_target] - logits.masked_fill(is_target, -torch.inf).logsumexp(1)).sum()

        return ascend(to_pixels(pixels), margin, int(radius), steps, pixels.new_zeros(()))

    parts = [to_images(forged(at)) for at in track(range(0, len(images), thief.batch), "Forging")]
    return Forgery(np.concatenate(parts), claimed, true, f"No pixel moved by more than {int(radius)} of 255.")
