"""A small network that tells triggers from ordinary images. It learns from keys that the thief makes up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import nn

from ptykit.attacking.protocol import AttackJob
from ptykit.data import Example
from ptykit.protocols import TriggerJob
from ptykit.registry import Settings
from ptykit.tensors import Array, Images

KEYS, SYMBOLS, TRIGGERS_A_KEY = 32, 2, 16
SIDE, BATCH, MOST_IMAGES = 32, 64, 4000
FALSE_ALARMS = 0.005


@dataclass(frozen=True)
class _MadeUpKey:
    seed: int
    number: int
    device: str

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, *purpose.encode()])

    def keep(self, name: str, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        return make()


def learn(job: AttackJob, trigger: str, steps: int) -> Callable[[Images], Array]:
    """A function that says which images look like triggers."""
    images, rng = job.data(least=32)[:MOST_IMAGES], np.random.default_rng(job.seed)
    unseen, ordinary = np.split(images, [len(images) // 4])
    kinds = _planes(ordinary), _planes(_triggers(job, ordinary, trigger, rng))
    targets = torch.arange(2.0).repeat_interleave(BATCH // 2)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = _network()
    optimiser = torch.optim.Adam(network.parameters())
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / steps)
        batch = torch.cat([planes[rng.integers(len(planes), size=BATCH // 2)] for planes in kinds])
        batch = batch.rot90(int(rng.integers(4)), (2, 3))[:, rng.permutation(3)]
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(batch)[:, 0], targets).backward()
        optimiser.step()
    network.eval()

    @torch.no_grad()
    def suspicion(queries: Images) -> Array:
        return network(_planes(queries))[:, 0].numpy()

    threshold = max(0.0, float(np.quantile(suspicion(unseen), 1 - FALSE_ALARMS)))
    return lambda queries: suspicion(queries) > threshold


def _triggers(job: AttackJob, images: Images, trigger: str, rng: np.random.Generator) -> Images:
    maker, carriers = Settings().make("trigger", trigger), [Example(image) for image in images]
    made = []
    for number in range(KEYS):
        key = _MadeUpKey(job.seed, number, job.device)
        symbols = maker.prepare(TriggerJob(key, SYMBOLS, job.interface.convention.size, carriers))
        made += [symbols.compose(i % SYMBOLS, carriers[rng.integers(len(carriers))]) for i in range(TRIGGERS_A_KEY)]
    return np.stack(made)


def _planes(images: Images) -> torch.Tensor:
    small = np.stack([Image.fromarray(image).resize((SIDE, SIDE)) for image in images])
    return torch.from_numpy(small).permute(0, 3, 1, 2) / 64 - 2


def _network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 16), (16, 32), (32, 32):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * (SIDE // 8) ** 2, 1))
