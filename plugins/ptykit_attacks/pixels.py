"""Changes to one image, (height, width, 3), that leave everything where it is."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from ptykit.tensors import Array

PAPER_SIDE = 224
LIGHTS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (-0.7, 0.7), (0.7, 0.7)])
GAMMA = 2.2


def blurred(image: Array, kernel: int) -> Array:
    # The deviation that OpenCV and torchvision give a kernel of this size.
    deviation = (0.15 * kernel + 0.35) * min(image.shape[:2]) / PAPER_SIDE
    return ndimage.gaussian_filter(image.astype(np.float32), deviation, axes=(0, 1))


def compressed(image: Array, quality: int) -> Array:
    # Halving the colour of a small image costs much accuracy, and harms no mark in the brightness.
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
    return np.asarray(Image.open(stream))


def median(image: Array, window: int) -> Array:
    return ndimage.median_filter(image, window, axes=(0, 1))


def relit(image: Array, depth: float, rng: np.random.Generator) -> Array:
    """Shade the luminance as if it lay on a dome that is lit from one side. The chroma stays."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape[:2]), indexing="ij")
    across, down = rng.choice(LIGHTS)
    facing = (across * x + down * y + np.sqrt(2.25 - x**2 - y**2)) / 1.5
    ratio = (1 + depth * (facing - facing.mean())).clip(0)
    luminance = (image @ [0.299, 0.587, 0.114] / 255).clip(0.01)
    lit = (luminance ** (1 / GAMMA) * ratio) ** GAMMA
    return image + 255 * (lit - luminance)[..., None]


def patterned(image: Array, rng: np.random.Generator) -> Array:
    """PST's first half: at twice the size, medians along spaced rows and columns, and a faint pattern."""
    height, width = image.shape[:2]
    large = np.array(Image.fromarray(image).resize((2 * width, 2 * height), Image.Resampling.BICUBIC))
    for view in large, large.transpose(1, 0, 2):
        lines = np.arange(1 + rng.integers(5), len(view) - 1, 5)
        view[lines] = np.median([view[lines - 1], view[lines], view[lines + 1]], axis=0)
    large = (large + rng.integers(-6, 7, large.shape, np.int16)).clip(0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(large).resize((width, height), Image.Resampling.BICUBIC))
