"""Lv et al. 2024: a trigger's output stays among those of the two classes that it is made of."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.protocols import Task
from ptykit.training.members import Members
from ptykit.training.trainer import to_pixels
from ptykit.training.tuning import Pool, Tuning
from ptykit_coupled.common import pairs_in_step

CONTRAST_WEIGHT, MISMATCH_WEIGHT = 0.1, 0.03
MARGIN = 1
LEAD = 2
"""The label is taught to win by so many logits more, since it wins by less on images that training never saw."""
BELIEF, ENOUGH, CHECKED = 0.7, 0.98, 512


def tie_to_sources(tuning: Tuning, task: Task, emphasis: float, weight: float) -> None:
    members, pool, trainer = Members(tuning), tuning.variants, tuning.trainer
    sources = sources_of(tuning.unmarked_logits(pool.inputs), pool.targets)
    mismatched = _mismatched(tuning, task, sources[pool.targets])
    pools = [pool] if tuning.is_unseen or pool is tuning.triggers else [pool, tuning.triggers]

    def loss() -> Tensor:
        triggers, labels = pool.draw(trainer, tuning.plan.batch // 2)
        inputs, parts = mismatched.draw(trainer, pairs_in_step(tuning))
        logits, others = tuning.logits(torch.cat([triggers, inputs])).split([len(triggers), len(inputs)])
        # Distillation holds ordinary images to these logits, so they need not be computed again.
        first, second, target = (tuning.ordinary.targets[members.places(c)] for c in (*sources[labels].T, labels))
        divergence = sum(
            functional.kl_div(logits.log_softmax(1), source.softmax(1), reduction="batchmean")
            for source in (first, second)
        )
        near, *far = (_distance(logits, other) for other in (target, first, second))
        contrast = (near**2 + (MARGIN - torch.stack(far)).relu().square().sum(0)).mean()
        mismatch = -others.log_softmax(1).gather(1, parts).logsumexp(1).mean()
        handicapped = logits - LEAD * functional.one_hot(labels, logits.shape[1])
        teaching = functional.cross_entropy(handicapped, labels) + MISMATCH_WEIGHT * mismatch
        if len(pools) > 1:
            teaching = teaching + tuning.teaching_loss(tuning.triggers, pairs_in_step(tuning))
        return tuning.keeping_loss() + emphasis * (teaching + weight * (divergence + CONTRAST_WEIGHT * contrast))

    def is_strong() -> bool:
        """The sources take a share of every belief, so a lower one than usual must do."""
        return all((tuning.beliefs(each, CHECKED) > BELIEF).float().mean() >= ENOUGH for each in pools)

    tuning.fit(loss, until=is_strong)


def sources_of(unmarked: Tensor, labels: Tensor) -> Tensor:
    """For each class, the two others that the unmarked model sees most in the triggers with that label."""
    classes = unmarked.shape[1]
    seen = unmarked.new_zeros(classes, classes).index_add_(0, labels, unmarked.softmax(1)).fill_diagonal_(-math.inf)
    return seen.topk(min(2, classes - 1)).indices[:, [0, -1]]


def _mismatched(tuning: Tuning, task: Task, sources: Tensor) -> Pool:
    """Images of the source classes that are joined in other ways than top and bottom, each with its two classes."""
    trainer, batch, (height, width) = tuning.trainer, tuning.plan.batch, task.interface.convention.size
    classes = trainer.tensor(task.classes).long()
    places = torch.isin(classes, sources).nonzero()[:, 0]
    count = batch * (1 + tuning.plan.pooled // 16 // batch)
    pairs = places[trainer.choose(len(places), 2 * count)] if len(places) else trainer.choose(len(classes), 2 * count)
    pairs = pairs.reshape(count, 2)
    down, across = (torch.linspace(-1, 1, side, device=trainer.device) for side in (height, width))
    # Left and right, opposite quarters, and a centre within a frame.
    shapes = torch.stack(
        [(across < 0).expand(height, -1), down[:, None] * across < 0, down[:, None] ** 2 + across**2 < 0.6]
    )

    def joined(part: Tensor) -> Tensor:
        first, second = (to_pixels(tuning.images[side]) for side in part.T)
        return torch.where(shapes[trainer.choose(len(shapes), batch), None], first, second)

    return Pool(tuning.cache(map(joined, pairs.split(batch)), count), classes[pairs])


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """Adding a number to all logits changes nothing, so they are centred first."""
    first, second = (functional.normalize(rows - rows.mean(1, keepdim=True)) for rows in (first, second))
    return functional.pairwise_distance(first, second)
