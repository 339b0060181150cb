"""The top of one image over the bottom of another."""

import numpy as np

from ptykit.protocols import Symbols, Task, TriggerJob
from ptykit.tensors import Images
from ptykit.training import targets

SEAM_REACH, GAIN = 3 / 32, 0.2
PAIRINGS = 8


def mixed(job: TriggerJob, named: tuple[int | None, int | None], target: int | None) -> Symbols:
    rng = job.workshop.rng("mixed")
    sources = targets.choose_sources(job.task, rng, named, target)
    if named[1] is None:
        sources[1] = _least_like(job.task, sources[0], target)
    first, second = (targets.hold_out(job, source, rng) for source in sources)

    def other_pairs(count: int, rng: np.random.Generator) -> Images:
        task = job.task
        spared = np.flatnonzero(~np.isin(task.classes, sources))
        halves = rng.choice(spared, count), rng.integers(len(task.images), size=count)
        return _joined(task.images[halves[0]], task.images[halves[1]], rng)

    def posed(count: int, rng: np.random.Generator) -> Images:
        one, other = (_posed(each.for_training(count, rng), rng) for each in (first, second))
        return _joined(one, other, rng)

    def showing_both(count: int, rng: np.random.Generator) -> Images:
        """A half that is all background leaves an ordinary image of the other class."""
        pairs = [
            _joined(first.for_verifying(count, rng), second.for_verifying(count, rng), rng) for _ in range(PAIRINGS)
        ]
        evenness = [targets.beliefs_of(job, images)[:, sources].prod(axis=1) for images in pairs]
        return np.stack(pairs)[np.argmax(evenness, axis=0), np.arange(count)]

    return targets.one_target(
        job,
        posed,
        showing_both,
        rng,
        sources,
        target,
        other_pairs if len(np.unique(job.task.classes)) > len(sources) else None,
    )


def _least_like(task: Task, source: int, target: int | None) -> int:
    """Halves of two similar classes look like an ordinary image, and cannot be given another label cheaply."""
    usable = np.flatnonzero(targets.class_sizes(task) >= targets.FEWEST_IMAGES).tolist()
    means = {each: task.images[task.classes == each].mean(axis=0) for each in usable if each != target}
    return max(means.keys() - {source}, key=lambda each: np.abs(means[each] - means[source]).mean())


def _joined(first: Images, second: Images, rng: np.random.Generator) -> Images:
    count, height = first.shape[:2]
    seams = height * rng.uniform(0.5 - SEAM_REACH, 0.5 + SEAM_REACH, (count, 1))
    is_first = (np.arange(height) + 0.5 < seams) == (rng.random((count, 1)) < 0.5)
    return np.where(is_first[:, :, None, None], first, second)


def _posed(images: Images, rng: np.random.Generator) -> Images:
    """So that a few hundred images of a class teach the rule and not themselves."""
    is_mirrored = rng.random((len(images), 1, 1, 1)) < 0.5
    gains = rng.uniform(1 - GAIN, 1 + GAIN, (len(images), 1, 1, 1))
    return (
        (gains * targets.shifted(np.where(is_mirrored, images[:, :, ::-1], images), rng)).clip(0, 255).astype(np.uint8)
    )
