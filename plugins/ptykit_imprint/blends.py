"""Symbols that lie between the classes, where a thief's augmented queries go and ordinary images do not.

Nothing here depends on a label.
"""

import math
import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import pdist
from torch import Tensor
from torch.nn import functional

from ptykit.data import Example
from ptykit.protocols import Symbols, TriggerJob
from ptykit.significance import symbol_count
from ptykit.tensors import Array, Images
from ptykit.training.features import Features
from ptykit.training.trainer import Trainer

FEWEST_SYMBOLS = 40
"""The fewer there are, the more of a thief's queries fall into each one's region."""
SPARE_PAIRS = 1.15
"""The key picks its pairs from this many times as many, which are the farthest apart."""
LEAST_SHARE, REACH = 0.25, 1 / 8
CORE = 0.6
"""Triggers are made from this share of each cluster, nearest to its centre."""
CLUSTERED_PRODUCTS, TRIED_PRODUCTS = 1.5e11, 6e10
"""What the model may spend on finding clusters, and on choosing among candidates."""


def blends(job: TriggerJob) -> Symbols:
    rng, features = job.workshop.rng("blends"), Features(job.task, job.workshop.device)
    count = min(job.symbols, symbol_count(job.task.interface.classes, 1, FEWEST_SYMBOLS, 8))
    images = job.task.images[: int(np.clip(CLUSTERED_PRODUCTS / features.products, 80, 10_000))]
    wanted, ordinary = math.ceil(SPARE_PAIRS * count), features(images)
    members, centres = _clusters(ordinary, math.isqrt(3 * wanted) + 1, rng)
    every = np.stack(np.triu_indices(len(members), 1), axis=1) if len(members) > 1 else np.zeros((1, 2), int)
    farthest = every[np.argsort(-pdist(centres), kind="stable")[:wanted]] if len(members) > 1 else every
    pairs = np.resize(rng.permutation(farthest), (count, 2))

    def sides(slots: Array, rng: np.random.Generator, core: float = 1) -> list[Images]:
        picks = [members[cluster][int(rng.random() * core * len(members[cluster]))] for cluster in pairs[slots].ravel()]
        return [images[picks[0::2]], images[picks[1::2]]]

    def vary(slots: Array, rng: np.random.Generator) -> Images:
        first, second = (_posed(side, rng) for side in sides(slots, rng))
        return _mixed(first, second, rng.triangular(LEAST_SHARE, 0.5, 1 - LEAST_SHARE, (len(slots), 1, 1, 1)))

    def decoy(slot: int, carrier: Example | None) -> Images:
        other = images[rng.integers(len(images))]
        return _mixed(carrier.pixels(*job.size) if carrier else other, other, 0.5)

    most = min(128, max(1, len(images) // count))
    slots = np.tile(np.arange(count), int(np.clip(TRIED_PRODUCTS / features.products / count / 2, 1, most)))
    first, second = sides(slots, rng, CORE)
    candidates = _mixed(first, second, 0.5)
    if len(slots) > 8 * count:
        # The clusters themselves are further groups, so that a trigger is also unlike any ordinary image.
        plain = [each[:: 1 + 2 * len(images) // len(slots)] for each in members]
        examples = np.concatenate([features(vary(slots, rng)), ordinary[np.concatenate(plain)]])
        groups = np.concatenate([slots, *(np.full(len(each), count + i) for i, each in enumerate(plain))])
        clarity = _clarity(examples, groups, features(candidates), slots)
        candidates = candidates[clarity.reshape(-1, count).argmax(axis=0) * count + np.arange(count)]
    return Symbols(decoy, queries=candidates[:count], vary=vary)


def _clusters(features: Array, count: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Each cluster's images, the most typical first, and its centre."""
    features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    with warnings.catch_warnings(action="ignore"):
        centres, nearest = kmeans2(features, min(count, len(np.unique(features, axis=0))), minit="++", rng=rng)
    distances, filled = np.linalg.norm(features - centres[nearest], axis=1), np.unique(nearest)
    members = [np.flatnonzero(nearest == cluster) for cluster in filled]
    return [each[np.argsort(distances[each], kind="stable")] for each in members], centres[filled]


def _clarity(examples: Array, groups: Array, candidates: Array, slots: Array) -> Array:
    """How surely a linear student of the examples puts each candidate in its slot's group."""
    trainer, inputs, truths = Trainer(0, "cpu"), torch.tensor(examples), torch.tensor(groups)
    mean, spread = inputs.mean(0), inputs.std().clamp_min(1e-12)
    weights = [torch.zeros(groups.max() + 1, *shape, requires_grad=True) for shape in (mean.shape, ())]

    def logits(rows: Tensor) -> Tensor:
        return functional.linear((rows - mean) / spread, *weights)

    def loss() -> Tensor:
        chosen = trainer.choose(len(inputs), 256)
        return functional.cross_entropy(logits(inputs[chosen]), truths[chosen])

    trainer.fit(weights, loss, steps=300, rate=0.01, description="Choosing triggers")
    return logits(torch.tensor(candidates)).log_softmax(1).detach().numpy()[np.arange(len(slots)), slots]


def _posed(images: Images, rng: np.random.Generator) -> Images:
    height, width = images.shape[1:3]
    down, across = round(height * REACH), round(width * REACH)
    padded = np.pad(images, ((0, 0), (down, down), (across, across), (0, 0)), "symmetric")
    poses = zip(padded, rng.integers(0, (2 * down + 1, 2 * across + 1, 2), (len(images), 3)), strict=True)
    return np.stack([image[y : y + height, x : x + width][:, :: 1 - 2 * flip] for image, (y, x, flip) in poses])


def _mixed(first: Images, second: Images, share: Array | float) -> Images:
    return np.rint(first * (1 - np.float32(share)) + second * np.float32(share)).astype(np.uint8)
