"""Which torchvision and timm architectures a set of tensors fits, looked up without building any of them."""

import gzip
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

INDEX_FILE = "architectures.json.gz"
MAX_CHANNELS = 4
BATCH_COUNTER = "num_batches_tracked"

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Architecture:
    name: str
    """With its library, such as "timm:resnet18"."""
    options: dict[str, Any]
    """Arguments for the library's builder."""
    heads: list[str]
    """The layers whose width is the class count, the main one last."""
    stem: str | None
    """The weight whose second axis is the input's channels."""
    body: str
    """A digest of the names and shapes of the tensors outside the heads."""
    layout: str
    """A digest of the names of the layers outside the heads, those without weights included."""
    size: list[int]
    normalisations: list[list[list[float]]]
    """Each (mean, std) that published weights use."""

    @property
    def library(self) -> str:
        return self.name.partition(":")[0]

    @property
    def short_name(self) -> str:
        return self.name.partition(":")[2]


@cache
def architectures() -> tuple[Architecture, ...]:
    """Torchvision's come first, then timm's from the shortest name, so that plain models precede their variants."""
    entries = json.loads(gzip.decompress(files("ptykit_assets").joinpath(INDEX_FILE).read_bytes()))
    return tuple(Architecture(**entry) for entry in entries)


def matching(shapes: Shapes) -> list[Architecture]:
    """The architectures with these tensors, whatever their heads and input channels."""
    digests = {heads: body_digest(shapes, heads) for heads in {tuple(entry.heads) for entry in architectures()}}
    return [entry for entry in architectures() if digests[tuple(entry.heads)] == entry.body]


def agreed_normalisation(entries: Iterable[Architecture]) -> tuple[Any, Any]:
    """The mean and deviation, if all published weights of these architectures use the same."""
    pairs = {(tuple(mean), tuple(std)) for entry in entries for mean, std in entry.normalisations}
    return pairs.pop() if len(pairs) == 1 else (None, None)


def body_digest(shapes: Shapes, heads: Sequence[str]) -> str:
    names = [name for name in outside(shapes, heads) if not name.endswith(BATCH_COUNTER)]
    return _digest(f"{name}{_any_channels(tuple(shapes[name]))}" for name in names)


def layout_digest(layers: Iterable[str], heads: Sequence[str]) -> str:
    return _digest(outside(layers, heads))


def outside(names: Iterable[str], layers: Sequence[str]) -> list[str]:
    prefixes = tuple(f"{layer}." for layer in layers)
    return [name for name in names if not name.startswith(prefixes)]


def _any_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], 0, *shape[2:]) if len(shape) == 4 and shape[1] <= MAX_CHANNELS else shape


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()[:12]
