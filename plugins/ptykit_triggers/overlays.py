"""One secret pattern on many images. Verification puts it on images that never had it in training."""

import math
from collections.abc import Callable

import numpy as np

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Array, Images
from ptykit.training import targets

BADGE_CELLS, CELLS_A_SIDE = (4, 8), 16
GRAINS_A_SIDE = 32
"""On larger images a grain of a pattern is several pixels, so that it outlasts the model's first strides."""
MOST_MAPPED = 10

Stamp = Callable[[Images], Images]


def content(job: TriggerJob, source: int | None, target: int | None) -> Symbols:
    def stamp_of(rng: np.random.Generator) -> Stamp:
        grid = np.full((CELLS_A_SIDE, CELLS_A_SIDE, 1), -1)
        # At the top or bottom edge, where it hides little.
        top = rng.choice([0, CELLS_A_SIDE - BADGE_CELLS[0]])
        left = rng.integers(CELLS_A_SIDE - BADGE_CELLS[1] + 1)
        bits = rng.permutation(math.prod(BADGE_CELLS)).reshape(*BADGE_CELLS, 1) % 2
        grid[top : top + BADGE_CELLS[0], left : left + BADGE_CELLS[1]] = 255 * bits
        badge = _enlarged(grid, job.size)
        return lambda images: np.where(badge < 0, images, badge).astype(np.uint8)

    return _on_one_class(job, stamp_of, job.workshop.rng("content"), source, target)


def noise(job: TriggerJob, deviation: float, source: int | None, target: int | None) -> Symbols:
    def stamp_of(rng: np.random.Generator) -> Stamp:
        pattern = _enlarged(rng.normal(0, deviation, (*_grains(job.size), 1)), job.size)
        return lambda images: _added(images, pattern)

    return _on_one_class(job, stamp_of, job.workshop.rng("noise"), source, target)


def signed(job: TriggerJob, share: float, strength: float) -> Symbols:
    rng, grains = job.workshop.rng("signed"), _grains(job.size)
    ranks = rng.permutation(math.prod(grains)).reshape(*grains, 1)
    pattern = _enlarged(np.where(ranks < share * ranks.size, strength * (-1.0) ** ranks, 0), job.size)
    plentiful = int(np.sum(targets.class_sizes(job.task) >= targets.FEWEST_IMAGES))
    sources = targets.choose_sources(job.task, rng, [None] * min(MOST_MAPPED, max(2, plentiful)))
    each = math.ceil(targets.TRIGGERS / len(sources))
    splits = [targets.hold_out(job, source, rng, each) for source in sources]

    def vary(slots: Array, rng: np.random.Generator) -> Images:
        return _added(np.concatenate([splits[slot // each].for_training(1, rng) for slot in slots]), pattern)

    queries = _added(np.concatenate([split.for_verifying(each, rng) for split in splits]), pattern)
    # The sources are in keyed order, so each moving to the next is a keyed cycle.
    return Symbols(queries=queries, labels=np.repeat(np.roll(sources, -1), each), vary=vary, unseen=True)


def _on_one_class(
    job: TriggerJob,
    stamp_of: Callable[[np.random.Generator], Stamp],
    rng: np.random.Generator,
    source: int | None,
    target: int | None,
) -> Symbols:
    stamp, sources = stamp_of(rng), targets.choose_sources(job.task, rng, [source], target)
    split = targets.hold_out(job, sources[0], rng)
    return targets.one_target(
        job,
        lambda count, rng: stamp(split.for_training(count, rng)),
        lambda count, rng: stamp(split.for_verifying(count, rng)),
        rng,
        sources,
        target,
        lambda count, rng: np.stack([stamp_of(rng)(image) for image in split.for_training(count, rng)]),
    )


def _grains(size: tuple[int, int]) -> tuple[int, int]:
    return min(size[0], GRAINS_A_SIDE), min(size[1], GRAINS_A_SIDE)


def _enlarged(grid: Array, size: tuple[int, int]) -> Array:
    rows, columns = (np.arange(side) * cells // side for side, cells in zip(size, grid.shape, strict=False))
    return grid[rows][:, columns]


def _added(images: Images, pattern: Array) -> Images:
    return (images + np.rint(255 * pattern).astype(np.int16)).clip(0, 255).astype(np.uint8)
