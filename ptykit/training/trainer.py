"""One seeded training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.errors import InputError
from ptykit.models.devices import torch_device
from ptykit.progress import track
from ptykit.tensors import Array, Images
from ptykit.training import team
from ptykit.training.checkpoints import Checkpoint

WARM_UP = 0.1
COOL_DOWN = 0.2
LEAST_SCALE = 0.01

Parameters = Iterable[Tensor] | Mapping[float, Iterable[Tensor]]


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
        self.seed, self.checkpoints = seed, checkpoints
        self.streams: list[Batches] = []
        self.fits = 0
        self.step = 0
        """Within a loss, the steps done so far. Unlike a counter of the loss's own, it is right after resuming."""
        self.ranks = 1
        """How many processes each drew a batch for every step of the latest training."""

    def full_precision(self) -> torch.autocast:
        """For the parts of a loss that half precision would spoil."""
        return torch.autocast(torch.device(self.device).type, enabled=False)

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
        with self.full_precision():
            grid = functional.affine_grid(poses, list(pixels.shape), align_corners=False)
            return functional.grid_sample(pixels.float(), grid, "nearest", "reflection", align_corners=False)

    def fit(
        self,
        parameters: Parameters,
        loss: Callable[[], Tensor],
        *,
        steps: int,
        rate: float,
        description: str,
        relative: bool = False,
        decay: float = 0.0,
        constant: bool = False,
        until: Callable[[], bool] | None = None,
        every: int = 50,
        state: Iterable[Tensor] = (),
    ) -> int:
        """AdamW with a warm-up and a cosine decay, or at a `constant` rate. Returns the steps done.

        `loss` draws its own batch, through this trainer alone. `parameters` may map multiples of the rate to tensors.
        `state` is every other tensor that `loss` or `until` changes.
        `until` is asked `every` so many steps. Once it holds, the rate falls to zero over a fifth as many steps again.

        A `relative` rate is a share of each tensor's own size. Folding a batch norm rescales every layer differently,
        and one absolute rate would then wreck some and leave others where they were.
        """
        groups = _groups(parameters, rate, relative, decay)
        tensors = [tensor for group in groups for tensor in group["params"]]
        self.fits += 1
        work = _Work(self, tensors, list(state), loss)
        run = _Run(work, groups, steps, constant)
        with team.leading(work, self.device) as leader:
            self.ranks = team.size() if leader else 1
            checkpoint = None
            if self.checkpoints:
                settings = [self.fits, run.settings(), every, until is None, self.ranks, self.device == "cpu"]
                origin = [*tensors, *work.state, self.generator.get_state()]
                checkpoint = Checkpoint(self.checkpoints, settings, origin)
            for step in track(range(steps), description):
                if step < run.done:
                    continue
                value = run.advance(leader)
                if checkpoint and step == 0:
                    # The first loss tells whether the data and the objective are still the same.
                    checkpoint.depend_on(value)
                if checkpoint and step == 0 and (saved := checkpoint.load()):
                    run.restore(saved)
                else:
                    if until and run.met is None and run.done % every == 0 and torch.no_grad()(until)():
                        run.met = run.done
                    if checkpoint and checkpoint.is_due(at_end=run.done == run.end):
                        checkpoint.save(run.snapshot())
                if run.done == run.end:
                    break
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(f"training diverged at a rate of {rate:g}; set a lower one")
        return run.done


@dataclass
class _Work:
    """What every rank needs for a step."""

    trainer: Trainer
    tensors: list[Tensor]
    state: list[Tensor]
    loss: Callable[[], Tensor]

    def differentiate(self, step: int, scale: float) -> Tensor:
        self.trainer.step, device = step, self.trainer.device
        for tensor in self.tensors:
            tensor.grad = None
        half = _half_precision(device)
        with torch.enable_grad():
            # With the cache, a weight that is first used under no_grad would get no gradient.
            with torch.autocast(torch.device(device).type, half, enabled=half is not None, cache_enabled=False):
                value = self.loss()
            (value.float() * scale).backward(inputs=self.tensors)
        return value.detach()

    def contribute(self, device: str, rank: int, step: int, scale: float) -> None:
        trainer = self.trainer
        (seed,) = np.random.SeedSequence([trainer.seed % 2**64, trainer.fits, rank, step]).generate_state(1, np.uint64)
        if trainer.device != device:
            trainer.device, trainer.generator = device, torch.Generator(device)
        trainer.generator.manual_seed(int(seed))
        for stream in trainer.streams:
            stream.waiting = stream.waiting[:0]
        self.differentiate(step, scale)


