"""The model and the data, as plugins get them."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ptykit.data import Sample
from ptykit.errors import InputError
from ptykit.marking.cost import cost_of
from ptykit.marking.original import Original
from ptykit.tensors import Array, Images

if TYPE_CHECKING:
    import onnx

FEWEST_IMAGES, MOST_IMAGES, MOST_PIXELS = 100, 22_000, 2**28 // 3
HELD_SHARE, MOST_HELD, MOST_HELD_PIXELS = 0.2, 2000, 2**24


def split(sample: Sample, size: tuple[int, int]) -> tuple[Sample, Sample]:
    """The examples to train on, and those on which the cost is measured. They come back decoded, and distinct."""
    area = math.prod(size)
    usable = replace(sample, examples=sample.examples[: max(FEWEST_IMAGES, MOST_PIXELS // area)])
    images = usable.images(*size)
    places: dict[bytes, int] = {}
    for place, image in enumerate(images):
        # A held-out image that is also trained on would hide the cost.
        places.setdefault(hashlib.sha256(image.data).digest(), place)
    examples = [replace(usable.examples[place], source=images[place]) for place in places.values()]
    if len(examples) < FEWEST_IMAGES:
        raise InputError(f"training needs {FEWEST_IMAGES} different images or more, and --data has {len(examples)}")
    held = min(int(HELD_SHARE * len(examples)), MOST_HELD, max(FEWEST_IMAGES, MOST_HELD_PIXELS // area))
    return replace(sample, examples=examples[:-held]), replace(sample, examples=examples[-held:])


class HostTask:
    def __init__(
        self, original: Original, sample: Sample | None, graph: Callable[[], onnx.ModelProto], budget: float
    ) -> None:
        self.interface, self.graph, self.accuracy_budget = original.interface, graph, budget
        self._sample = sample
        self.original: Original | None = original

    @functools.cached_property
    def images(self) -> Images:
        if self._sample is None:
            raise InputError("this scheme or trigger needs images of the model's task; give some with --data")
        most = max(FEWEST_IMAGES, MOST_PIXELS // math.prod(self.interface.convention.size))
        return self.interface.convention.load(self._sample.examples[:most])

    @functools.cached_property
    def classes(self) -> Array:
        return np.array(self._labels) if self._labels else self.answers(self.images)

    def points_lost(self, part: slice, logits: Array, answers: Array) -> float:
        return cost_of(logits, answers, self._labels[part]).points

    @functools.cached_property
    def _labels(self) -> list[int]:
        count = len(self.images)
        return self.original.labels_of(self._sample.examples[:count]) if self._sample and self.original else []

    def answers(self, images: Images) -> Array:
        if self.original is None:
            raise InputError("only triggers and embedders that declare `trains` may ask the unmarked model")
        return self.original.answers(images)

    def __getstate__(self) -> dict[str, object]:
        """Other ranks of a training get no running model."""
        return {"interface": self.interface}
