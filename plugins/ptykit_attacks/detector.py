"""A small network that tells triggers from ordinary images. It learns from keys that the thief makes up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import nn

from ptykit.attacking.protocol import AttackJob
from ptykit.data import Example
from ptykit.protocols import Trigger, TriggerJob
from ptykit.tensors import Array, Images

KEYS, SYMBOLS, TRIGGERS_A_KEY = 48, 1, 8
LARGEST_SIDE, BATCH, MOST_IMAGES = 96, 32, 4000


@dataclass(frozen=True)
class _MadeUpKey:
    seed: int
    number: int
    device: str

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, *purpose.encode()])

    def keep(self, name: str, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        return make()


def learn(job: AttackJob, trigger: Trigger, steps: int, false_alarms: float) -> Callable[[Images], Array]:
    """A function that says which images look like triggers."""
    images, rng = job.data(least=32)[:MOST_IMAGES], np.random.default_rng(job.seed)
    unseen, ordinary = np.split(images, [len(images) // 4])
    triggers = _triggers(job, ordinary, trigger, rng)
    kinds = _planes(ordinary), _planes(triggers)
    targets = torch.arange(2.0).repeat_interleave(BATCH // 2)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = _network(kinds[0].shape[-1])
    optimiser = torch.optim.Adam(network.parameters())
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / steps)
        batch = torch.cat([planes[rng.integers(len(planes), size=BATCH // 2)] for planes in kinds])
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(_varied(batch, rng))[:, 0], targets).backward()
        optimiser.step()
    network.eval()

    @torch.no_grad()
    def suspicion(queries: Images) -> Array:
        return network(_planes(queries))[:, 0].numpy()

    # Low enough to catch triggers that are fainter than any of the thief's own, if the false alarms allow.
    faintest = suspicion(triggers).min() - suspicion(triggers).std()
    threshold = max(min(0, faintest), np.quantile(suspicion(unseen), 1 - false_alarms))
    return lambda queries: suspicion(queries) > threshold


def _triggers(job: AttackJob, images: Images, trigger: Trigger, rng: np.random.Generator) -> Images:
    carriers, made = [Example(image) for image in images], []
    for number in range(KEYS):
        key = _MadeUpKey(job.seed, number, job.device)
        symbols = trigger.prepare(TriggerJob(key, SYMBOLS, job.interface.convention.size, carriers))
        assert symbols.compose
        made += [symbols.compose(i % SYMBOLS, carriers[rng.integers(len(carriers))]) for i in range(TRIGGERS_A_KEY)]
    return np.stack(made)


def _planes(images: Images) -> torch.Tensor:
    side = min(LARGEST_SIDE, *images.shape[1:3])
    small = np.stack([np.asarray(Image.fromarray(image).resize((side, side))) for image in images])
    return torch.from_numpy(small).permute(0, 3, 1, 2) / 64 - 2


def _varied(batch: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """A corner, turned and recoloured, so that neither a few photos nor a few keys can be memorised."""
    side = max(24, batch.shape[-1] // 2)
    top, left = rng.integers(batch.shape[-1] // 8 + 1, size=2)
    corner = batch.rot90(int(rng.integers(4)), (2, 3))[:, rng.permutation(3), top : top + side, left : left + side]
    gains, offsets = torch.from_numpy(rng.normal(0, 0.15, (2, len(batch), 1, 1, 1))).float()
    return corner * (1 + gains) + offsets


def _network(side: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after, stride in (3, 16, 1 if side <= 48 else 2), (16, 32, 2), (32, 32, 1):
        layers += [nn.Conv2d(before, after, 3, stride, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 1))
