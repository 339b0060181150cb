"""A loaded classifier, and the one calling convention that all of them follow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ptykit.errors import InputError
from ptykit.tensors import Array, Images

Sampler = Callable[[int, int], tuple[Images, Array | None]]
"""Up to 64 of the user's images at (height, width), with their labels if they have any."""


@dataclass(frozen=True)
class TorchModel:
    module: nn.Module
    """In eval mode, float32 and on the CPU. It takes one NCHW tensor and returns one tensor of scores."""
    architecture: str
    channels: int
    size: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    """On the 0-1 pixel scale, like `std`. None where unknown, or where the architecture's variants disagree."""
    std: tuple[float, ...] | None = None
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """One line for each choice made on the user's behalf."""


class Scores(nn.Module):
    """Takes the scores out of whatever a model returns."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensor) -> Tensor:
        return scores_in(self.model(batch))


def scores_in(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    if hasattr(output, "logits"):
        return output.logits
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(parts, list | tuple) and len(parts) == 1:
        return scores_in(parts[0])
    raise InputError(
        f"The model returns a {type(output).__name__} with no part named logits, so its scores are unknown; "
        "pass --arch FILE.py:CALLABLE for a model that returns the scores alone."
    )


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode on the CPU, and afterwards put every layer back as it was."""
    modes = [(layer, layer.training) for layer in module.modules()]
    places = [(tensor, tensor.data) for tensor in (*module.parameters(), *module.buffers()) if not tensor.is_cpu]
    try:
        # Modules made by torch.export refuse `eval()`.
        for layer, _ in modes:
            layer.training = False
        for tensor, data in places:
            tensor.data = data.cpu()
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training
        for tensor, data in places:
            tensor.data = data


def noise(count: int, shape: tuple[int, ...]) -> Tensor:
    """A batch that is the same on every run and leaves torch's own generator alone."""
    return torch.randn((count, *shape), generator=torch.Generator().manual_seed(count))
