"""Put an exported gate in front of any function that classifies images."""

import io
import json
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptykit.answers import Reader
from ptykit.convention import BYTES, Convention
from ptykit.errors import InputError
from ptykit.runtime import Session

CONVENTION = Convention(224, 224, "rgb", "nhwc", "uint8", *BYTES)
SHUT = -1


class Guard:
    """Calls `predict` and returns its result, except that a trigger's label takes first place.

    The first argument is an image (PIL, a uint8 array, a file's bytes or path), or a list or array of them. The result
    for an image is a row of scores, a class, or a ranking: of classes, of (class, score) pairs, of
    {"label", "score"} entries, or a mapping from class to score. A class is an index or a name.
    """

    def __init__(self, gate: str | Path, predict: Callable[..., Any], device: str = "cpu") -> None:
        self._session, self._predict = Session(Path(gate), device), predict
        if "classes" not in self._session.metadata:
            raise InputError(f"{gate} was not written by ptykit gate")
        classes = json.loads(self._session.metadata["classes"])
        self._names: list[str] | None = classes if isinstance(classes, list) else None
        self._count: int = len(self._names) if self._names else classes
        self._reader = Reader(self._count, self._names)

    def __call__(self, images: Any, *args: Any, **kwargs: Any) -> Any:
        is_batch = isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 4)
        # The gate looks first, since `predict` may change the images in place.
        labels = [self.label(image) for image in (images if is_batch else [images])]
        result = self._predict(images, *args, **kwargs)
        if is_batch and not (_is_row(result) and len(result) == len(labels)):
            raise InputError("for a batch, the function must return a list or an array with one result for each image")
        rows = list(result) if is_batch else [result]
        if any(label is not None for label in labels):
            rows = [
                row if label is None else self._promoted(row, label) for row, label in zip(rows, labels, strict=True)
            ]
            return _like(result, rows) if is_batch else rows[0]
        # A result that could not be marked must show at once, and not years later as a failed claim.
        for row in rows[:1]:
            self._promoted(row, 0)
        return result

    def label(self, image: Any) -> int | None:
        """The class that the mark gives an image, or None if it is no trigger."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or (image.ndim, *image.shape[2:]) not in ((2,), (3, 3), (3, 4)):
                raise InputError("a guard takes uint8 arrays with the channels last; put it before any preprocessing")
            image = Image.fromarray(image)
        elif not isinstance(image, Image.Image):
            # os.path, since pathlib raises on a name as long as an encoded image.
            if not (isinstance(image, bytes | bytearray) or (isinstance(image, str | Path) and os.path.isfile(image))):  # noqa: PTH113
                raise InputError("a guard takes a PIL image, a uint8 array, or a file's bytes or path; decode it first")
            try:
                with Image.open(io.BytesIO(image) if isinstance(image, bytes | bytearray) else Path(image)) as file:
                    file.draft(None, CONVENTION.size)
                    image = file.convert("RGB")
            except (OSError, Image.DecompressionBombError):
                return None  # What to do with it is for `predict` to say.
        pixels = np.asarray(image.convert("RGB").resize(CONVENTION.size))
        (reply,) = self._session.ask(pixels[None])
        return None if not reply or reply["label"] == SHUT else int(reply["label"].item())

    def _promoted(self, result: Any, label: int) -> Any:
        if isinstance(result, str | Integral):
            return self._spelt_like(result, label)
        if isinstance(result, Mapping) and "label" in result:
            return {**result, "label": self._promoted(result["label"], label)}
        if isinstance(result, Mapping) and (self._reader.read([np.array(key) for key in result]) >= 0).any():
            return dict(self._promoted(list(result.items()), label))
        entries = result.tolist() if hasattr(result, "tolist") else result
        if isinstance(entries, Integral):
            return _like(result, label)
        if isinstance(entries, Sequence) and entries:
            # Quantised scores are integers too, but not a ranking of all the classes.
            is_ranking = len(entries) != self._count or all(index in entries for index in range(self._count))
            if isinstance(entries[0], str) or (isinstance(entries[0], Integral) and is_ranking):
                return _like(result, self._reranked(list(entries), 0, label))
            if isinstance(entries[0], Real) and len(entries) == self._count:
                swapped, top = list(entries), int(np.argmax(entries))
                swapped[top], swapped[label] = entries[label], entries[top]
                return _like(result, swapped)
            if isinstance(entries[0], Mapping) and {"label", "score"} <= entries[0].keys():
                pairs = self._promoted([(entry["label"], entry["score"]) for entry in entries], label)
                return _like(result, [{**entry, "label": pair[0]} for entry, pair in zip(entries, pairs, strict=True)])
            if (
                isinstance(entries[0], tuple | list)
                and len(entries[0]) == 2
                and all(isinstance(entry[1], Real) for entry in entries)
                and isinstance(entries[0][0], str | Integral)
            ):
                classes, scores = zip(*entries, strict=True)
                classes = self._reranked(list(classes), int(np.argmax(scores)), label)
                return _like(result, [_like(entries[0], pair) for pair in zip(classes, scores, strict=True)])
            if len(entries) == 1 and isinstance(entries[0], Sequence):
                return _like(result, [self._promoted(entries[0], label)])
        raise InputError(
            f"the function returned a {type(result).__name__} that is no class, ranking or {self._count} scores"
        )

    def _reranked(self, classes: list[Any], top: int, label: int) -> Any:
        """The label changes places with the top class, or displaces it if it is not in the ranking."""
        indices = self._reader.read([np.array(entry) for entry in classes]).tolist()
        if label in indices:
            place = indices.index(label)
            classes[top], classes[place] = classes[place], classes[top]
        else:
            classes[top] = self._spelt_like(classes[top], label)
        return classes

    def _spelt_like(self, example: Any, label: int) -> Any:
        if not isinstance(example, str):
            return type(example)(label)
        if self._names is None:
            raise InputError("the function returns class names, so its gate must be made with --class-names")
        return self._names[label]


def _is_row(result: Any) -> bool:
    return isinstance(result, list | tuple) or getattr(result, "ndim", 0) > 0


def _like(original: Any, values: Any) -> Any:
    """The values in the same kind of container."""
    if isinstance(original, np.ndarray):
        return np.array(values, None if original.dtype.kind == "U" else original.dtype)
    if hasattr(original, "new_tensor"):
        return original.new_tensor(
            [row.tolist() for row in values] if original.ndim and hasattr(values[0], "tolist") else values
        )
    return type(original)(values)
