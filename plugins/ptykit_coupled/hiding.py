"""Universal deep hiding: a secret becomes one pattern, from which it can be read on any cover."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptykit.tensors import Images
from ptykit.training.trainer import Trainer, to_pixels
from ptykit_coupled.networks import UNet, revealer, seeded

STEPS, BATCH, RATE = 150, 6, 0.01
CROP = 16
"""Both networks are convolutional, so small parts of images teach them for any size."""
MOST_COVERS = 512


@dataclass(frozen=True)
class Hider:
    hiding: nn.Module
    revealing: nn.Module
    strength: float

    def pattern(self, secrets: Tensor) -> Tensor:
        raw = self.hiding(secrets).float()
        raw = raw - raw.mean((2, 3), keepdim=True)
        return self.strength * raw / (raw.square().mean((1, 2, 3), keepdim=True) + 1e-12).sqrt()


def train_hider(
    trainer: Trainer, images: Images, secret: Tensor, depth: int, strength: float, unnoticed: Callable[[Tensor], Tensor]
) -> Hider:
    """It learns random secrets and parts of the owner's, so that it cannot just memorise one.

    `unnoticed` is a loss on the owner's pattern. Without it, the model's first layers may filter the pattern out.
    """
    hider = Hider(seeded(lambda: UNet(3, depth), trainer), seeded(revealer, trainer), strength)
    covers = trainer.tensor(images[:MOST_COVERS])
    height, width = (min(CROP, side) for side in images.shape[1:3])

    def cropped(pixels: Tensor) -> Tensor:
        top, left = (int(trainer.choose(side + 1, 1)) for side in (pixels.shape[2] - height, pixels.shape[3] - width))
        return pixels[:, :, top : top + height, left : left + width]

    def loss() -> Tensor:
        made_up = functional.interpolate(trainer.uniform(BATCH - 1, depth, 3, 3).round(), (height, width))
        secrets = torch.cat([made_up.expand(-1, 3, -1, -1), cropped(secret)])
        carriers = cropped(to_pixels(covers[trainer.choose(len(covers), BATCH)]))
        misread = functional.mse_loss(hider.revealing((carriers + hider.pattern(secrets)).clamp(0, 1)), secrets)
        # On every other step, since it runs the whole model.
        return misread + unnoticed(hider.pattern(secret)) if trainer.step % 2 else misread

    parameters = [*hider.hiding.parameters(), *hider.revealing.parameters()]
    trainer.fit(parameters, loss, steps=STEPS, rate=RATE, description="Hiding the secret")
    return hider
