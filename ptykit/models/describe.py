"""What a live module says about its own input."""

from typing import Any

import torch
from torch import nn

from ptykit.errors import InputError, first_line
from ptykit.models import index
from ptykit.models.model import Scores, TorchModel, evaluating, noise, scores_in
from ptykit.models.pickles import NeedsCode

USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 16, 48, 112, 160, 192, 24, 40, 56, 320, 448, 512)


def describe(module: nn.Module, name: str, shape: tuple[int, ...] | None = None) -> TorchModel:
    """Run a module to learn what it takes and returns. `shape` is its input's, if that is known."""
    module = module.float().cpu().eval()
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items() if isinstance(tensor, torch.Tensor)}
    stem = next((shape[1] for shape in shapes.values() if len(shape) == 4), None)
    size, mean, std = _published_input(module, shapes)
    if shape:
        size, trials = (shape[1], shape[2]), [shape]
    else:
        sizes = [size or (USUAL_SIDES[0],) * 2, *((side, side) for side in USUAL_SIDES)]
        widths = [stem] if stem and stem <= index.MAX_CHANNELS else [3, 1]
        trials = [(channels, *size) for size in dict.fromkeys(sizes) for channels in widths]

    (channels, height, width), output = _first_that_runs(module, trials)
    if not isinstance(output, torch.Tensor):
        scores_in(output)
        module = Scores(module).eval()
    notes: tuple[str, ...] = ()
    # A model that runs at the first size tried may run at any; one that refused it has shown its own.
    if (height, width) != trials[0][1:]:
        size = (height, width)
        notes = (f"Took {height}x{width} as the input size: it is the first usual one at which the model runs.",)
    mean, std = per_channel(mean, channels), per_channel(std, channels)
    return TorchModel(module, name, channels, size, mean, std, notes=notes)


def _published_input(module: nn.Module, shapes: index.Shapes) -> tuple[Any, Any, Any]:
    """The size, mean and deviation of a timm or torchvision model."""
    config = getattr(module, "pretrained_cfg", None)
    if config:
        return tuple(config.get("input_size", ())[1:]) or None, config.get("mean"), config.get("std")
    known = [entry for entry in index.matching(shapes) if entry.library == "torchvision"]
    if not known:
        return None, None, None
    return tuple(known[0].size), *index.agreed_normalisation(known)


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
