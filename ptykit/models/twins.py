"""Choosing among architectures that take the same tensors but may compute different functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ptykit.errors import InputError
from ptykit.models import evidence
from ptykit.models.index import Architecture
from ptykit.models.model import Sampler, noise
from ptykit.tensors import Array, Images

SURE_VOTE = 0.8
CLEAR_VOTE = 2 / 3
MAX_DISTANCE = 0.6
"""Probes whose log variances are further than this from the stored ones, on average, are unlike the training images."""
THOROUGH_FACTOR = 4
ACCURACY_LEVEL = 0.001


@dataclass(eq=False)
class Twin:
    """One function, and all the architectures that compute it."""

    module: nn.Module
    architectures: list[Architecture]
    notes: list[str]

    @property
    def name(self) -> str:
        return self.architectures[0].name


def choose(twins: list[Twin], channels: int, sample: Sampler | None) -> tuple[Twin, list[str]]:
    """The twin that the evidence points to, and a note that says why. The plainest comes first in `twins`."""
    with torch.no_grad():
        if len(twins) > 1:
            twins = _distinct(twins, noise(1, (channels, *twins[0].architectures[0].size)))
        if len(twins) == 1:
            return twins[0], []
        try:
            verdict = _decide(twins, channels, sample)
        except (RuntimeError, AssertionError):
            # Twins that accept different input sizes cannot be compared.
            verdict = None
    if verdict is None:
        names = ", ".join(twin.name for twin in twins)
        raise InputError(f"The weights fit architectures that give different answers ({names}); pick one with --arch.")
    chosen, reason = verdict
    others = ", ".join(twin.name for twin in twins if twin is not chosen)
    return chosen, [f"Chose {chosen.name} over {others}: {reason}. Pass --arch to choose another."]


def _distinct(twins: list[Twin], batch: Tensor) -> list[Twin]:
    kept: list[tuple[Twin, Tensor]] = []
    for twin in twins:
        try:
            scores = twin.module(batch)
        except (RuntimeError, AssertionError):
            scores = torch.tensor(math.nan)
        same = [other for other, theirs in kept if (scores - theirs).abs().max() <= 1e-5 * theirs.abs().max()]
        if same:
            same[0].architectures += twin.architectures
        else:
            kept.append((twin, scores))
    return [twin for twin, _ in kept]


def _decide(twins: list[Twin], channels: int, sample: Sampler | None) -> tuple[Twin, str] | None:
    first = twins[0]
    if evidence.is_untrained(first.module):
        return first, "the weights are untrained, and it is the plainest"
    if any(twin.name.endswith("+transform_input") for twin in twins):
        # Any evidence for the transform could equally come from another normalisation of the training images.
        return None
    size = first.architectures[0].size
    images, labels = sample(size[0], size[1]) if sample else (None, None)
    standard = first if first.architectures[0].library == "torchvision" else None

    leader, lead = _by_batch_norm(twins, channels, images)
    # Generated images can cast doubt on the standard model, but neither confirm nor overrule it.
    if leader and lead >= CLEAR_VOTE and (images is not None or standard is None):
        return leader, f"its batch-norm statistics fit {'generated' if images is None else 'your'} images best"
    if standard and leader in (None, standard):
        advice = " (--data would check this better)" if images is None else ""
        return standard, f"assumed, as it is the standard model and nothing speaks against it{advice}"
    if images is not None and labels is not None:
        return _by_accuracy(twins, _as_input(images, first, channels, size), labels)
    return None


def _by_batch_norm(twins: list[Twin], channels: int, images: Images | None) -> tuple[Twin | None, float]:
    """The twin nearest to the stored statistics, if they say anything, and its closest vote against any other."""
    first = twins[0]
    stored = evidence.stored_variances(first.module)
    if stored is None or (images is not None and len(images) < 2):
        return None, 0

    def probe(count: int, height: int, width: int) -> Tensor:
        pixels = evidence.dead_leaves(count, height, width) if images is None else images[:count]
        return _as_input(pixels, first, channels, (height, width))

    def observe(batch: Tensor, among: list[Twin]) -> list[Tensor]:
        return [evidence.observed_variances(twin.module, batch) for twin in among]

    def tally(seen: list[Tensor]) -> tuple[Twin, float]:
        votes = [min(evidence.vote(own, other, stored) for other in seen if other is not own) for own in seen]
        return twins[int(np.argmax(votes))], max(votes)

    trials = []
    for size in evidence.probe_sizes(first.architectures[0].size):
        batch = probe(*size)
        try:
            (seen,) = observe(batch, [first])
        except (RuntimeError, AssertionError):
            continue
        trials.append((float((seen - stored).abs().mean()), size, batch, seen))
    if not trials:
        return None, 0
    distance, (count, height, width), batch, seen = min(trials, key=lambda trial: trial[0])
    if not distance <= MAX_DISTANCE:
        return None, 0
    leader, lead = tally([seen, *observe(batch, twins[1:])])
    if lead < SURE_VOTE and images is not None and len(images) > count:
        return tally(observe(probe(THOROUGH_FACTOR * count, height, width), twins))
    return leader, lead


def _by_accuracy(twins: list[Twin], batch: Tensor, labels: Array) -> tuple[Twin, str] | None:
    answers = [torch.cat([twin.module(part).argmax(1) for part in batch.split(8)]).numpy() for twin in twins]
    right = [answer == labels for answer in answers]
    best = int(np.argmax([hits.sum() for hits in right]))
    for rival in right[:best] + right[best + 1 :]:
        wins, disputed = int((right[best] & ~rival).sum()), int((right[best] != rival).sum())
        if sum(math.comb(disputed, count) for count in range(wins, disputed + 1)) > ACCURACY_LEVEL * 2**disputed:
            return None
    return twins[best], f"it labels {right[best].sum()} of your {len(labels)} images correctly, clearly the most"


def _as_input(images: Images, twin: Twin, channels: int, size: Sequence[int]) -> Tensor:
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in twin.architectures[0].normalisations[0])
    batch = (torch.tensor(np.ascontiguousarray(images)).permute(0, 3, 1, 2) / 255 - mean) / std
    batch = nn.functional.interpolate(batch, size=tuple(size), mode="bilinear", antialias=True)
    return batch if channels == 3 else batch.mean(1, keepdim=True).repeat(1, channels, 1, 1)
