"""What a live module says about its own input."""

from typing import Any

import torch
from torch import nn

from ptykit.errors import InputError, first_line
from ptykit.models import index
from ptykit.models.model import Scores, TorchModel, evaluating, noise, scores_in
from ptykit.models.pickles import NeedsCode

USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)


def describe(module: nn.Module, name: str, shape: tuple[int, ...] | None = None) -> TorchModel:
    """Run a module once, to learn whether its scores need unpacking. `shape` is its input's, if that is known."""
    module = module.float().cpu()
    for layer in module.modules():
        layer.training = False
    state = module.state_dict()
    kernels = (tensor.shape[1] for tensor in state.values() if tensor.ndim == 4)
    stem = next((width for width in kernels if width <= index.MAX_CHANNELS), None)
    config = getattr(module, "pretrained_cfg", None) or {}
    known = [] if config else index.matching({key: tensor.shape for key, tensor in state.items()})[:1]
    size = shape[1:] if shape else config.get("input_size", ())[1:] or next((entry.size for entry in known), None)

    sizes = ([tuple(size)] if size else []) + [(side, side) for side in USUAL_SIDES]
    shapes = [shape] if shape else [(channels, *size) for channels in ([stem] if stem else [3, 1]) for size in sizes]
    working, output = _first_that_runs(module, shapes)
    if not isinstance(output, torch.Tensor):
        scores_in(output)
        module = Scores(module)
        module.training = False

    channels = working[0]
    # A model that runs at the first size tried may run at any; one that refused it has shown its own.
    is_own_size = bool(size) or working[1:] != sizes[0]
    pairs = [(config.get("mean"), config.get("std"))] if config else [p for e in known for p in e.normalisations]
    mean, std = pairs[0] if len(pairs) == 1 else (None, None)
    own_size = (working[1], working[2]) if is_own_size else None
    notes = () if (size and working[1:] == sizes[0]) or not own_size else (_size_note(own_size),)
    return TorchModel(
        module, name, channels, own_size, per_channel(mean, channels), per_channel(std, channels), None, notes
    )


def _size_note(size: tuple[int, int]) -> str:
    return (
        f"Took {size[0]}x{size[1]} as the input size, the first usual one at which the model runs; --size overrides it."
    )


def per_channel(values: Any, channels: int) -> tuple[float, ...] | None:
    return tuple(map(float, values)) if values is not None and len(values) == channels else None


def _first_that_runs(module: nn.Module, shapes: list[tuple[int, ...]]) -> tuple[tuple[int, ...], Any]:
    errors = []
    for shape in shapes:
        try:
            with evaluating(module):
                return shape, module(noise(1, shape))
        except NeedsCode:
            raise
        except Exception as error:
            errors.append(error)
    raise InputError(f"The model does not run on an image of shape {shapes[0]}: {first_line(errors[0])}")
