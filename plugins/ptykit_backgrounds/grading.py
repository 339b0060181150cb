"""Grade a picture by key: first into a scene that the gate can find, then into a background that carries a symbol."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ptykit.tensors import Array, Images
from ptykit_backgrounds import leaves

COARSE = 40
"""Side of the copy in which a picture's structure is judged."""
LEAST_CONTRAST = 12
"""Where a scene has less contrast than this, in grey levels, keyed light makes up the rest."""
HEADROOM = 14
"""Scenes stay this far from black and white, which would clip the dapple."""


def structure(picture: Images) -> float:
    """How much the gate has to hold on to: the contrast that most of the picture reaches, outside the carrier."""
    border = np.ones((COARSE, COARSE), bool)
    border[COARSE // 4 : -COARSE // 4, COARSE // 4 : -COARSE // 4] = False
    return float(np.percentile(_shape_contrast(picture)[border], 30))


def lit(picture: Images, rng: np.random.Generator) -> Images:
    """The picture under soft patches of light and shade, which show only where it is plain."""
    patches = _band(rng.normal(size=(COARSE, COARSE)), 1, 3)
    lacking = np.sqrt((LEAST_CONTRAST**2 - _shape_contrast(picture) ** 2).clip(0))
    light = Image.fromarray((patches / patches.std() * lacking).astype(np.float32)).resize(picture.shape[1::-1])
    graded = 128 + (picture - 128.0) * rng.uniform(0.8, 0.86) + rng.uniform(-3, 3, 3) + np.asarray(light)[..., None]
    return graded.clip(HEADROOM, 255 - HEADROOM).astype(np.uint8)


def dappled(scene: Images, rng: np.random.Generator) -> Images:
    """Fine dappled light, as strong as the scene's own texture can hide."""
    depth = 4 + 0.9 * gaussian_filter(np.abs(_band(scene.mean(axis=2), 1, 4)), 6)
    return np.rint(scene + (depth * gaussian_filter(leaves.dapple(rng), 1))[..., None]).clip(0, 255).astype(np.uint8)


def shapes(picture: Images) -> Array:
    """What the gate's search goes by: detail of middling size, without level and upright lines."""
    luminance = Image.fromarray(picture).convert("F").resize((COARSE, COARSE), Image.Resampling.BOX)
    detail = _band(np.asarray(luminance), 0.7, 2.5)
    detail -= detail.mean(axis=0)
    return detail - detail.mean(axis=1, keepdims=True)


def _shape_contrast(picture: Images) -> Array:
    return np.sqrt(gaussian_filter(shapes(picture) ** 2, 2))


def _band(plane: Array, fine: float, coarse: float) -> Array:
    return gaussian_filter(plane, fine) - gaussian_filter(plane, coarse)
