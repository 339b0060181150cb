"""Fit the gate to a key's backgrounds. Every weight has a closed form, so there is no gradient descent."""

import itertools
from collections.abc import Callable

import numpy as np

from ptykit.protocols import Backgrounds
from ptykit.runtime import Session
from ptykit.tensors import Array, Images
from ptykit_ptynet import sight
from ptykit_ptynet.graph import Graph, Value

ANGLES = np.radians(np.linspace(-24, 24, 7))
SCALES = np.geomspace(0.66, 1.5, 8)
OFFSETS = (-0.3, 0, 0.3)


def search_poses() -> Array:
    """The poses that the search has filters for. It also slides each filter by a few pixels."""
    centred = itertools.product(ANGLES, SCALES, [0], [0])
    # A deep crop, or a small copy on a canvas, may sit further from the centre than sliding reaches.
    aside = itertools.product([0], SCALES[[0, 1, -2, -1]], OFFSETS, OFFSETS)
    poses = []
    for (angle, scale, x, y), mirror in itertools.product(sorted({*centred, *aside}), (1, -1)):
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        poses.append([[mirror * cos, mirror * sin], [-sin, cos], [x, y]])
    return np.array(poses, dtype=np.float32)


def fit(backgrounds: Backgrounds) -> dict[str, Array]:
    scenes = backgrounds.scenes
    scene_of = np.arange(len(backgrounds.variations)) % len(scenes)
    plain = _unit(_textures(scenes, sight.CHECK) * sight.CHECK.ring)
    varied = _textures(backgrounds.variations, sight.CHECK) * sight.CHECK.ring
    # A symbol is only what sets its background apart from the scene, so the bare scene and the decoys score zero.
    own = varied - np.sum(varied * plain[scene_of], axis=1, keepdims=True) * plain[scene_of]
    weights = {
        "search": np.stack([_search_filters(scene) for scene in scenes]),
        "scenes": plain[:, None],
        "symbols": _unit(own),
    }
    for level, band in enumerate(sight.ALIGNMENT):
        weights |= {f"{name}{level}": array for name, array in _aligner(scenes, band).items()}
    return {name: array.astype(np.float16) for name, array in weights.items()}


def _search_filters(scene: Images) -> Array:
    """A matched filter for each pose: how the scene looks to the search when it is posed so."""
    poses = search_poses()
    inverse = np.zeros_like(poses)
    inverse[:, :2] = np.linalg.inv(poses[:, :2])
    inverse[:, 2:] = -poses[:, 2:] @ inverse[:, :2]
    side = sight.FINE

    def posed(fine: Value) -> Value:
        points = (sight.Band(side, 1).points @ inverse).astype(np.float32)[None]
        images = fine.op("GridSample", points, padding_mode="reflection").reshape(-1, 1, side, side)
        length = fine.graph.constant(side)
        return sight.texture(sight.shrink(images, length, length, sight.SEARCH.side), sight.SEARCH).reshape(1, -1)

    filters = _look(scene[None], posed).reshape(len(poses), -1)
    return _unit(filters * sight.outside_carrier(sight.SEARCH.points @ inverse))


def _aligner(scenes: Images, band: sight.Band) -> dict[str, Array]:
    """Each scene's template, and its Jacobian with respect to the pose, factored as orthonormal slopes times steps."""
    templates = _textures(scenes, band)
    templates /= np.linalg.norm(templates * band.ring, axis=1, keepdims=True)
    down, across = np.gradient(templates.reshape(-1, band.side, band.side), 2 / band.side, axis=(1, 2))
    gradient = np.stack([across, down], axis=-1).reshape(len(scenes), -1, 1, 2) * band.ring[:, None, None]
    slopes, triangle = np.linalg.qr((band.points[:, :, None] * gradient).reshape(len(scenes), -1, 6))
    return {
        "template": (templates * band.ring)[:, None],
        "slopes": slopes.transpose(0, 2, 1),
        "steps": np.linalg.inv(triangle),
    }


def _textures(images: Images, band: sight.Band) -> Array:
    def seen(fine: Value) -> Value:
        poses = fine.reduce("Mean", 2, 3) * 0.0 + np.eye(3, 2)  # The identity, once for each image.
        return sight.view(fine, poses, band)[0].reshape(0, -1)

    return _look(images, seen)


def _look(images: Images, describe: Callable[[Value], Value]) -> Array:
    """Run some of the gate's nodes on images."""
    graph = Graph()
    pixels = Value(graph, "pixels")
    height, width = (graph.constant(length) for length in images.shape[1:3])
    planes = pixels.cast(np.float32).op("Transpose", perm=[0, 3, 1, 2])
    result = describe(sight.shrink(planes, height, width, sight.FINE))
    model = graph.model([(pixels, "uint8")], [(result, "float32")])
    replies = Session(model.SerializeToString(), "cpu").ask(images)
    return np.stack([reply[result.name] for reply in replies if reply])


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
