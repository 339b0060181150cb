"""A toy task with a real, trainable network: the class of a picture is which of ten smooth patterns it shows."""

import copy
import functools
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ptykit.convention import Convention
from ptykit.models.export import export_onnx
from ptykit.tensors import Array, Images

SIDE, CLASSES = 16, 10
CONVENTION = Convention(SIDE, SIDE)


def pictures(count: int, seed: int = 0) -> tuple[Images, Array]:
    """Images and their labels. Each class has three looks."""

    def fields(rng: np.random.Generator, count: int) -> Array:
        coarse = torch.tensor(rng.normal(size=(count, 3, 5, 5)))
        return nn.functional.interpolate(coarse, SIDE, mode="bicubic").permute(0, 2, 3, 1).numpy()

    rng = np.random.default_rng(seed + 1)
    looks = rng.permutation(count) % (3 * CLASSES)
    images = 128 + 45 * fields(np.random.default_rng(0), 3 * CLASSES)[looks] + 12 * fields(rng, count)
    return images.clip(0, 255).astype(np.uint8), looks % CLASSES


def save_data(path: Path, count: int = 600, seed: int = 0, labelled: bool = True) -> Path:
    images, labels = pictures(count, seed)
    np.savez(path, allow_pickle=False, images=images, **({"labels": labels} if labelled else {}))
    return path


def untrained() -> nn.Module:
    def block(before: int, after: int) -> tuple[nn.Module, ...]:
        return nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()

    head = nn.Flatten(), nn.Linear(24 * 16, 96), nn.ReLU(), nn.Linear(96, CLASSES)
    return nn.Sequential(*block(3, 12), *block(12, 24), *head)


@functools.cache
def _trained(seed: int) -> nn.Module:
    images, labels = pictures(2560, 100 + seed)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        optimiser = torch.optim.Adam((network := untrained()).parameters(), 0.005)
        for batch, truths in zip(
            torch.tensor(CONVENTION.encode(images)).split(32), torch.tensor(labels).split(32), strict=True
        ):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(batch), truths).backward()
            optimiser.step()
    return network.eval()


def module(seed: int = 0) -> nn.Module:
    """Seeds give independently trained models."""
    return copy.deepcopy(_trained(seed))


def save_model(path: Path, seed: int = 0) -> Path:
    export_onnx(module(seed), (3, SIDE, SIDE), path)
    return path
