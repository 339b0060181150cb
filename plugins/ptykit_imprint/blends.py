"""Symbols that lie between the classes, where a thief's augmented queries go and ordinary images do not."""

import math

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import pdist

from ptykit.data import Example
from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Array, Images
from ptykit.training.features import features_of

MOST_PIXELS = 4000 * 32 * 32
CANDIDATES = 1.5
"""The key picks its pairs from this many times as many, which are the farthest apart."""
LEAST_SHARE, REACH = 0.3, 1 / 8
CORE = 0.2
"""A trigger is made from this share of each cluster, nearest to its centre."""


def blends(job: TriggerJob, clusters: int) -> Symbols:
    rng = job.workshop.rng("blends")
    images = job.task.images[: max(160, MOST_PIXELS // math.prod(job.size))]
    wanted = math.ceil(CANDIDATES * job.symbols)
    members, centres = _clusters(
        features_of(job.task, images, job.workshop.device), max(clusters, math.isqrt(4 * wanted)), rng
    )
    every = np.stack(np.triu_indices(len(members), 1), axis=1)
    pairs = np.resize(rng.permutation(every[np.argsort(-pdist(centres), kind="stable")[:wanted]]), (job.symbols, 2))

    def sides(slots: Array, rng: np.random.Generator, core: float = 1) -> list[Images]:
        picks = [
            [members[c][int(rng.random() * core * len(members[c]))] for c in pairs[slots, side]] for side in (0, 1)
        ]
        return [images[np.array(side)] for side in picks]

    def vary(slots: Array, rng: np.random.Generator) -> Images:
        first, second = (_posed(side, rng) for side in sides(slots, rng))
        return _mixed(first, second, rng.uniform(LEAST_SHARE, 1 - LEAST_SHARE, (len(slots), 1, 1, 1)))

    def decoy(slot: int, carrier: Example | None) -> Images:
        other = images[rng.integers(len(images))]
        return _mixed(carrier.pixels(*job.size) if carrier else other, other, 0.5)

    first, second = sides(np.arange(job.symbols), rng, CORE)
    return Symbols(decoy, queries=_mixed(first, second, 0.5), vary=vary)


def _clusters(features: Array, count: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Each cluster's images, the most typical first, and its centre."""
    features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    import warnings

    with warnings.catch_warnings(action="ignore"):
        centres, nearest = kmeans2(features, min(count, len(features) // 2), minit="++", rng=rng)
    distances = np.linalg.norm(features - centres[nearest], axis=1)
    filled = np.unique(nearest)
    members = [np.flatnonzero(nearest == cluster) for cluster in filled]
    return [each[np.argsort(distances[each], kind="stable")] for each in members], centres[filled]


def _posed(images: Images, rng: np.random.Generator) -> Images:
    height, width = images.shape[1:3]
    down, across = round(height * REACH), round(width * REACH)
    padded = np.pad(images, ((0, 0), (down, down), (across, across), (0, 0)), "symmetric")
    corners = rng.integers(0, (2 * down + 1, 2 * across + 1, 2), (len(images), 3))
    return np.stack(
        [
            image[top : top + height, left : left + width][:, :: 1 - 2 * flip]
            for image, (top, left, flip) in zip(padded, corners, strict=True)
        ]
    )


def _mixed(first: Images, second: Images, share: Array | float) -> Images:
    return np.rint(first * (1 - np.float32(share)) + second * np.float32(share)).astype(np.uint8)
