"""What training cost the model, on images that no plugin has seen."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from ptykit.data import Sample
from ptykit.errors import InputError
from ptykit.marking.original import Original, logits_in
from ptykit.significance import paired_points
from ptykit.tensors import Array, Suspect

DEFAULT_BUDGET = 2.0
LEAST_PRICE = 0.25
"""Without labels, changed answers cost at least this share of as many errors, however unsure the original was."""


@dataclass(frozen=True)
class AccuracyCost:
    points: float
    margin: float
    """Two standard errors of `points`."""
    agreement: float
    images: int
    labelled: bool
    """If not, `points` is what the original's own probabilities expect."""
    classes: int
    """How many the original finds among the images."""

    def __str__(self) -> str:
        basis = "" if self.labelled else ", going by the original's confidence"
        return (
            f"{self.points:.2f} points of accuracy lost, give or take {self.margin:.2f}{basis}; "
            f"{self.agreement:.1%} of {self.images:,} held-out images keep their class"
        )


def cost_of(logits: Array, after: Array, labels: list[int]) -> AccuracyCost:
    """From the original's logits, the marked model's answers, and the true classes if there are any."""
    before = logits.argmax(axis=1)
    changed = before != after
    if labels:
        lost = (before == labels).astype(float) - (after == labels)
    else:
        beliefs, rows = softmax(logits, axis=1), np.arange(len(logits))
        lost = max(beliefs[rows, before] - beliefs[rows, after], LEAST_PRICE * changed, key=np.sum)
    return AccuracyCost(*paired_points(lost), float(1 - changed.mean()), len(logits), bool(labels), len(set(before)))


def cost_within(budget: float, original: Original, marked: Suspect, held: Sample) -> AccuracyCost:
    images, interface = original.interface.convention.load(held.examples), original.interface
    logits = logits_in(original.replies(images), interface)
    cost = cost_of(logits, replace(original, model=marked).answers(images), original.labels_of(held.examples))
    if not cost.points <= budget:
        raise InputError(
            f"nothing was written, because the mark is over the budget of {budget:g} points: {cost}. "
            "Give more --data, best of all images that the model was not trained on, or raise --accuracy-budget"
        )
    return cost
