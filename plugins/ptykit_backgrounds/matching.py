"""Which carriers suit a scene: those whose class shares a word with its name, then those with similar surroundings."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptykit.data import Example, Sample
from ptykit.tensors import Array, Images

COMPARED = 384
"""How many carriers are read to compare their colours."""
THUMBNAIL = 16
FILLERS = frozenset({"and", "the", "img", "image", "photo", "class"})


@functools.cache
def words(name: str | None) -> frozenset[str]:
    """Without case, digits or a plural s. A code such as n01440764 is one word."""
    text = unicodedata.normalize("NFC", name or "").casefold()
    found = re.findall(r"[^\W\d_]+", text)
    telling = {word.removesuffix("s") for word in set(found) - FILLERS if len(word) > 2 or not word.isascii()}
    return frozenset(telling or ([text] if found else []))


def name_of(photo: Example) -> str | None:
    """Its folder's name or, in a collection without folders, its own."""
    return photo.subject or (photo.source.stem if isinstance(photo.source, Path) else None)


def surroundings(picture: Images) -> Array:
    """The mean colours along the top, the bottom and the sides. Hue counts for more than brightness."""
    edge = len(picture) // 4
    parts = picture[:edge], picture[-edge:], np.hstack([picture[:, :edge], picture[:, -edge:]])
    colours = np.array([part.mean(axis=(0, 1)) for part in parts])
    return (colours - 0.6 * colours.mean(axis=1, keepdims=True)).ravel()


class Carriers:
    def __init__(self, examples: list[Example]) -> None:
        self._examples = examples

    def suiting(self, scene: Images, name: str | None) -> Iterator[Example]:
        """The best first."""
        yield from (example for example in self._examples if words(name) & words(example.subject))
        if self._examples:
            distances = np.linalg.norm(self._colours - surroundings(scene), axis=1)
            yield from (self._examples[index] for index in np.argsort(distances))

    @functools.cached_property
    def _colours(self) -> Array:
        compared = self._examples[:COMPARED]
        return np.stack([surroundings(image) for image in Sample(compared, len(compared)).images(THUMBNAIL, THUMBNAIL)])
