"""Changes that move an image's pixels. Positions run from -1 to 1, and what lies outside is a reflection."""

import itertools

import numpy as np
from PIL import Image

from ptykit.tensors import Array

WARP_CELLS = 4


def grid(cells: int = 1) -> Array:
    """(cells + 1, cells + 1, 2): the x and y of evenly spaced points."""
    return np.stack(np.meshgrid(*2 * [np.linspace(-1, 1, cells + 1)]), axis=-1)


def turned(points: Array, degrees: float, image: Array) -> Array:
    cos, sin, size = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.array(image.shape[1::-1])
    return points * size @ np.array([[cos, sin], [-sin, cos]]) / size


def jittered(shift: float, rng: np.random.Generator) -> Array:
    """A fine grid whose points have each moved by up to this share of the side."""
    points = grid(WARP_CELLS)
    return points + rng.uniform(-2 * shift, 2 * shift, points.shape)


def resampled(image: Array, sources: Array) -> Array:
    """The image that has, at each point of a grid, what this one has at `sources`."""
    height, width = image.shape[:2]
    margin = int(np.ceil(max(0, np.abs(sources).max() - 1) * max(height, width) / 2)) + 2
    padded = Image.fromarray(np.pad(image, [(margin, margin), (margin, margin), (0, 0)], "symmetric"))
    xs, ys = (np.linspace(0, side, len(sources)).round().astype(int) for side in (width, height))
    # The cells' corners were rounded to whole pixels, and their sources follow.
    rounding = np.stack(np.meshgrid(xs, ys), axis=-1) - (grid(len(sources) - 1) + 1) / 2 * (width, height)
    at = (sources + 1) / 2 * (width, height) + rounding + margin
    mesh = [
        ((xs[j], ys[i], xs[j + 1], ys[i + 1]), (*at[i, j], *at[i + 1, j], *at[i + 1, j + 1], *at[i, j + 1]))
        for i, j in itertools.product(range(len(sources) - 1), repeat=2)
    ]
    return np.asarray(padded.transform((width, height), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC))
