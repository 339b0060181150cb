"""Reading torch's pickles without running them.

Torch's restricted unpickler does the reading. Every name that it does not know becomes an `Inert` record of what the
file asked for, and library layers are then put together from those records without calling anything the file names.
"""

import importlib
import zipfile
from collections import OrderedDict
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._weights_only_unpickler import get_globals_in_pkl

LAYER_PACKAGES = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "timm.models.", "timm.layers.")
ACTIVATIONS = {
    "torch._C._nn.gelu": nn.functional.gelu,
    **{f"torch.nn.functional.{name}": getattr(nn.functional, name) for name in ("relu", "relu6", "silu", "hardswish")},
}
WRAPPERS = {
    "torch.nn.parallel.data_parallel.DataParallel": "module",
    "torch.nn.parallel.distributed.DistributedDataParallel": "module",
    "torch._dynamo.eval_frame.OptimizedModule": "_orig_mod",
}
LEGACY_PICKLES = 4
"""A pre-zip file opens with a magic number, a version, a description of the machine, and the saved object."""


class NeedsCode(Exception):
    """The file can only be loaded by running what it names."""


class Inert(list):
    """Stands in for an object of any class. It is a list because the unpickler appends to nothing else."""

    name = ""
    arguments: tuple = ()
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertMapping:
    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict(arguments[0] if arguments and isinstance(arguments[0], dict) else {})


def read_inert(path: Path) -> Any:
    zipped = zipfile.is_zipfile(path)
    if zipped:
        names = set(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    else:
        with path.open("rb") as stream:
            names = set().union(*(get_globals_in_pkl(stream) for _ in range(LEGACY_PICKLES)))
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)


def _stand_in(name: str) -> type:
    is_mapping = name.lower().endswith(("dict", "cfgnode", "munch")) and not name.startswith("torch.nn.")
    return type("Inert", (_InertMapping if is_mapping else Inert,), {"name": name})


def attributes(value: Any) -> dict[str, Any]:
    """The attributes of a live or inert module; nothing for any other value."""
    state = vars(value) if isinstance(value, nn.Module) else value.state if isinstance(value, Inert) else None
    return state if isinstance(state, dict) and "_modules" in state else {}


def unwrapped(module: Any) -> Any:
    """The model inside DataParallel and its kin."""
    name = module.name if isinstance(module, Inert) else f"{type(module).__module__}.{type(module).__name__}"
    return unwrapped(attributes(module)["_modules"][WRAPPERS[name]]) if name in WRAPPERS else module


def tensors_of(module: Any, prefix: str = "") -> dict[str, torch.Tensor]:
    """The state_dict of a live or inert module."""
    state = attributes(module)
    omitted = state.get("_non_persistent_buffers_set", ())
    own = {**state.get("_parameters", {}), **state.get("_buffers", {})}
    tensors = {prefix + name: tensor for name, tensor in own.items() if tensor is not None and name not in omitted}
    for name, child in state.get("_modules", {}).items():
        tensors |= tensors_of(child, f"{prefix}{name}.")
    return tensors


def revive(value: Any, revived: dict[int, Any]) -> Any:
    """Turn inert records into live torch, torchvision and timm layers. `revived` keeps shared layers shared."""
    if id(value) not in revived:
        if isinstance(value, Inert):
            revived[id(value)] = _revive_object(value, revived)
        elif isinstance(value, dict):
            revived[id(value)] = OrderedDict((key, revive(item, revived)) for key, item in value.items())
        elif type(value) in (list, tuple):
            revived[id(value)] = type(value)(revive(item, revived) for item in value)
        elif isinstance(value, type) and issubclass(value, Inert):
            revived[id(value)] = ACTIVATIONS.get(value.name) or _never_called(value.name)
        else:
            return value
    return revived[id(value)]


def _revive_object(record: Inert, revived: dict[int, Any]) -> Any:
    if record.name == "functools.partial":
        return _never_called(record.name)
    package, _, name = record.name.rpartition(".")
    kind = getattr(importlib.import_module(package), name) if f"{package}.".startswith(LAYER_PACKAGES) else None
    if not isinstance(kind, type) or not kind.__module__.startswith(LAYER_PACKAGES):
        raise NeedsCode(record.name)
    if issubclass(kind, Enum):
        return kind(*record.arguments)
    if not issubclass(kind, nn.Module):
        return _never_called(record.name)
    layer = revived[id(record)] = object.__new__(kind)
    layer.__setstate__(revive(record.state, revived))
    return layer


def _never_called(name: str) -> Any:
    """Layers keep the classes and factories that built them, and have no use for them afterwards."""

    def refuse(*arguments: Any, **options: Any) -> None:
        raise NeedsCode(name)

    return refuse
