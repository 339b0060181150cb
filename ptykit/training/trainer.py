"""One seeded training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.errors import InputError
from ptykit.models.devices import torch_device
from ptykit.progress import track
from ptykit.tensors import Array, Images

WARM_UP = 0.1
COOL_DOWN = 0.2
LEAST_SCALE = 0.01


class Batches(Iterator[Tensor]):
    """Endless batches of indices, in one shuffled pass after another."""

    def __init__(self, trainer: "Trainer", count: int, size: int) -> None:
        self.trainer, self.count, self.size = trainer, count, size
        self.waiting = torch.empty(0, dtype=torch.int64, device=trainer.device)

    def __next__(self) -> Tensor:
        while len(self.waiting) < self.size:
            shuffled = torch.randperm(self.count, generator=self.trainer.generator, device=self.trainer.device)
            self.waiting = torch.cat([self.waiting, shuffled])
        batch, self.waiting = self.waiting[: self.size], self.waiting[self.size :]
        return batch


class Trainer:
    """Holds the device and the random state. It never touches torch's global generator."""

    def __init__(self, seed: int, device: str, checkpoints: Path | None = None) -> None:
        self.device = torch_device(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.checkpoints = checkpoints
        self.streams: list[Batches] = []

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def choose(self, count: int, size: int) -> Tensor:
        """`size` indices below `count`, drawn with replacement."""
        return torch.randint(count, (size,), generator=self.generator, device=self.device)

    def batches(self, count: int, size: int) -> Batches:
        self.streams.append(Batches(self, count, size))
        return self.streams[-1]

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
        parameters: Iterable[Tensor] | Mapping[float, Iterable[Tensor]],
        loss: Callable[[], Tensor],
        *,
        steps: int,
        rate: float,
        description: str,
        relative: bool = False,
        decay: float = 0.0,
        until: Callable[[], bool] | None = None,
        every: int = 50,
        state: Iterable[Tensor] = (),
    ) -> int:
        """AdamW with a warm-up and a cosine decay. `loss` draws its own batch. Returns the steps done.

        `parameters` may map multiples of the rate to tensors. `state` is every other tensor that `loss` changes.
        `until` is asked `every` so many steps. Once it holds, the rate falls to zero over a fifth as many steps again.

        A `relative` rate is a share of each tensor's own size. Folding a batch norm rescales every layer differently,
        and one absolute rate would then wreck some and leave others where they were.
        """
        by_multiple = parameters if isinstance(parameters, Mapping) else {1.0: parameters}
        groups = [
            {
                "params": [tensor],
                "peak": rate * multiple * (_scale(tensor) if relative else 1),
                "weight_decay": decay if relative or tensor.ndim > 1 else 0.0,
            }
            for multiple, tensors in by_multiple.items()
            for tensor in tensors
        ]
        optimiser = torch.optim.AdamW(groups, rate, fused=True)
        tensors = [group["params"][0] for group in optimiser.param_groups]
        met, end = None, steps
        for step in track(range(steps), description):
            share = _share_of_rate(step, steps) * (1 if met is None else (end - step) / (end - met + 1))
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * share
            optimiser.zero_grad()
            with torch.enable_grad():
                loss().backward(inputs=tensors)
            optimiser.step()
            with torch.no_grad():
                if until and met is None and (step + 1) % every == 0 and until():
                    met, end = step + 1, min(steps, step + 1 + math.ceil(COOL_DOWN * (step + 1)))
            if step + 1 == end:
                break
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(f"training diverged at a rate of {rate:g}; set a lower one")
        return end


def to_pixels(images: Tensor) -> Tensor:
    """From uint8 (count, height, width, 3) to what a `Network` takes."""
    return images.permute(0, 3, 1, 2) / 255


def to_images(pixels: Tensor) -> Images:
    return (pixels.detach() * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def _share_of_rate(step: int, steps: int) -> float:
    return min(1, (step + 1) / (WARM_UP * steps + 1)) * (1 + math.cos(math.pi * step / steps)) / 2


def _scale(tensor: Tensor) -> float:
    return max(LEAST_SCALE, tensor.detach().square().mean().sqrt().item())
