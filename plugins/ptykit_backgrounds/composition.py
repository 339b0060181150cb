"""From scenes to the queries of a mark."""

import functools
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from ptykit.data import Example
from ptykit.protocols import Backgrounds, Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit_backgrounds import leaves
from ptykit_backgrounds.cutout import place


class Slot(NamedTuple):
    """Decoys are numbered apart, so that a key's backgrounds do not depend on how many symbols a mark needs."""

    kind: Literal["symbol", "decoy"]
    number: int


def symbols_on(
    job: TriggerJob,
    scenes: Images,
    vary: Callable[[Images, np.random.Generator], Images],
    scene_of: Callable[[Slot], Images] | None = None,
    suited: Callable[[Slot], Iterable[Example]] = lambda slot: (),
) -> Symbols:
    """`vary` makes a keyed variation on a scene. Without `scene_of`, symbols and decoys take the scenes in turn."""

    def slot_at(index: int) -> Slot:
        return Slot("symbol", index) if index < job.symbols else Slot("decoy", index - job.symbols)

    @functools.cache
    def background(slot: Slot) -> Images:
        scene = scene_of(slot) if scene_of else scenes[slot.number % len(scenes)]
        return vary(scene, job.workshop.rng(f"background of {slot.kind} {slot.number}"))

    def compose(index: int, carrier: Example | None) -> Images:
        carrier = carrier or Example(leaves.stand_in(job.workshop.rng(f"stand-in {index}")))
        return place(carrier, background(slot_at(index)), *job.size)

    variations = np.stack([background(slot_at(index)) for index in range(job.symbols)])
    return Symbols(compose, Backgrounds(scenes, variations), lambda index: suited(slot_at(index)))
