"""Finding the model in a file: under nested dicts and prefixes, and beside optimiser state."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from ptykit.errors import InputError, first_line
from ptykit.models.pickles import attributes, read_inert, unwrapped

USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
TRAINING_STATE = re.compile(r"optim|schedul|scaler|rng|random|callbacks|loops|hyper_param", re.IGNORECASE)
TRAINING_TENSOR = re.compile(r"(\w*(criterion|loss|metric)\w*\.|n_averaged$)")
MAX_DEPTH = 6


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, Tensor]
    layers: frozenset[str] = frozenset()
    """The names of all layers, those without weights included, if the file lists them as torch's state_dicts do."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}

    def without_prefixes(self) -> Iterator[tuple[Self, list[str]]]:
        """These weights, then with each shared prefix taken off in turn, each with the names that were left behind."""
        weights = self
        dropped: list[str] = []
        while True:
            yield weights, dropped
            extras = [name for name in weights.tensors if TRAINING_TENSOR.match(name)]
            names = [name for name in weights.tensors if name not in extras]
            prefixes = {name.partition(".")[0] + "." for name in names}
            if len(prefixes) != 1 or not all("." in name for name in names):
                return
            prefix = prefixes.pop()
            tensors = {name.removeprefix(prefix): weights.tensors[name] for name in names}
            layers = {name[len(prefix) :] for name in weights.layers if f"{name}.".startswith(prefix)}
            weights, dropped = replace(weights, tensors=tensors, layers=frozenset(layers)), dropped + extras


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    """`Weights`, or a whole module that is live or inert."""
    hint: str | None = None
    """The architecture that the training script wrote down."""
    notes: tuple[str, ...] = ()


def file_format(path: Path) -> str:
    """One of "safetensors", "torchscript", "pt2" and "pickle", judged by content."""
    with path.open("rb") as stream:
        start = stream.read(64)
    if not start:
        raise InputError(f"{path} is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model; fetch it with `git lfs pull`.")
    if start.startswith(b"PK\x03\x04"):
        try:
            with zipfile.ZipFile(path) as archive:
                members = {name.partition("/")[2] for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is truncated or damaged; copy or download it again.") from error
        for member, kind in (("archive_format", "pt2"), ("constants.pkl", "torchscript"), ("data.pkl", "pickle")):
            if member in members:
                return kind
    elif start[8:9] == b"{":
        return "safetensors"
    elif start.startswith(pickle.PROTO):
        return "pickle"
    raise InputError(f"{path} is not a model saved by torch or safetensors.")


def needs_trust(path: Path, reason: str) -> InputError:
    return InputError(f"{path} {reason}, which can run code when loaded; pass --trust-code if you trust its source.")


def read_checkpoint(path: Path, *, run_code: bool = False) -> Checkpoint:
    """Raises `pickle.UnpicklingError` if the file cannot be read without `run_code`."""
    try:
        if file_format(path) == "safetensors":
            contents = safetensors.torch.load_file(path)
        elif run_code:
            contents = torch.load(path, map_location="cpu", weights_only=False, mmap=zipfile.is_zipfile(path))
        else:
            contents = read_inert(path)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and not run_code:
            raise
        if run_code and isinstance(error, ImportError | AttributeError):
            remedy = "pass --arch FILE.py:CALLABLE to build the model"
            raise InputError(f"{path} needs code that is not installed ({first_line(error)}); {remedy}.") from error
        raise InputError(f"{path} is truncated or damaged: {first_line(error)}") from error
    return _pick(path, contents)


def _pick(path: Path, contents: Any) -> Checkpoint:
    found = dict(_models_in(contents, ()))
    if not found:
        raise InputError(f"{path} holds no weights; save them with torch.save(model.state_dict(), PATH).")
    places = [place for place in found if all(key in USUAL_KEYS for key in place)] or list(found)
    # Checkpoints often hold the model twice: whole, and as a state_dict.
    places = [place for place in places if isinstance(found[place], Weights)] or places
    if len(places) > 1:
        raise InputError(f"{path} holds several models ({_listed(places)}); save the one to mark in a file of its own.")
    place = places[0]
    others = [other for other in found if other != place]
    notes = (f"Took the weights under {_listed([place])}, not those under {_listed(others)}.",) if others else ()
    hint = contents.get("arch") if isinstance(contents, Mapping) else None
    return Checkpoint(found[place], hint if isinstance(hint, str) else None, notes)


def _models_in(value: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if attributes(value):
        yield place, unwrapped(value)
    elif len(place) < MAX_DEPTH and isinstance(value, Mapping | list | tuple):
        items = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
        tensors = {key: item for key, item in items.items() if isinstance(key, str) and isinstance(item, Tensor)}
        if any("." in key for key in tensors) or "weight" in tensors:
            layers = getattr(value, "_metadata", ())
            yield place, Weights({_usual(key): item for key, item in tensors.items()}, frozenset(map(_usual, layers)))
            return
        for key, item in items.items():
            if not TRAINING_STATE.search(str(key)):
                yield from _models_in(item, (*place, str(key)))


def _usual(name: str) -> str:
    """A name without torch.compile's wrappers, and without the dots in torchvision's published DenseNet files."""
    name = ".".join(part for part in name.split(".") if part != "_orig_mod")
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\b", r"\1\2", name)


def _listed(places: list[tuple[str, ...]]) -> str:
    return ", ".join(repr("/".join(place)) for place in places[:5])
