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


@torch.no_grad()
def features_of(task: Task, images: Images, device: str) -> Array:
    """What the last layer is given for each image, as one row."""
    network = network_of(task, device)
    plan = plan_training(network, 0, None)
    batches = torch.tensor(images, device=network.mean.device).split(plan.batch)
    return torch.cat([network.values(to_pixels(part), [plan.features])[0].flatten(1) for part in batches]).cpu().numpy()
