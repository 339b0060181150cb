"""Train the paper's branch: ResNet-18, Adam at 0.001, half triggers and half ordinary images."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import resnet18

from ptykit.errors import InputError
from ptykit.models.devices import torch_device
from ptykit.progress import track
from ptykit.protocols import EmbedJob
from ptykit.tensors import Array, Images

BATCH = 32


class Trainer:
    def __init__(self, symbols: int, device: str, seed: int) -> None:
        self.device = torch_device(device)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = resnet18(num_classes=symbols + 1).to(self.device)
        self._optimiser = torch.optim.Adam(self.network.parameters(), lr=0.001)

    def step(self, images: Images, targets: Array) -> None:
        self._optimiser.zero_grad()
        with torch.enable_grad():
            nn.functional.cross_entropy(self.scores(images), torch.from_numpy(targets).to(self.device)).backward()
        self._optimiser.step()

    def scores(self, images: Images) -> torch.Tensor:
        return self.network(torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255 - 0.5)

    def weights(self) -> dict[str, Array]:
        """With each batch norm folded into the convolution before it."""
        layers = dict(self.network.eval().cpu().named_modules())
        folded = {"fc": self.network.fc}
        for (name, layer), following in zip(layers.items(), list(layers.values())[1:], strict=False):
            if isinstance(layer, nn.Conv2d):
                folded[name] = fuse_conv_bn_eval(layer, following)
        return {f"{name}.{part}": p.detach().numpy() for name in folded for part, p in folded[name].named_parameters()}


def train(job: EmbedJob, epochs: int, samples: int) -> dict[str, Array]:
    if not job.carriers:
        raise InputError("the paper's recipe learns what ordinary images look like; give some with --data")
    rng, symbols, size = job.workshop.rng("ptynet paper"), len(job.labels), job.interface.convention.size
    trainer = Trainer(symbols, job.workshop.device, int(rng.integers(2**62)))
    targets = np.where(np.arange(samples) % 2, symbols, np.arange(samples) // 2 % symbols)
    images = np.empty((samples, *size, 3), np.uint8)
    for index in track(range(samples), "Composing the training set"):
        carrier = job.carriers[rng.integers(len(job.carriers))]
        if targets[index] < symbols:
            images[index] = job.symbols.compose(targets[index], carrier)
        elif index % 4 == 1:
            # Backgrounds that are not in the key must count as ordinary too.
            images[index] = job.symbols.compose(symbols + int(rng.integers(symbols)), carrier)
        else:
            images[index] = carrier.pixels(*size)
    batches = [batch for _ in range(epochs) for batch in np.array_split(rng.permutation(samples), samples // BATCH)]
    for batch in track(batches, "Training"):
        trainer.step(images[batch], targets[batch])
    return trainer.weights()
