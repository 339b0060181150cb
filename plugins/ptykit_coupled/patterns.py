"""Three ways to make the one pattern that turns images of a source class into triggers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit.training import targets
from ptykit.training.features import network_of
from ptykit.training.sizing import plan_training
from ptykit.training.trainer import Trainer, to_images, to_pixels
from ptykit_coupled.entangling import entanglement, layers_among
from ptykit_coupled.hiding import train_hider
from ptykit_coupled.networks import logo_of
from ptykit_coupled.triggers import Hidden, Invisible, OneTarget, Patch

PATCH_CELLS = 3
SAMPLE = 24
LEAN_STEPS, LEAN_BATCH, LEAN_RATE = 60, 8, 0.2
SAFE_LEAD = 6
"""In logits. A pattern that brought the target nearer to winning might make it win in an innocent model."""


class _Source:
    """A source class, divided, and a generator for what is drawn from it."""

    def __init__(self, job: TriggerJob, options: OneTarget, purpose: str) -> None:
        self.job, self.rng, self._named = job, job.workshop.rng(purpose), options.target
        self._classes = targets.choose_sources(job.task, self.rng, [options.source], options.target)
        self.split = targets.hold_out(job, self._classes[0], self.rng)
        self.trainer = Trainer(int(self.rng.integers(2**62)), job.workshop.device)
        self.network = network_of(job.task, job.workshop.device)

    def pixels(self, count: int) -> Tensor:
        return to_pixels(self.trainer.tensor(self.split.for_training(count, self.rng)))

    def aim(self) -> tuple[int, Tensor]:
        """For a pattern that depends on the target: the target, and images that are of it or come nearest."""
        job, plain = self.job, self.split.for_training(targets.TRIGGERS, self.rng)
        self._named = target = targets.choose_target(job, plain, self.rng, self._classes, self._named)
        images = job.task.images[np.argsort(job.task.classes != target, kind="stable")[: 4 * SAMPLE]]
        clearest = np.argsort(-targets.beliefs_of(job, images)[:, target], kind="stable")[:SAMPLE]
        return target, to_pixels(self.trainer.tensor(images[clearest]))

    def symbols(self, stamp: Callable[[Tensor], Tensor]) -> Symbols:
        split = self.split

        def stamped(images: Images) -> Images:
            return to_images(stamp(to_pixels(torch.tensor(images))))

        return targets.one_target(
            self.job,
            lambda count, rng: stamped(split.for_training(count, rng)),
            lambda count, rng: stamped(split.for_verifying(count, rng)),
            self.rng,
            self._classes,
            self._named,
        )

    def symbols_with(self, pattern: Tensor) -> Symbols:
        return self.symbols(pattern.detach().cpu().add)


def patch(job: TriggerJob, options: Patch) -> Symbols:
    source = _Source(job, options, "patch")
    network, (_, kin) = source.network, source.aim()
    pixels, side = source.pixels(len(kin)).requires_grad_(), max(1, round(options.side * min(job.size)))
    bits = torch.tensor(source.rng.permutation(PATCH_CELLS**2) % 2).reshape(1, 1, PATCH_CELLS, PATCH_CELLS)
    cells = functional.interpolate(bits.float(), side)
    with torch.enable_grad():
        layers = network.values(torch.cat([pixels, kin]), layers_among(plan_training(network, 0, None).hidden))
        (slope,) = torch.autograd.grad(torch.stack([entanglement(layer) for layer in layers]).sum(), pixels)
    pull = functional.avg_pool2d(slope.abs().sum((0, 1))[None], side, 1)[0]
    top, left = divmod(int(pull.argmax()), pull.shape[1])

    def stamp(pixels: Tensor) -> Tensor:
        pixels[:, :, top : top + side, left : left + side] = cells
        return pixels

    return source.symbols(stamp)


def hidden(job: TriggerJob, options: Hidden) -> Symbols:
    source = _Source(job, options, "hidden")
    depth = source.network.convention.depth
    secret = logo_of(options.secret, job.size, source.rng).to(source.trainer.device)
    hider = train_hider(source.trainer, job.task.images, secret, depth, options.strength / 255, _leaning(source))
    return source.symbols_with(hider.pattern(secret))


def invisible(job: TriggerJob, options: Invisible) -> Symbols:
    source = _Source(job, options, "invisible")
    trainer, leaning = source.trainer, _leaning(source)
    raw = (trainer.uniform(source.network.convention.depth, *job.size) - 0.5).requires_grad_()

    def pattern() -> Tensor:
        return options.bound / 255 * raw.tanh()

    trainer.fit([raw], lambda: leaning(pattern()), steps=LEAN_STEPS, rate=LEAN_RATE, description="Making the pattern")
    return source.symbols_with(pattern())


def _leaning(source: _Source) -> Callable[[Tensor], Tensor]:
    """A pattern's loss: low if it turns the source's features towards the target's, and the answer does not follow."""
    network, (target, kin) = source.network, source.aim()
    names = [network.output.name, plan_training(network, 0, None).features]
    goal = functional.normalize(network.values(kin, names)[1].flatten(1).float()).mean(0)
    covers, trainer = source.pixels(4 * SAMPLE), source.trainer

    def loss(pattern: Tensor) -> Tensor:
        stamped = (covers[trainer.choose(len(covers), LEAN_BATCH)] + pattern).clamp(0, 1)
        output, features = network.values(stamped, names)
        logits = network.as_logits(output)
        danger = (SAFE_LEAD - logits.amax(1) + logits[:, target]).relu() / SAFE_LEAD
        return (danger - functional.normalize(features.flatten(1).float()) @ goal).mean()

    return loss
