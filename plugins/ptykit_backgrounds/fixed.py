"""Fixed backgrounds: a scene drawn from the key, or a few of the user's photos."""

from pathlib import Path

import numpy as np

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit_backgrounds import grading, leaves
from ptykit_backgrounds.composition import symbols_on
from ptykit_backgrounds.photos import Collection

DAPPLE_DEPTH = 30
MOST_PHOTOS = 4
"""The gate's search, which every input pays for, grows with the number of scenes."""


def generated(job: TriggerJob) -> Symbols:
    def vary(scene: Images, rng: np.random.Generator) -> Images:
        return np.clip(scene + DAPPLE_DEPTH * leaves.dapple(rng)[..., None], 0, 255).astype(np.uint8)

    return symbols_on(job, leaves.scene(job.workshop.rng("scene"))[None], vary)


def from_photos(job: TriggerJob, path: Path) -> Symbols:
    collection = Collection(path, job.workshop.rng("photos"))
    for _ in range(MOST_PHOTOS):
        collection.take(collection.best())
    return symbols_on(job, collection.scenes(), grading.dappled)
