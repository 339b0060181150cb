"""Teach the triggers and, where the model can afford it, the whole region around each."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.protocols import Task
from ptykit.training.members import Members
from ptykit.training.trainer import to_pixels
from ptykit.training.tuning import Tuning
from ptykit_imprint.damage import Damaged

USUAL_SPREAD = 1.5
TRIGGER_WEIGHT, TRIGGER_WEIGHT_PER_SPREAD, DAMAGE_WEIGHT = 0.03, 0.07, 0.5
ENTANGLEMENT, SPARE_FEATURES = 25, 8
"""With over so many features a class, a trigger could hide in those that a retrained last layer ignores. It is then
drawn towards its label's images."""
URGENCY, LEARNED = 2, 0.5
"""A trigger whose loss is still above LEARNED counts for more and more as training goes on."""
REGION_PACE, REGION_STIFFNESS = 1.5, 0.03
"""Regions change the model more than triggers do, so it moves faster and is held less tightly."""
LAST_SPREAD = 0.15
"""The regions' weight falls to this share, so that training ends by restoring ordinary answers."""
WATCHED_SHARE, MOST_WATCHED = 0.1, 1500
ENOUGH_BUDGET, SAFE_BUDGET, MOST_REPAIRS = 0.05, 0.6, 2


def teach_regions(tuning: Tuning, task: Task, spread: float | None) -> None:
    if spread is None:
        # With frozen layers, regions are learned poorly and cost over a point.
        spread = 0 if tuning.plan.cut else USUAL_SPREAD
    if not spread and not tuning.is_unseen:
        tuning.variants = tuning.triggers
    has_regions = tuning.variants is not tuning.triggers
    weight = TRIGGER_WEIGHT + TRIGGER_WEIGHT_PER_SPREAD * spread
    if has_regions:
        tuning.rate, tuning.stiffness = REGION_PACE * tuning.rate, REGION_STIFFNESS
    watch, batch, steps = _Watch(tuning, task), tuning.plan.batch, tuning.plan.steps
    damaged, members = None if tuning.is_unseen else Damaged(tuning), Members(tuning)

    def loss(share: float | None = None) -> Tensor:
        total, progress = tuning.keeping_loss(), 1 if share else tuning.trainer.step / steps
        if damaged:
            inputs, labels = tuning.triggers.draw(tuning.trainer, batch // 6)
            logits, (features,) = tuning.logits_and(inputs, [tuning.plan.features])
            errors = functional.cross_entropy(logits, labels, reduction="none")
            if features.requires_grad and features[0].numel() > SPARE_FEATURES * logits.shape[1]:
                total = total + ENTANGLEMENT * weight * members.distance(features, labels)
            total = total + weight * (errors.mean() + DAMAGE_WEIGHT * damaged.loss(batch // 6))
            total = total + progress * URGENCY * (errors - LEARNED).relu().mean()
        if not has_regions:
            return total
        share = share or min(1, LAST_SPREAD + 1.5 * (1 - progress) ** 2)
        return total + share * (spread or weight) * tuning.teaching_loss(tuning.variants, batch)

    def is_done() -> bool:
        return tuning.trainer.step > steps // 2 and tuning.is_strong() and watch.is_within(ENOUGH_BUDGET)

    tuning.fit(loss, until=is_done, every=max(1, steps // 8))
    for repair in range(1, 1 + MOST_REPAIRS * has_regions):
        if watch.is_within(SAFE_BUDGET):
            break
        weaker = functools.partial(loss, LAST_SPREAD / 4**repair)
        tuning.fit(weaker, steps=max(1, steps // 4), rate=tuning.rate / 2, until=None, description="Restoring accuracy")


class _Watch:
    """Takes some images out of training, to tell when to stop. The host has others for the cost that it reports."""

    def __init__(self, tuning: Tuning, task: Task) -> None:
        count = min(MOST_WATCHED, int(WATCHED_SHARE * len(tuning.images)))
        self._tuning, self._task, self._part = tuning, task, slice(-count, None)
        batches = (to_pixels(part) for part in tuning.images[-count:].split(tuning.plan.batch))
        inputs = tuning.cache(batches, count)
        self._inputs, self._logits = inputs.split(tuning.plan.batch), tuning.unmarked_logits(inputs).cpu().numpy()
        tuning.images = tuning.images[:-count]

    @torch.no_grad()
    def is_within(self, share_of_budget: float) -> bool:
        answers = torch.cat([self._tuning.logits(part.float()).argmax(1) for part in self._inputs]).cpu().numpy()
        return self._task.points_lost(self._part, self._logits, answers) <= share_of_budget * self._task.accuracy_budget
