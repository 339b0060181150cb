"""Put a carrier on a background."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from ptykit.data import Example
from ptykit.protocols import Backgrounds, Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit_backgrounds import leaves

CARRIER_SCALE = 0.7
SOLID, CLEAR = 0.52, 0.64
"""The carrier fades out between these distances from the centre, where the edge of the image is at 1."""


def symbols_on(job: TriggerJob, scenes: Images, vary: Callable[[int, np.random.Generator], Images]) -> Symbols:
    """`vary` makes a keyed variation on the scene with a given index. Decoys are further variations on the scenes."""

    @functools.cache
    def background(slot: int) -> Images:
        kind, number = ("symbol", slot) if slot < job.symbols else ("decoy", slot - job.symbols)
        return vary(number % len(scenes), job.workshop.rng(f"background of {kind} {number}"))

    def compose(slot: int, carrier: Example | None) -> Images:
        carrier = carrier or Example(leaves.stand_in(job.workshop.rng(f"stand-in {slot}")))
        return place(carrier, background(slot), *job.size)

    return Symbols(compose, Backgrounds(scenes, np.stack([background(slot) for slot in range(job.symbols)])))


def place(carrier: Example, background: Images, height: int, width: int) -> Images:
    canvas = Image.fromarray(background).resize((width, height), Image.Resampling.BICUBIC)
    top, left = (round(side * (1 - CARRIER_SCALE) / 2) for side in (height, width))
    inner = Image.fromarray(carrier.pixels(height - 2 * top, width - 2 * left))
    canvas.paste(inner, (left, top), _window(height, width).crop((left, top, width - left, height - top)))
    return np.asarray(canvas)


@functools.cache
def _window(height: int, width: int) -> Image.Image:
    down, across = (np.abs((np.arange(side) + 0.5) * 2 / side - 1) for side in (height, width))
    distance = np.cbrt(down[:, None] ** 3 + across**3)
    return Image.fromarray((np.clip((CLEAR - distance) / (CLEAR - SOLID), 0, 1) * 255).astype(np.uint8))
