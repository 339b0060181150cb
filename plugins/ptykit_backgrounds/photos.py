"""Turn photos into scenes, and scenes into keyed backgrounds. An unaltered photo carries no symbol."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ptykit.data import Example, sample_data
from ptykit.errors import InputError
from ptykit.tensors import Array, Images
from ptykit_backgrounds import leaves

CANDIDATES = 64
LEAST_STRUCTURE = 2.0


def scenes_from(path: Path, count: int, rng: np.random.Generator) -> Images:
    """Keyed crops of up to `count` photos, the most structured first."""
    examples = [Example(path)] if path.is_file() else sample_data(path, CANDIDATES, int(rng.integers(2**32))).examples
    crops = sorted((_crop(example, rng) for example in examples), key=_structure, reverse=True)
    if _structure(crops[0]) < LEAST_STRUCTURE:
        raise InputError(f"{path} is too flat to serve as a background; use photos with detail all over")
    return np.stack([crop for crop in crops[:count] if _structure(crop) >= LEAST_STRUCTURE])


def grade(scene: Images, rng: np.random.Generator) -> Images:
    """Dappled light, as strong as the photo's own texture can hide."""
    depth = 3 + 0.8 * gaussian_filter(_contrast(scene, 1, 4), 6)
    return np.clip(scene + (depth * gaussian_filter(leaves.dapple(rng), 1))[..., None], 0, 255).astype(np.uint8)


def _crop(photo: Example, rng: np.random.Generator) -> Images:
    whole = 2 * leaves.SIDE
    side = whole * rng.uniform(0.8, 0.95)
    left, top = rng.uniform(0, whole - side, 2)
    image = Image.fromarray(photo.pixels(whole, whole))
    return np.asarray(image.resize((leaves.SIDE,) * 2, box=(left, top, left + side, top + side)))


def _structure(scene: Images) -> float:
    return float(np.percentile(_contrast(scene, 2.5, 9), 40))


def _contrast(scene: Images, fine: float, coarse: float) -> Array:
    luminance = scene.mean(axis=2)
    return np.abs(gaussian_filter(luminance, fine) - gaussian_filter(luminance, coarse))
