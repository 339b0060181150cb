"""Keep a carrier's object and put a background around it."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageFilter

from ptykit.data import Example
from ptykit.tensors import Array, Images

CARRIER_SCALE = 0.74
SOLID, CLEAR = 0.52, 0.64
"""Even the object fades out between these distances from the centre, where the edge of the image is at 1. The gate
reads what lies beyond."""
CORE = 0.3
"""What lies closer to the centre than this is kept, salient or not."""
SALIENT = 0.4
"""What reaches this share of the highest saliency is kept."""
LEAST_KEPT = 0.6
"""So is this share of the carrier: a cheap estimate misses parts, and models lean on an object's nearest context."""
GRID = 32
"""Saliency is estimated at this size."""
BICUBIC = Image.Resampling.BICUBIC


def place(carrier: Example, background: Images, height: int, width: int) -> Images:
    canvas = Image.fromarray(background).resize((width, height), BICUBIC)
    top, left = (round(side * (1 - CARRIER_SCALE) / 2) for side in (height, width))
    size = width - 2 * left, height - 2 * top
    inner = _by_alpha(carrier, size) or _by_saliency(carrier, size)
    window = _window(height, width).crop((left, top, width - left, height - top))
    canvas.paste(inner, (left, top), ImageChops.multiply(inner.getchannel("A"), window))
    return np.asarray(canvas)


def _by_alpha(carrier: Example, size: tuple[int, int]) -> Image.Image | None:
    """The opaque part of the carrier, made to fit the window, if the carrier has transparency."""
    if isinstance(carrier.source, Path) and carrier.source.suffix.lower() in (".jpg", ".jpeg"):
        return None  # Spares decoding a large photo in full.
    image = carrier.open()
    opaque = image.getchannel("A").point(lambda alpha: 255 * (alpha > 127))
    if opaque.getextrema() != (0, 255):
        return None
    room = tuple(max(1, round(side * (SOLID + CLEAR) / 2 / CARRIER_SCALE)) for side in size)
    whole = image.crop(opaque.getbbox())
    factor = min(room[0] / whole.width, room[1] / whole.height)
    fitted = whole.resize((max(1, round(whole.width * factor)), max(1, round(whole.height * factor))), BICUBIC)
    inner = Image.new("RGBA", size)
    inner.paste(fitted, ((size[0] - fitted.width) // 2, (size[1] - fitted.height) // 2))
    return inner


def _by_saliency(carrier: Example, size: tuple[int, int]) -> Image.Image:
    """The carrier, transparent where it looks like mere surroundings."""
    photo = Image.fromarray(carrier.pixels(size[1], size[0]))
    salient = _saliency(np.asarray(photo.resize((GRID, GRID), Image.Resampling.BILINEAR), np.float32))
    distance = _distance(GRID, GRID) * CARRIER_SCALE
    score = salient / salient.max() + 0.3 * (1 - distance / CLEAR)
    threshold = min(SALIENT, np.quantile(score, 1 - LEAST_KEPT))
    alpha = np.maximum((score - threshold) / 0.2 + 0.5, (CORE - distance) / 0.1 + 1).clip(0, 1)
    # A little more contrast and sharpness keep the object ahead of its new, busier surroundings.
    inner = ImageEnhance.Contrast(photo).enhance(1.1).filter(ImageFilter.UnsharpMask(min(size) / 150, 50, 0))
    inner.putalpha(Image.fromarray((alpha * 255).astype(np.uint8)).resize(size, BICUBIC))
    return inner


def _saliency(pixels: Array) -> Array:
    """High where the colour is rare on the border, and where every straight path from the border crosses an edge."""
    border = np.concatenate([pixels[0, ::2], pixels[-1, ::2], pixels[::2, 0], pixels[::2, -1]])
    squares = (pixels**2).sum(axis=2, keepdims=True) - 2 * pixels @ border.T + (border**2).sum(axis=1)
    rarity = np.sqrt(np.partition(squares, 3, axis=2)[..., 3].clip(0))
    barriers = []
    for turns in range(4):
        turned = np.rot90(pixels, turns)
        barriers.append(np.rot90((np.maximum.accumulate(turned) - np.minimum.accumulate(turned)).sum(axis=2), -turns))
    cues = sum(cue / (cue.mean() + 1) for cue in (rarity, np.min(barriers, axis=0)))
    ticks = np.arange(GRID)
    blur = np.exp(-0.5 * ((ticks[:, None] - ticks) / 1.2) ** 2)
    return blur @ np.sqrt(cues) @ blur + 1e-3


@functools.cache
def _window(height: int, width: int) -> Image.Image:
    return Image.fromarray((np.clip((CLEAR - _distance(height, width)) / (CLEAR - SOLID), 0, 1) * 255).astype(np.uint8))


@functools.cache
def _distance(height: int, width: int) -> Array:
    down, across = (np.abs((np.arange(side) + 0.5) * 2 / side - 1) for side in (height, width))
    return np.cbrt(down[:, None] ** 3 + across**3)
