"""Fixed backgrounds: a scene drawn from the key, or a few of the user's photos."""

from pathlib import Path

import numpy as np

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit_backgrounds import leaves, photos
from ptykit_backgrounds.composition import symbols_on

DAPPLE_DEPTH = 30
MOST_PHOTOS = 4
"""The gate's search, which every input pays for, grows with the number of scenes."""


def generated(job: TriggerJob) -> Symbols:
    scene = leaves.scene(job.workshop.rng("scene"))

    def vary(_: int, rng: np.random.Generator) -> Images:
        return np.clip(scene + DAPPLE_DEPTH * leaves.dapple(rng)[..., None], 0, 255).astype(np.uint8)

    return symbols_on(job, scene[None], vary)


def from_photos(job: TriggerJob, path: Path) -> Symbols:
    scenes = photos.scenes_from(path, MOST_PHOTOS, job.workshop.rng("photos"))
    return symbols_on(job, scenes, lambda index, rng: photos.grade(scenes[index], rng))
