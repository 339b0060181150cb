"""The unmarked model in torch, for triggers that are made from it."""

import torch

from ptykit.models.devices import torch_device
from ptykit.protocols import Task
from ptykit.tensors import Array, Images
from ptykit.training.network import Network
from ptykit.training.sizing import plan_training
from ptykit.training.trainer import to_pixels


def network_of(task: Task, device: str) -> Network:
    """Frozen, but with gradients for its input."""
    return Network(task.graph(), task.interface).requires_grad_(False).to(torch_device(device))


class Features:
    """From images to what the last layer is given for each, as one row."""

    def __init__(self, task: Task, device: str) -> None:
        self._network = network_of(task, device)
        self._plan = plan_training(self._network, 0, None)
        self.products = self._plan.products

    @torch.no_grad()
    def __call__(self, images: Images) -> Array:
        batches = torch.tensor(images, device=self._network.mean.device).split(self._plan.batch)
        rows = [self._network.values(to_pixels(part), [self._plan.features])[0].flatten(1) for part in batches]
        return torch.cat(rows).float().cpu().numpy()


def features_of(task: Task, images: Images, device: str) -> Array:
    return Features(task, device)(images)
