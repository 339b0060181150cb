"""For triggers with chosen labels: pick source and target classes, and keep some images out of training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ptykit.errors import InputError
from ptykit.protocols import Symbols, Task, TriggerJob
from ptykit.tensors import Array, Images
from ptykit.training.features import network_of
from ptykit.training.trainer import to_pixels

TRIGGERS = 100
"""How many a mark with chosen labels has."""
FEWEST_IMAGES = 24
HELD_SHARE = 1 / 3
UNLIKELY_SHARE = 1 / 3
"""The key picks a target from this share of the classes, which the unmarked model favours least."""
REACH = 1 / 16

Draw = Callable[[int, np.random.Generator], Images]
"""Makes so many images."""


@dataclass(frozen=True)
class Split:
    """Images from which triggers are made. Training sees none that is made from the held ones."""

    taught: Images
    held: Images

    def for_training(self, count: int, rng: np.random.Generator) -> Images:
        return shifted(self.taught[rng.integers(len(self.taught), size=count)], rng)

    def for_verifying(self, count: int, rng: np.random.Generator) -> Images:
        """If too few are held, they recur in other positions."""
        images = self.held[np.resize(rng.permutation(len(self.held)), count)]
        images[len(self.held) :] = shifted(images[len(self.held) :], rng)
        return images


def choose_sources(
    task: Task, rng: np.random.Generator, named: Sequence[int | None], target: int | None = None
) -> list[int]:
    """Distinct classes with enough images: those named, and for each None one by the key that is not the target."""
    sizes, given = class_sizes(task), [source for source in named if source is not None]
    for source in given:
        _check_class(task, source, "source")
        if sizes[source] < FEWEST_IMAGES:
            raise InputError(
                f"a source class needs {FEWEST_IMAGES} images to train on, and class {source} has {sizes[source]}; "
                "name another, or give more with --data"
            )
    if len(set(given)) < len(given):
        raise InputError(f"the source classes must differ, not both be {given[0]}")
    free = [int(c) for c in rng.permutation(np.flatnonzero(sizes >= FEWEST_IMAGES)) if c not in (*given, target)]
    if len(free) < len(named) - len(given):
        raise InputError(
            f"this trigger needs {FEWEST_IMAGES} images to train on in each of {len(named)} source class(es); "
            "give more with --data, or use --trigger abstract"
        )
    return [free.pop() if source is None else source for source in named]


def choose_target(
    job: TriggerJob, triggers: Images, rng: np.random.Generator, sources: Sequence[int] = (), named: int | None = None
) -> int:
    """A class that is no source, and that the unmarked model is far from giving to such triggers.

    It goes by scores, since most classes get no answer at all, and a runner-up here is another model's first choice.
    """
    if named is not None:
        _check_class(job.task, named, "target")
        if named in sources:
            raise InputError(f"class {named} cannot be both a source and the target; name another")
        return named
    others = np.setdiff1d(np.arange(job.task.interface.classes), sources)
    if not len(others):
        raise InputError(f"this trigger needs a model with {len(sources) + 1} classes or more; choose another")
    ranked = others[np.argsort(beliefs_of(job, triggers).mean(axis=0)[others], kind="stable")]
    return int(rng.choice(ranked[: max(1, int(UNLIKELY_SHARE * len(ranked)))]))


def hold_out(job: TriggerJob, source: int, rng: np.random.Generator, most: int = TRIGGERS) -> Split:
    """Divide a class. The held images are clear cases, so that a miss is the mark's fault and not the model's."""
    images = job.task.images[rng.permutation(np.flatnonzero(job.task.classes == source))]
    count = min(most, int(HELD_SHARE * len(images)))
    # The clearest of a whole class may be all its images of one kind, which training would then lack.
    candidates = images[: max(2 * count, min(TRIGGERS, len(images) // 8))]
    clearest = np.argsort(-beliefs_of(job, candidates)[:, source], kind="stable")[:count]
    return Split(np.delete(images, clearest, axis=0), images[clearest])


def one_target(
    job: TriggerJob,
    for_training: Draw,
    for_verifying: Draw,
    rng: np.random.Generator,
    sources: Sequence[int] = (),
    named: int | None = None,
    foils: Draw | None = None,
) -> Symbols:
    """The target is chosen on other triggers than those on which the host measures the forgery rate."""
    target = choose_target(job, for_training(TRIGGERS, rng), rng, sources, named)
    return Symbols(
        queries=for_verifying(TRIGGERS, rng),
        labels=np.full(TRIGGERS, target),
        vary=lambda slots, rng: for_training(len(slots), rng),
        unseen=True,
        foils=foils,
    )


def class_sizes(task: Task) -> Array:
    return np.bincount(task.classes, minlength=task.interface.classes)[: task.interface.classes]


@torch.no_grad()
def beliefs_of(job: TriggerJob, images: Images) -> Array:
    """The unmarked model's probabilities, in double precision so that sure answers still have an order."""
    network = network_of(job.task, job.workshop.device)
    batches = torch.tensor(images, device=network.mean.device).split(32)
    return torch.cat([network(to_pixels(part)) for part in batches]).cpu().double().softmax(1).numpy()


def shifted(images: Images, rng: np.random.Generator) -> Images:
    """Each moved by a few whole pixels."""
    height, width = images.shape[1:3]
    down, across = round(height * REACH), round(width * REACH)
    padded = np.pad(images, ((0, 0), (down, down), (across, across), (0, 0)), "edge")
    moved = np.empty_like(images)
    for index, (top, left) in enumerate(rng.integers(0, (2 * down + 1, 2 * across + 1), (len(images), 2))):
        moved[index] = padded[index, top : top + height, left : left + width]
    return moved


def _check_class(task: Task, index: int, role: str) -> None:
    if not 0 <= index < task.interface.classes:
        raise InputError(f"the {role} must be a class from 0 to {task.interface.classes - 1}, not {index}")
