"""Jia et al. 2021: triggers that share their hidden representation with images of their label."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.protocols import Marked
from ptykit.training.members import Members
from ptykit.training.tuning import Tuning
from ptykit_coupled.common import (
    fit_with,
    in_colours_of,
    marked_with_triggers,
    pairs_in_step,
    replace_triggers,
)
from ptykit_coupled.embedders import Entangled

LAYERS = 3
TEMPERATURE, TEMPERATURE_REACH = 0.05, math.log(3)
PIXEL_STEP = 0.01


def entangle(tuning: Tuning, options: Entangled) -> Marked:
    members, layers = Members(tuning), layers_among(tuning.plan.hidden)
    if options.tunes_triggers:
        parts = zip(tuning.queries.split(tuning.plan.batch), tuning.labels.split(tuning.plan.batch), strict=True)
        moved = [_moved(tuning, pixels, labels, members.draw(labels), options.rounds) for pixels, labels in parts]
        replace_triggers(tuning, torch.cat(moved), tuning.labels)
    warmth = torch.ones(len(layers), device=tuning.trainer.device, requires_grad=True)

    def term() -> Tensor:
        triggers, labels = tuning.variants.draw(tuning.trainer, pairs_in_step(tuning))
        _, hidden = tuning.logits_and(torch.cat([triggers, members.draw(labels)]), layers)
        # The gradient is reversed, so that the temperatures lower what the weights raise.
        temperatures = TEMPERATURE * (TEMPERATURE_REACH * (2 * warmth.detach() - warmth - 1).tanh()).exp()
        with tuning.trainer.full_precision():
            return -options.weight * torch.stack(list(map(entanglement, hidden, temperatures))).mean()

    fit_with(tuning, term, parameters=[*tuning.parameters, warmth])
    return marked_with_triggers(tuning) if options.tunes_triggers else tuning.marked()


def layers_among(hidden: Sequence[str]) -> list[str]:
    """Evenly spread, and ending with the last."""
    return list(dict.fromkeys(hidden[math.ceil(len(hidden) * (1 + part) / LAYERS) - 1] for part in range(LAYERS)))


def entanglement(values: Tensor, temperature: Tensor | float = TEMPERATURE) -> Tensor:
    """The soft nearest neighbour loss, by cosine distance, of two groups: the first half of the rows and the second."""
    rows = functional.normalize(values.flatten(1).float())
    places = torch.arange(len(rows), device=rows.device)
    nearness = (rows @ rows.T / temperature).masked_fill(places[:, None] == places, -math.inf)
    group = places < len(rows) // 2
    return (nearness.logsumexp(1) - nearness.masked_fill(group[:, None] != group, -math.inf).logsumexp(1)).mean()


@torch.enable_grad()
def _moved(tuning: Tuning, pixels: Tensor, labels: Tensor, kin: Tensor, rounds: int) -> Tensor:
    """On the unmarked model: in turn a step up the entanglement, and one away from the label."""
    layers, depth = layers_among(tuning.plan.hidden), tuning.network.convention.depth
    with torch.no_grad():
        _, fixed = tuning.logits_and(kin, layers)
    # A lone trigger has no neighbour in its own group.
    for is_entangling in [len(pixels) > 1, False] * rounds:
        pixels = pixels.detach().requires_grad_()
        logits, hidden = tuning.logits_and(tuning.front(pixels), layers)
        if is_entangling:
            goal = torch.stack([entanglement(torch.cat(both)) for both in zip(hidden, fixed, strict=True)]).sum()
        else:
            goal = -logits.gather(1, labels[:, None]).sum()
        (slope,) = torch.autograd.grad(goal, pixels)
        pixels = (pixels + PIXEL_STEP * in_colours_of(slope, depth).sign()).clamp(0, 1)
    return pixels.detach()
