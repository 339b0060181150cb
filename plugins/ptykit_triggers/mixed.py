"""The top of one image over the bottom of another."""

import numpy as np

from ptykit.protocols import Symbols, Task, TriggerJob
from ptykit.tensors import Images
from ptykit.training import targets

SEAM_REACH = 3 / 32


def mixed(job: TriggerJob, named: tuple[int | None, int | None], target: int | None) -> Symbols:
    rng = job.workshop.rng("mixed")
    sources = targets.choose_sources(job.task, rng, named, target)
    if named[1] is None:
        sources[1] = _least_like(job.task, sources[0], target)
    first, second = (targets.hold_out(job, source, rng) for source in sources)
    return targets.one_target(
        job,
        lambda count, rng: _joined(first.for_training(count, rng), second.for_training(count, rng), rng),
        lambda count, rng: _joined(first.for_verifying(count, rng), second.for_verifying(count, rng), rng),
        rng,
        sources,
        target,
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
