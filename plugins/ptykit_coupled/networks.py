"""Small auxiliary networks, for images of any size."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptykit.data import Example
from ptykit.training.trainer import Trainer, to_pixels

WIDTH = 8
LOGO_CELLS = 5
DETAIL_GAIN = 16

Module = TypeVar("Module", bound=nn.Module)


def seeded(make: Callable[[], Module], trainer: Trainer) -> Module:
    """Initialised from the trainer, since torch's global generator is the caller's."""
    with torch.device("meta"):
        module = make()
    module.to_empty(device=trainer.device)
    for tensor in module.parameters():
        reach = math.sqrt(6 / tensor[0].numel()) if tensor.ndim > 1 else 0.1
        tensor.data.copy_((2 * trainer.uniform(*tensor.shape) - 1) * reach)
    return module


def _convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.LeakyReLU(0.2))


class UNet(nn.Module):
    """One level down and up again. Its output is unbounded."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.first = _convolution(before, WIDTH)
        self.lower = nn.Sequential(_convolution(WIDTH, 2 * WIDTH, 2), nn.Conv2d(2 * WIDTH, 4 * WIDTH, 3, 1, 1))
        self.last = nn.Conv2d(2 * WIDTH, after, 3, 1, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        near = self.first(2 * pixels - 1)
        far = functional.pixel_shuffle(self.lower(near), 2)[:, :, : near.shape[2], : near.shape[3]]
        return self.last(torch.cat([near, far], 1))


class Detail(nn.Module):
    """What differs from its neighbours, amplified. A faint pattern is then found in a few steps of training."""

    def forward(self, pixels: Tensor) -> Tensor:
        return (DETAIL_GAIN * (pixels - functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False))).tanh()


def discriminator() -> nn.Module:
    layers = _convolution(3, WIDTH, 2), _convolution(WIDTH, 2 * WIDTH, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(Detail(), *layers, nn.Linear(2 * WIDTH, 1))


def revealer() -> nn.Module:
    layers = _convolution(3, 2 * WIDTH), _convolution(2 * WIDTH, 2 * WIDTH)
    return nn.Sequential(Detail(), *layers, nn.Conv2d(2 * WIDTH, 3, 3, 1, 1))


def classifier(classes: int) -> nn.Module:
    layers = [_convolution(before, after, 2) for before, after in ((3, 16), (16, 32), (32, 64))]
    return nn.Sequential(nn.AdaptiveAvgPool2d(32), *layers, nn.Flatten(), nn.Linear(64 * 4 * 4, classes))


def logo_of(path: str | None, size: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Pixels, as a batch of one: the file's or, without one, random black and white cells."""
    if path:
        return to_pixels(torch.tensor(Example(Path(path).expanduser()).pixels(*size))[None])
    cells = torch.tensor(rng.permutation(LOGO_CELLS**2) % 2).reshape(1, 1, LOGO_CELLS, LOGO_CELLS)
    return functional.interpolate(cells.float(), size).repeat(1, 3, 1, 1)
