"""Pictures drawn from a random generator: overlapping ellipses with power-law sizes, a "dead leaves" texture."""

import numpy as np
from PIL import Image, ImageDraw

from ptykit.tensors import Array, Images

SIDE = 160
"""Backgrounds are kept at this size."""


def scene(rng: np.random.Generator) -> Images:
    """Large leaves, by which the gate finds a trigger's pose."""
    count = 900
    # Brightness varies more than hue, so a grey copy shows the same shapes.
    colours = rng.uniform(45, 210, (count, 1)) + rng.uniform(-28, 28, (count, 3)) + rng.uniform(-10, 10, 3)
    return _draw(rng, "RGB", colours, smallest=0.045, largest=0.08)


def dapple(rng: np.random.Generator) -> Array:
    """Small leaves of light and shade, from -1 to 1, by which the gate tells one symbol from another."""
    shades = rng.choice([0, 255], (1100, 1))
    return _draw(rng, "L", shades, smallest=0.012, largest=0.03).astype(np.float32) / 127.5 - 1


def stand_in(rng: np.random.Generator) -> Images:
    """A carrier for marks that are made without data."""
    return _draw(rng, "RGB", rng.uniform(0, 255, (60, 3)), smallest=0.08, largest=0.4)


def _draw(rng: np.random.Generator, mode: str, colours: Array, smallest: float, largest: float) -> Images:
    count, side = len(colours), 2 * SIDE
    # Radii follow r^-3, under which every scale covers the same area.
    radii = rng.uniform(largest**-2, smallest**-2, (count, 1)) ** -0.5 * rng.uniform(0.7, 1.4, (count, 2))
    centres = rng.uniform(-0.05, 1.05, (count, 2))
    boxes = np.hstack([centres - radii, centres + radii]) * side
    canvas = Image.new(mode, (side, side), "grey")
    pen = ImageDraw.Draw(canvas)
    for box, colour in zip(boxes.tolist(), colours.astype(int).tolist(), strict=True):
        pen.ellipse(box, fill=tuple(colour))
    return np.asarray(canvas.reduce(2))
