"""What the attacks on queries share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ptykit.attacking.protocol import AttackJob, Service

if TYPE_CHECKING:
    from numpy.random import Generator

    from ptykit.tensors import Array, Images


def in_front(job: AttackJob, change: Callable[[Array, Generator], Array]) -> Service:
    """The stolen model behind `change`, which gets one image at a time and may return any real values."""
    import numpy as np

    rng = np.random.default_rng(job.seed)

    def scores(images: Images) -> Array:
        changed = np.empty_like(images)
        for index, image in enumerate(images):
            changed[index] = np.rint(change(image, rng)).clip(0, 255)
        return job.scores(changed)

    return Service(scores)
