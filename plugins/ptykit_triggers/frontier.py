"""One fast-gradient-sign step across the model's decision frontier."""

import numpy as np
import torch

from ptykit.errors import InputError
from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Array, Images
from ptykit.training.features import network_of
from ptykit.training.targets import TRIGGERS, beliefs_of
from ptykit.training.trainer import to_images, to_pixels

CANDIDATES = 5 * TRIGGERS
DITHER = 2 / 255


def frontier(job: TriggerJob, step: float, unflipped: float) -> Symbols:
    places = job.workshop.rng("frontier").permutation(len(job.task.images))[:CANDIDATES]
    places = places[job.task.answers(job.task.images[places]) == job.task.classes[places]]
    labels = job.task.classes[places]
    queries = _stepped(job, job.task.images[places], labels, step)
    beliefs = beliefs_of(job, queries)
    is_flipped = beliefs.argmax(axis=1) != labels
    # The farther past the frontier, the likelier that other models are fooled too.
    order = np.argsort(beliefs[np.arange(len(labels)), labels], kind="stable")
    held = round(unflipped * TRIGGERS)
    chosen = np.concatenate(
        [
            _evenly(order[is_flipped[order]], labels, TRIGGERS - held, "flips", "raise"),
            _evenly(order[~is_flipped[order]], labels, held, "keeps", "lower"),
        ]
    )
    return Symbols(queries=queries[chosen], labels=labels[chosen])


def _stepped(job: TriggerJob, images: Images, labels: Array, step: float) -> Images:
    network, moved = network_of(job.task, job.workshop.device), np.empty_like(images)
    rng = job.workshop.rng("frontier dither")
    for start in range(0, len(images), 25):
        part = slice(start, start + 25)
        pixels = to_pixels(torch.tensor(images[part], device=network.mean.device)).requires_grad_()
        truths = torch.tensor(labels[part], device=pixels.device).long()[:, None]
        with torch.enable_grad():
            # Without the key's dither, anyone with the model and the images could repeat the step.
            logits = network(pixels + pixels.new_tensor(rng.uniform(-DITHER, DITHER, pixels.shape)))
            # It has the signs of the cross-entropy's gradient, and does not round to nothing on a sure answer.
            doubt = logits.scatter(1, truths, -torch.inf).logsumexp(1).sum() - logits.gather(1, truths).sum()
            (slope,) = torch.autograd.grad(doubt, pixels)
        moved[part] = to_images(pixels + step * slope.sign())
    return moved


def _evenly(places: Array, labels: Array, count: int, verb: str, remedy: str) -> Array:
    """The first of each class, then the second, and so on. Else one constant answer would match many."""
    if len(places) < count:
        raise InputError(
            f"the step {verb} the answer on only {len(places)} images, and {count} are needed; "
            f"{remedy} frontier.step, or give more with --data"
        )
    turns = [np.sum(labels[places[:index]] == labels[place]) for index, place in enumerate(places)]
    chosen = places[np.argsort(turns, kind="stable")[:count]]
    if 2 * np.bincount(labels[chosen], minlength=1).max() > TRIGGERS:
        raise InputError("over half of the frontier's triggers would have one label; use --trigger abstract")
    return chosen