class _Run:
    """How far one training has come."""

    def __init__(self, work: _Work, groups: list[dict[str, Any]], steps: int, constant: bool) -> None:
        self.work, self.steps, self.constant = work, steps, constant
        self.done = 0
        self.met: int | None = None
        self.optimiser = torch.optim.AdamW(groups, fused=True)
        device = work.trainer.device
        self.scaler = torch.amp.GradScaler(torch.device(device).type, enabled=_half_precision(device) == torch.float16)

    @property
    def end(self) -> int:
        return self.steps if self.met is None else min(self.steps, self.met + math.ceil(COOL_DOWN * self.met))

    def advance(self, leader: team.Leader | None) -> Tensor:
        share = 1 if self.constant else _share_of_rate(self.done, self.steps)
        if self.met is not None:
            share *= (self.end - self.done) / (self.end - self.met + 1)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * share
        # A scaler starts at its first use.
        self.scaler.scale(torch.ones((), device=self.work.trainer.device))
        scale = self.scaler.get_scale()
        if leader:
            leader.start(self.done, scale)
        value = self.work.differentiate(self.done, scale)
        if leader:
            leader.average()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.done += 1
        return value

    def settings(self) -> object:
        groups = self.optimiser.param_groups
        return self.steps, self.constant, [(group["peak"], group["weight_decay"]) for group in groups]

    def snapshot(self) -> dict[str, Any]:
        work = self.work
        return {
            "progress": (self.done, self.met),
            "tensors": [tensor.detach() for tensor in work.tensors + work.state],
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "generator": work.trainer.generator.get_state(),
            "streams": [stream.waiting for stream in work.trainer.streams],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        work = self.work
        self.done, self.met = saved["progress"]
        with torch.no_grad():
            for tensor, value in zip(work.tensors + work.state, saved["tensors"], strict=True):
                tensor.copy_(value)
        self.optimiser.load_state_dict(saved["optimiser"])
        self.scaler.load_state_dict(saved["scaler"])
        work.trainer.generator.set_state(saved["generator"])
        for stream, waiting in zip(work.trainer.streams, saved["streams"], strict=False):
            stream.waiting = waiting.to(work.trainer.device)


def to_pixels(images: Tensor) -> Tensor:
    """From uint8 (count, height, width, 3) to what a `Network` takes."""
    return images.permute(0, 3, 1, 2) / 255


def to_images(pixels: Tensor) -> Images:
    return (pixels.detach() * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def _share_of_rate(step: int, steps: int) -> float:
    return min(1, (step + 1) / (WARM_UP * steps + 1)) * (1 + math.cos(math.pi * step / steps)) / 2


def _scale(tensor: Tensor) -> float:
    return max(LEAST_SCALE, tensor.detach().square().mean().sqrt().item())


def _groups(parameters: Parameters, rate: float, relative: bool, decay: float) -> list[dict[str, Any]]:
    alike = defaultdict(list)
    for multiple, tensors in parameters.items() if isinstance(parameters, Mapping) else [(1, parameters)]:
        for tensor in tensors:
            peak = rate * multiple * (_scale(tensor) if relative else 1)
            alike[float(peak), float(decay if relative or tensor.ndim > 1 else 0)].append(tensor)
    return [{"params": tensors, "peak": peak, "weight_decay": decay} for (peak, decay), tensors in alike.items()]


def _half_precision(device: str) -> torch.dtype | None:
    if device == "cpu":
        return None
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
