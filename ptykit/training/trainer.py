"""One seeded training loop."""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.errors import InputError
from ptykit.models.devices import torch_device
from ptykit.progress import track
from ptykit.tensors import Array, Images

WARM_UP = 0.1
LEAST_SCALE = 0.01


class Trainer:
    """Holds the device and the random state. It never touches torch's global generator."""

    def __init__(self, seed: int, device: str) -> None:
        self.device = torch_device(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def batches(self, count: int, size: int) -> Iterator[Tensor]:
        """Endless batches of indices, in one shuffled pass after another."""
        waiting = torch.empty(0, dtype=torch.int64, device=self.device)
        while True:
            while len(waiting) < size:
                waiting = torch.cat([waiting, torch.randperm(count, generator=self.generator, device=self.device)])
            yield waiting[:size]
            waiting = waiting[size:]

    def shifted(self, pixels: Tensor, reach: float = 1 / 8, mirror: bool = False) -> Tensor:
        """Each image moved by whole pixels, by up to a share of its side. Mirroring can change an image's class."""
        poses = torch.eye(2, 3, device=self.device).repeat(len(pixels), 1, 1)
        poses[:, :, 2] = (self.uniform(len(pixels), 2) * 2 - 1) * 2 * reach
        if mirror:
            poses[:, 0, 0] = self.uniform(len(pixels)).round() * 2 - 1
        grid = functional.affine_grid(poses, list(pixels.shape), align_corners=False)
        return functional.grid_sample(pixels, grid, "nearest", "reflection", align_corners=False)

    def fit(
        self,
        parameters: Iterable[Tensor],
        loss: Callable[[], Tensor],
        *,
        steps: int,
        rate: float,
        description: str,
        relative: bool = False,
        decay: float = 0.0,
    ) -> None:
        """AdamW with a warm-up and a cosine decay. `loss` draws its own batch.

        A `relative` rate is a share of each tensor's own size. Folding a batch norm rescales every layer differently,
        and one absolute rate would then wreck some and leave others where they were.
        """
        tensors = list(parameters)
        groups = [
            {"params": [tensor], "lr": rate * max(LEAST_SCALE, tensor.detach().square().mean().sqrt().item())}
            for tensor in (tensors if relative else ())
        ] or [
            {"params": [tensor for tensor in tensors if tensor.ndim > 1]},
            {"params": [tensor for tensor in tensors if tensor.ndim <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _share_of_rate(step, steps))
        with torch.enable_grad():
            for _ in track(range(steps), description):
                optimiser.zero_grad()
                loss().backward(inputs=tensors)
                optimiser.step()
                schedule.step()
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(f"training diverged at a rate of {rate:g}; set a lower one")


def to_pixels(images: Tensor) -> Tensor:
    """From uint8 (count, height, width, 3) to what a `Network` takes."""
    return images.permute(0, 3, 1, 2) / 255


def to_images(pixels: Tensor) -> Images:
    return (pixels.detach() * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def _share_of_rate(step: int, steps: int) -> float:
    return min(1, (step + 1) / (WARM_UP * steps + 1)) * (1 + math.cos(math.pi * step / steps)) / 2
