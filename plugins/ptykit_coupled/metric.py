"""Losses on the distances between features: Ye et al.'s triplets, and a coupling after Xi et al."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.training.members import Members
from ptykit.training.tuning import Tuning
from ptykit_coupled.common import fit_with, pairs_in_step


def separate_triplets(tuning: Tuning, weight: float, margin: float) -> None:
    members, pool = Members(tuning), tuning.variants
    lookalikes = tuning.unmarked_logits(pool.inputs).scatter(1, pool.targets[:, None], -math.inf).argmax(1)

    def term() -> Tensor:
        chosen = tuning.trainer.choose(len(lookalikes), pairs_in_step(tuning))
        triplets = pool.inputs[chosen].float(), members.draw(pool.targets[chosen]), members.draw(lookalikes[chosen])
        anchors, positives, negatives = _features(tuning, torch.cat(triplets)).chunk(3)
        return weight * functional.triplet_margin_loss(anchors, positives, negatives, margin)

    fit_with(tuning, term)


def couple_features(tuning: Tuning, weight: float) -> None:
    members = Members(tuning)

    def term() -> Tensor:
        triggers, labels = tuning.variants.draw(tuning.trainer, pairs_in_step(tuning))
        return weight * members.distance(_features(tuning, triggers), labels)

    fit_with(tuning, term)


def _features(tuning: Tuning, inputs: Tensor) -> Tensor:
    _, (features,) = tuning.logits_and(inputs, [tuning.plan.features])
    return functional.normalize(features.flatten(1).float())
