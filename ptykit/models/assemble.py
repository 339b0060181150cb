"""Putting weights into a model: all of them, or none."""

from typing import Any

import torch
from torch import nn

from ptykit.errors import InputError, first_line
from ptykit.models.checkpoint import Weights
from ptykit.models.index import BATCH_COUNTER, Architecture
from ptykit.models.skeleton import build_skeleton


class Misfit(InputError):
    """The weights belong to another model."""


def assemble(architecture: Architecture, weights: Weights) -> tuple[nn.Module, list[str]]:
    """The architecture with these weights, sized to their classes and channels, and notes on what was assumed."""
    # Some architectures have no head unless asked for one. Its width is set below.
    options = {**architecture.options, "num_classes": 1}
    channels = channels_of(architecture, weights)
    if architecture.library == "timm" and channels != 3:
        options["in_chans"] = channels
    try:
        module = build_skeleton(architecture.name, **options)
    except Exception as error:
        raise Misfit(f"The installed library cannot build {architecture.name}: {first_line(error)}") from error
    if architecture.library == "torchvision" and architecture.stem and channels != 3:
        stem: Any = module.get_submodule(architecture.stem.removesuffix(".weight"))
        stem.weight = nn.Parameter(torch.empty(stem.weight.shape[0], channels, *stem.weight.shape[2:]))
        stem.in_channels = channels

    tensors = dict(weights.tensors)
    notes = [note for head in architecture.heads for note in _fit_head(module, head, tensors, weights.layers)]
    fill(module, tensors, architecture.name)
    return module, notes


def channels_of(architecture: Architecture, weights: Weights) -> int:
    stem = weights.tensors.get(architecture.stem or "")
    return stem.shape[1] if stem is not None and stem.ndim == 4 else 3


def fill(module: nn.Module, tensors: dict[str, torch.Tensor], name: str) -> None:
    """Make the module use these tensors, without copying those that are already float32."""
    expected = module.state_dict()
    counters = {key: tensor for key, tensor in expected.items() if key.endswith(BATCH_COUNTER)}
    tensors = {key: tensor for key, tensor in tensors.items() if not key.endswith(BATCH_COUNTER)} | counters
    faults = {
        "missing": [key for key in expected if key not in tensors],
        "left over": [key for key in tensors if key not in expected],
        "of another shape": [key for key in expected if key in tensors and not _fits(tensors[key], expected[key])],
    }
    if any(faults.values()):
        summary = "; ".join(f"{len(keys)} {fault}, such as {keys[0]!r}" for fault, keys in faults.items() if keys)
        raise Misfit(f"The weights do not fit {name} ({summary}); pass --arch with the model that they belong to.")
    tensors = {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in tensors.items()}
    # Some layers need the version numbers that their own state_dict carries.
    expected.update(tensors)
    try:
        module.load_state_dict(expected, assign=True)
    except RuntimeError as error:
        raise Misfit(f"The weights do not load into {name}: {' '.join(str(error).split())[:300]}") from error
    module.eval()


def _fits(given: torch.Tensor, expected: torch.Tensor) -> bool:
    return nn.parameter.is_lazy(expected) or given.shape == expected.shape


def _fit_head(module: Any, head: str, tensors: dict[str, torch.Tensor], layers: frozenset[str]) -> list[str]:
    """Resize a head to the classes in `tensors`, and rename their last layer if its owner moved it."""
    given = [key.removesuffix(".weight") for key in tensors if key.startswith(f"{head}.") and key.endswith(".weight")]
    if len(given) > 1:
        raise Misfit(
            f"The head {head!r} has {len(given)} layers with weights, and the file does not say what lies between "
            "them; pass --arch FILE.py:CALLABLE to build the model."
        )
    own = next(key for key in module.state_dict() if key.startswith(f"{head}.")).rpartition(".")[0]
    layer: Any = module.get_submodule(own)
    if not given or tensors[f"{given[0]}.weight"].shape[1:] != layer.weight.shape[1:]:
        return []
    source = given[0]
    for part in ("weight", "bias"):
        tensor = tensors.pop(f"{source}.{part}", None)
        if tensor is not None:
            tensors[f"{own}.{part}"] = tensor
            setattr(layer, part, nn.Parameter(torch.empty(len(tensors[f"{own}.weight"]), *tensor.shape[1:])))
        elif layer.bias is not None:
            # Whether the layer never had one or the file lost it cannot be told.
            return []
    classes = len(tensors[f"{own}.weight"])
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", classes)
    module.num_classes = classes

    added = {name for name in layers if name.startswith(f"{head}.")} - dict(module.named_modules()).keys()
    parent, _, position = source.rpartition(".")
    if position.isdigit() and f"{parent}.{int(position) + 1}" in added:
        raise Misfit(
            f"The head {head!r} ends in a layer without weights, such as a softmax, and the file does not say which; "
            "pass --arch FILE.py:CALLABLE to build the model."
        )
    if source == own:
        return []
    return [f"Took {source!r} as the whole custom head, assuming only dropout or flattening around it."]
