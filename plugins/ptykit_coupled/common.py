"""What the embedders share: a training with one more term, and changed triggers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ptykit.protocols import Marked
from ptykit.training.trainer import to_images, to_pixels
from ptykit.training.tuning import Tuning

LEAST_STEPS = 0.2
"""A mark is often strong long before it is coupled, so this share of the steps is always taken."""


def pairs_in_step(tuning: Tuning) -> int:
    return tuning.plan.batch // 6


def fit_with(tuning: Tuning, term: Callable[[], Tensor], **options: Any) -> None:
    def is_done() -> bool:
        return tuning.trainer.step >= LEAST_STEPS * tuning.plan.steps and tuning.is_strong()

    tuning.fit(lambda: tuning.usual_loss() + term(), **{"until": is_done, **options})


def replace_triggers(tuning: Tuning, pixels: Tensor, labels: Tensor) -> None:
    """From now on the model learns these, rounded as they will be sent."""
    has_rule = tuning.variants is not tuning.triggers
    tuning.queries, tuning.labels = to_pixels(tuning.trainer.tensor(to_images(pixels))), labels
    del tuning.triggers
    if not has_rule:
        del tuning.variants


def marked_with_triggers(tuning: Tuning) -> Marked:
    return tuning.marked(triggers=(to_images(tuning.queries), tuning.labels.cpu().numpy()))


def in_colours_of(change: Tensor, depth: int) -> Tensor:
    """A grey model's triggers stay grey."""
    return change.mean(1, keepdim=True) if depth == 1 else change
