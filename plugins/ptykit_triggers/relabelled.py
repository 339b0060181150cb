"""Triggers that no filter can tell from ordinary images, since that is what they are."""

import numpy as np

from ptykit.errors import InputError
from ptykit.protocols import Symbols, TriggerJob

RESERVED = 128
"""The host takes its test inputs from the first images, and those must keep their own classes."""
IMAGES_A_TRIGGER = 2


def relabelled(job: TriggerJob) -> Symbols:
    images = job.task.images
    # Two copies of one image would get two labels.
    firsts: dict[bytes, int] = {}
    for place, image in enumerate(images):
        firsts.setdefault(image.tobytes(), place)
    free = np.array([place for place in firsts.values() if place >= RESERVED], int)
    if len(free) < (needed := IMAGES_A_TRIGGER * job.symbols):
        raise InputError(
            f"the trigger relabelled needs {RESERVED + needed} different images to train on, and has {len(firsts)}; "
            "give more with --data, or use --trigger abstract"
        )
    return Symbols(queries=images[job.workshop.rng("relabelled").choice(free, job.symbols, replace=False)])
