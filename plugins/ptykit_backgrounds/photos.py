"""Choose scenes from the user's photos: keyed crops that are neither flat nor copies of each other."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ptykit.data import Example, sample_data
from ptykit.errors import InputError
from ptykit.tensors import Array, Images
from ptykit_backgrounds import grading, leaves

LISTED = 4096
"""How many photos of a collection are known by name."""
CANDIDATES = 64
"""How many are read to choose among."""
LEAST_STRUCTURE = 2.0
SAME = 0.7
"""Two photos whose shapes correlate more than this are near-duplicates."""
WHOLE = 200


@dataclass(frozen=True, eq=False)
class Crop:
    photo: Example
    pixels: Images
    structure: float
    signature: Array
    """Of the whole photo, so that two crops of one photo have the same."""

    def repeats(self, other: "Crop") -> bool:
        return any(np.vdot(self.signature, shapes) > SAME for shapes in (other.signature, other.signature[:, ::-1]))


class Collection:
    def __init__(self, path: Path, rng: np.random.Generator) -> None:
        self._path, self._rng = path.expanduser(), rng
        is_photo = self._path.is_file() and self._path.suffix.lower() not in (".npz", ".csv")
        seed = int(rng.integers(2**32))
        self.photos = [Example(self._path)] if is_photo else sample_data(self._path, LISTED, seed).examples
        self.taken: list[Crop] = []
        self._crops: dict[Example, Crop] = {}

    def best(self, photos: list[Example] | None = None) -> list[Crop]:
        """Those of some photos that could be taken next, the most structured first."""
        if photos is None:
            batches = (self.photos[start : start + CANDIDATES] for start in range(0, len(self.photos), CANDIDATES))
            return next(filter(None, map(self.best, batches)), [])
        unread = [photo for photo in photos if photo not in self._crops]
        with ThreadPoolExecutor(4) as pool:
            for photo, pixels in zip(unread, pool.map(lambda photo: photo.pixels(WHOLE, WHOLE), unread), strict=True):
                self._crops[photo] = _crop(photo, pixels, self._rng)
        detailed = (crop for photo in photos if (crop := self._crops[photo]).structure >= LEAST_STRUCTURE)
        fresh = (crop for crop in detailed if not any(map(crop.repeats, self.taken)))
        return sorted(fresh, key=lambda crop: -crop.structure)

    def take(self, choices: Iterable[Crop]) -> None:
        """The first, if there is one."""
        self.taken += list(choices)[:1]

    def scenes(self) -> Images:
        if not self.taken:
            raise InputError(f"{self._path} is too flat to serve as a background; use photos with detail all over")
        return np.stack([grading.lit(crop.pixels, self._rng) for crop in self.taken])


def _crop(photo: Example, pixels: Images, rng: np.random.Generator) -> Crop:
    side = WHOLE * rng.uniform(0.8, 0.95)
    left, top = rng.uniform(0, WHOLE - side, 2)
    crop = np.asarray(Image.fromarray(pixels).resize((leaves.SIDE,) * 2, box=(left, top, left + side, top + side)))
    shapes = grading.shapes(pixels)
    return Crop(photo, crop, grading.structure(crop), shapes / (np.linalg.norm(shapes) + 1e-6))
