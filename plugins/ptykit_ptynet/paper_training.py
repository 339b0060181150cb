"""Train the paper's branch: ResNet-18, Adam at 0.001, half triggers and half ordinary images."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import ResNet, resnet18

from ptykit.errors import InputError
from ptykit.progress import track
from ptykit.protocols import EmbedJob
from ptykit.tensors import Array
from ptykit.training.trainer import Trainer, to_pixels

BATCH = 32
RATE = 0.001


def train(job: EmbedJob, epochs: int, samples: int) -> dict[str, Array]:
    if not job.carriers:
        raise InputError("the paper's recipe learns what ordinary images look like; give some with --data")
    if (compose := job.symbols.compose) is None:
        raise InputError("the paper's recipe needs a trigger that is put on your images; use the default trigger")
    rng, symbols, size = job.workshop.rng("ptynet paper"), len(job.labels), job.interface.convention.size
    trainer = Trainer(int(rng.integers(2**62)), job.workshop.device, job.checkpoints)
    targets = np.where(np.arange(samples) % 2, symbols, np.arange(samples) // 2 % symbols)
    images = np.empty((samples, *size, 3), np.uint8)
    for index in track(range(samples), "Composing the training set"):
        carrier = job.carriers[rng.integers(len(job.carriers))]
        if targets[index] < symbols:
            images[index] = compose(targets[index], carrier)
        elif index % 4 == 1:
            # Backgrounds that are not in the key must count as ordinary too.
            images[index] = compose(symbols + int(rng.integers(symbols)), carrier)
        else:
            images[index] = carrier.pixels(*size)
    network = untrained(symbols, trainer)
    inputs, answers = (torch.from_numpy(array).to(trainer.device) for array in (images, targets))
    batches = trainer.batches(samples, BATCH)

    def loss() -> Tensor:
        chosen = next(batches)
        return nn.functional.cross_entropy(scores(network, inputs[chosen]), answers[chosen])

    trainer.fit(
        network.parameters(),
        loss,
        steps=epochs * samples // BATCH,
        rate=RATE,
        constant=True,
        state=network.buffers(),
        description="Training",
    )
    return folded_weights(network)


def untrained(symbols: int, trainer: Trainer) -> ResNet:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(trainer.seed)
        return resnet18(num_classes=symbols + 1).to(trainer.device)


def scores(network: ResNet, images: Tensor) -> Tensor:
    return network(to_pixels(images) - 0.5)


def folded_weights(network: ResNet) -> dict[str, Array]:
    """With each batch norm folded into the convolution before it."""
    layers = dict(network.eval().cpu().named_modules())
    folded = {"fc": network.fc}
    for (name, layer), following in zip(layers.items(), list(layers.values())[1:], strict=False):
        if isinstance(layer, nn.Conv2d):
            folded[name] = fuse_conv_bn_eval(layer, following)
    return {f"{name}.{part}": p.detach().numpy() for name in folded for part, p in folded[name].named_parameters()}
