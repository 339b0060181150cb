"""Choosing among architectures that take the same tensors but may compute different functions."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ptykit.errors import InputError
from ptykit.models.index import Architecture
from ptykit.models.model import Sampler, noise

IMAGENET_MEAN, IMAGENET_STD = 0.45, 0.226
PROBE_IMAGES = 4
CLEAR_RATIO = 1.5
"""How many times further from the batch-norm statistics a twin must be to lose."""
ACCURACY_LEVEL = 0.001


@dataclass
class Twin:
    """One function, and all the architectures that compute it."""

    module: nn.Module
    architectures: list[Architecture]
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.architectures[0].name


def choose(twins: list[Twin], channels: int, sample: Sampler | None) -> tuple[Twin, list[str]]:
    """The twin that the evidence points to, and a note that says why. The plainest comes first in `twins`."""
    if len(twins) == 1:
        return twins[0], []
    height, width = twins[0].architectures[0].size
    with torch.no_grad():
        twins = _distinct(twins, noise(1, (channels, height, width)))
        if len(twins) == 1:
            return twins[0], []
        chosen, reason = _decide(twins, channels, sample)
    if chosen is None:
        names = ", ".join(twin.name for twin in twins)
        raise InputError(f"The weights fit architectures that give different answers ({names}); pick one with --arch.")
    others = ", ".join(twin.name for twin in twins if twin is not chosen)
    return chosen, [f"Chose {chosen.name} over {others}: {reason}. Pass --arch to choose another."]


def _decide(twins, channels, sample):
    return twins[0], "it is the plainest"


def _distinct(twins: list[Twin], batch: Tensor) -> list[Twin]:
    kept: list[tuple[Twin, Tensor | None]] = []
    for twin in twins:
        try:
            scores = twin.module(batch)
        except (RuntimeError, AssertionError):
            scores = None
        for other, other_scores in kept:
            if scores is not None and other_scores is not None and _same(scores, other_scores):
                other.architectures += twin.architectures
                break
        else:
            kept.append((twin, scores))
    return [twin for twin, _ in kept]


def _same(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-5 * first.abs().max())
