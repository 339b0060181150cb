"""Train a small CNN on Fashion-MNIST, and write it with the data in parts that do not overlap.

    python examples/fashion.py IDX_FOLDER OUT

IDX_FOLDER holds the four files of Fashion-MNIST (Xiao et al. 2017, MIT licence). Debian: dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ptykit.models.export import export_onnx
from ptykit.training.trainer import Trainer

OWNER_IMAGES = 30_000


def cnn(width: int = 16) -> nn.Module:
    """It takes grey pixels from 0 to 1."""

    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]

    head = nn.Flatten(), nn.Linear(2 * width * 49, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*block(1, width), *block(width, 2 * width), *head)


def trained(data: Path, seed: int, steps: int = 2500, width: int = 16, start: nn.Module | None = None) -> nn.Module:
    """From scratch, unless there is a model to `start` from."""
    torch.manual_seed(seed)
    model, trainer, arrays = start or cnn(width), Trainer(seed, "cpu"), np.load(data)
    images, labels = torch.tensor(arrays["images"])[:, None] / 255, torch.tensor(arrays["labels"]).long()
    model.to(memory_format=torch.channels_last).train()

    def loss() -> torch.Tensor:
        chosen = trainer.choose(len(images), 64)
        return nn.functional.cross_entropy(model(images[chosen]), labels[chosen])

    trainer.fit(model.parameters(), loss, steps=steps, rate=0.003, decay=0.05, description="Training")
    return model.to(memory_format=torch.contiguous_format).eval()


def write_data(source: Path, folder: Path) -> None:
    def read(part: str) -> tuple[np.ndarray, np.ndarray]:
        images, labels = (gzip.decompress(next(source.glob(f"{part}-{kind}*")).read_bytes()) for kind in ("im", "la"))
        return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)

    folder.mkdir(parents=True, exist_ok=True)
    images, labels = read("train")
    np.savez(folder / "owner.npz", images=images[:OWNER_IMAGES], labels=labels[:OWNER_IMAGES])
    np.savez(folder / "thief.npz", images=images[OWNER_IMAGES:], labels=labels[OWNER_IMAGES:])
    np.savez(folder / "test.npz", **dict(zip(("images", "labels"), read("t10k"), strict=True)))


if __name__ == "__main__":
    source, folder = map(Path, sys.argv[1:])
    write_data(source, folder)
    export_onnx(trained(folder / "owner.npz", seed=0), (1, 28, 28), folder / "cnn.onnx")
