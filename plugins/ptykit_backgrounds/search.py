"""Search-based backgrounds: photos from a collection that suit the carriers' subjects."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptykit.data import Example
from ptykit.protocols import Symbols, TriggerJob
from ptykit_backgrounds import grading
from ptykit_backgrounds.composition import Slot, symbols_on
from ptykit_backgrounds.matching import THUMBNAIL, Carriers, name_of, surroundings, words
from ptykit_backgrounds.photos import Collection, Crop

SCENES = 12
"""The gate's search, which every input pays for, grows with the number of scenes."""
NAMESAKES = 8
"""How many photos that match a subject by name are read to choose among."""
RUNNERS_UP = 12
"""Without a match by name, colour decides among so many of the most structured photos."""


def from_collection(job: TriggerJob, path: Path) -> Symbols:
    collection = Collection(path, job.workshop.rng("search"))
    themes = itertools.cycle(_themes(job, collection) or [None])
    for theme in itertools.islice(themes, SCENES):
        collection.take(_suiting(theme, collection) if theme else collection.best())
    scenes, carriers = collection.scenes(), Carriers(job.carriers)

    def suited(slot: Slot) -> Iterator[Example]:
        crop = collection.taken[slot.number % len(scenes)]
        return carriers.suiting(crop.pixels, name_of(crop.photo))

    return symbols_on(job, scenes, grading.dappled, suited=suited)


def _themes(job: TriggerJob, collection: Collection) -> list[Example | None]:
    """A carrier of each subject, in keyed order, but first the subjects that the collection names."""
    shuffled = [job.carriers[index] for index in job.workshop.rng("themes").permutation(len(job.carriers))]
    by_subject = {carrier.subject or carrier: carrier for carrier in shuffled}
    named = frozenset().union(*(words(name_of(photo)) for photo in collection.photos))
    return [*sorted(by_subject.values(), key=lambda carrier: not words(carrier.subject) & named)]


def _suiting(carrier: Example, collection: Collection) -> list[Crop]:
    taken = {crop.photo for crop in collection.taken}
    namesakes = [p for p in collection.photos if words(name_of(p)) & words(carrier.subject) and p not in taken]
    if crops := collection.best(namesakes[:NAMESAKES]):
        return crops
    colours = surroundings(carrier.pixels(THUMBNAIL, THUMBNAIL))
    return sorted(collection.best()[:RUNNERS_UP], key=lambda crop: np.linalg.norm(surroundings(crop.pixels) - colours))
