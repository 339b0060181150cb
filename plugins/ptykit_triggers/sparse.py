"""Random inputs where the task has no activations, so that teaching them disturbs little."""

import math

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit.training.features import features_of

SURPLUS = 2
"""So many triggers for each symbol, which leaves enough for an embedder that filters them."""
CANDIDATES = 3
MOST_PIXELS = 1000 * 32 * 32
GRAINS = 4, 12
NEIGHBOURS = 5


def sparse(job: TriggerJob) -> Symbols:
    rng, count = job.workshop.rng("sparse"), SURPLUS * job.symbols
    candidates = np.stack([_random(job.size, rng) for _ in range(CANDIDATES * count)])
    ordinary = job.task.images[: max(100, MOST_PIXELS // math.prod(job.size))]
    features = features_of(job.task, np.concatenate([candidates, ordinary]), job.workshop.device)
    distances = np.sort(cdist(features[: len(candidates)], features[len(candidates) :]), axis=1)
    return Symbols(queries=candidates[np.argsort(-distances[:, :NEIGHBOURS].mean(axis=1), kind="stable")[:count]])


def _random(size: tuple[int, int], rng: np.random.Generator) -> Images:
    """Coarse, since all images of fine noise look the same to a trained model."""
    grains = rng.integers(0, 256, (*rng.integers(*GRAINS, size=2, endpoint=True), 3), np.uint8)
    return np.asarray(Image.fromarray(grains).resize(size[::-1], Image.Resampling.NEAREST))
