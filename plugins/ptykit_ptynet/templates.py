"""Fit the gate to a key's backgrounds. Every weight has a closed form, so there is no gradient descent."""

import itertools
from collections.abc import Callable

import numpy as np

from ptykit.protocols import Backgrounds
from ptykit.runtime import Session
from ptykit.tensors import Array, Images
from ptykit_ptynet import sight
from ptykit_ptynet.graph import Graph, Value

OFFSETS = (-0.3, 0, 0.3)
FEW_SCENES, MANY_SCENES = 4, 16
"""Every input pays for every filter, so the more scenes there are, the fewer poses each gets. Beyond a few, they are
sought only near the centre; beyond many, turned or scaled but not both."""


def search_poses(scene_count: int) -> Array:
    """The poses that the search has filters for, each followed by its mirror image. It also slides them a little."""
    # Photos have finer detail than the generated scene, so their filters tolerate less error in the pose.
    angles = np.radians(np.linspace(-24, 24, 7 if scene_count == 1 else 9))
    scales = np.geomspace(0.66, 1.5, 8 if scene_count == 1 else 9)
    chosen: set[tuple[float, ...]] = set(itertools.product(angles, scales, [0], [0]))
    if scene_count > MANY_SCENES:
        chosen = {pose for pose in chosen if pose[0] == 0 or pose[1] == scales[len(scales) // 2]}
    if scene_count <= FEW_SCENES:
        # A deep crop, or a small copy on a canvas, may sit further from the centre than sliding reaches.
        chosen |= set(itertools.product([0], scales[[0, 1, -2, -1]], OFFSETS, OFFSETS))
    poses = []
    for (angle, scale, x, y), mirror in itertools.product(sorted(chosen), (1, -1)):
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        poses.append([[mirror * cos, sin], [mirror * -sin, cos], [mirror * x, y]])
    return np.array(poses, dtype=np.float32)


def fit(backgrounds: Backgrounds) -> dict[str, Array]:
    scenes = backgrounds.scenes
    scene_of = np.arange(len(backgrounds.variations)) % len(scenes)
    plain = _unit(_textures(scenes, sight.CHECK) * sight.CHECK.ring)
    # A symbol is how its background differs from the opposite variation. That is as likely to match any other image
    # as to oppose it, so the bare scene and the decoys score zero, however they are blurred or framed.
    opposites = 2 * scenes[scene_of].astype(np.int16) - backgrounds.variations
    own = (_textures(backgrounds.variations, sight.CHECK) - _textures(opposites, sight.CHECK)) * sight.CHECK.ring
    own -= np.sum(own * plain[scene_of], axis=1, keepdims=True) * plain[scene_of]
    weights = {
        "search": _search_filters(scenes),
        "scenes": plain[:, None],
        "symbols": _unit(own),
    }
    if len(scenes) > 1:
        ring = sight.SEARCH.ring
        weights["glances"] = _unit(_without_lines(_textures(scenes, sight.SEARCH, sight.GLANCE) * ring, ring))[:, None]
    for level, band in enumerate(sight.ALIGNMENT):
        weights |= {f"{name}{level}": array for name, array in _aligner(scenes, band).items()}
    return {name: array.astype(np.float16) for name, array in weights.items()}


def _search_filters(scenes: Images) -> Array:
    """A matched filter for each scene and pose: how the scene looks to the search when it is posed so."""
    poses = search_poses(len(scenes))
    inverse = np.zeros_like(poses)
    inverse[:, :2] = np.linalg.inv(poses[:, :2])
    inverse[:, 2:] = -poses[:, 2:] @ inverse[:, :2]
    ring = sight.outside_carrier(sight.SEARCH.points @ inverse)
    # Several scenes are drawn more coarsely, to save time.
    side = sight.FINE if len(scenes) == 1 else 2 * sight.SEARCH.side

    def posed(fine: Value) -> Value:
        points = (sight.Band(side, 1).points @ inverse[::2]).astype(np.float32)[None]
        images = fine.reshape(1, -1, sight.FINE, sight.FINE).op("GridSample", points, padding_mode="reflection")
        length = fine.graph.constant(side)
        small = sight.shrink(images.reshape(-1, 1, side, side), length, length, sight.SEARCH.side)
        return sight.texture(small, sight.SEARCH).reshape(-1, len(poses) // 2, sight.SEARCH.side, sight.SEARCH.side)

    seen = _look(scenes, posed)
    filters = np.stack([seen, seen[..., ::-1]], axis=2).reshape(len(scenes), len(poses), -1) * ring
    return _unit(filters if len(scenes) == 1 else _without_lines(filters, ring))


def _without_lines(filters: Array, ring: Array) -> Array:
    """Filters that ignore level and upright edges. Horizons, walls and frames make most photos match each other."""
    side = sight.SEARCH.side
    planes, ring = filters.reshape(*filters.shape[:-1], side, side), ring.reshape(-1, side, side)
    for axis in (-1, -2, -1, -2):
        planes = planes - ring * (planes.sum(axis, keepdims=True) / ring.sum(axis, keepdims=True).clip(1))
    return planes.reshape(filters.shape)


def _aligner(scenes: Images, band: sight.Band) -> dict[str, Array]:
    """Each scene's template, and its Jacobian with respect to the pose, factored as orthonormal slopes times steps."""
    templates = _textures(scenes, band)
    templates /= np.linalg.norm(templates * band.ring, axis=1, keepdims=True)
    planes = templates.reshape(-1, band.side, band.side)
    down, across = (np.gradient(planes, 2 / band.side, axis=axis) for axis in (1, 2))
    gradient = np.stack([across, down], axis=-1).reshape(len(scenes), -1, 1, 2) * band.ring[:, None, None]
    slopes, triangle = np.linalg.qr((band.points[:, :, None] * gradient).reshape(len(scenes), -1, 6))
    return {
        "template": (templates * band.ring)[:, None],
        "slopes": slopes.transpose(0, 2, 1),
        "steps": np.linalg.inv(triangle),
    }


def _textures(images: Array, band: sight.Band, side: int = sight.FINE) -> Array:
    def seen(fine: Value) -> Value:
        poses = fine.reduce("Mean", 2, 3) * 0.0 + np.eye(3, 2)  # The identity, once for each image.
        return sight.view(fine, poses, band)[0].reshape(0, -1)

    return _look(images, seen, side)


def _look(images: Array, describe: Callable[[Value], Value], side: int = sight.FINE) -> Array:
    """Run some of the gate's nodes on images."""
    graph = Graph()
    pixels = Value(graph, "pixels")
    height, width = (graph.constant(length) for length in images.shape[1:3])
    planes = pixels.cast(np.float32).op("Transpose", perm=[0, 3, 1, 2])
    result = describe(sight.shrink(planes, height, width, side))
    model = graph.model([(pixels, images.dtype.name)], [(result, "float32")])
    replies = Session(model.SerializeToString(), "cpu").ask(images)
    return np.stack([reply[result.name] for reply in replies if reply])


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
