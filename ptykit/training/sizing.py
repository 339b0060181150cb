"""How much of a model to train, and for how long. It is counted from the graph, not timed, so that runs repeat."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ptykit.training.editing import joints_in, reads
from ptykit.training.layers import WEIGHTED
from ptykit.training.network import Network

CHEAP_PRODUCTS = 10e6
"""A model with fewer multiplications an image is trained whole."""
MANY_CLASSES = 200
"""With so many, few triggers share a class, and the last layer alone can learn them."""
SMALL_BATCH, LARGE_BATCH = 24, 48
POOL_BYTES, POOL_PRODUCTS = 2**29, 2.5e12
MOST_STEPS = 2000
USUAL_WIDTH, HEAD_PACE = 600, 2


@dataclass(frozen=True)
class Plan:
    cut: str | None
    """The value at which the frozen layers end."""
    parameters: list[Tensor]
    features: str
    hidden: list[str]
    """The values from the cut to the features through which alone the signal passes."""
    steps: int
    batch: int
    """Ordinary images in a step."""
    pooled: int
    """Ordinary images in all."""
    products: float
    """The whole model's multiplications for one image."""
    pace: float
    """Multiplies the learning rate."""


def plan_training(
    network: Network, frozen: float | None, steps: int | None, usual: float = 0, patience: float = 1
) -> Plan:
    """Unless they are given, a costly model with few classes has the `usual` frozen share, and `patience` times the
    usual steps."""
    joints = joints_in(network.model.graph, network.output.name)
    after = [sum(node.op_type in WEIGHTED for node in nodes) for _, nodes in joints]
    tensors = network.graph.tensors()
    pixels = torch.zeros(2, 3, *network.convention.size, device=network.mean.device)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        values = network.values(pixels, [*(name for name, _ in joints), network.output.name])
    products = max(counter.get_total_flops(), 4) / 2 / max(2, network.interface.input.shape[0] or 0)
    share = _usual_share(products, network.interface.classes, usual) if frozen is None else frozen
    # A value must have a row for each image to be cached.
    usable = [i for i, left in enumerate(after) if left and values[i].is_floating_point() and len(values[i]) == 2]
    place = max((i for i in usable if 0 < after[0] - after[i] <= share * after[0]), default=0)
    cut = joints[place][0] if place else None
    later = {name for node in joints[place][1] for name in reads(node)}
    earlier = {name for node in joints[0][1][: -len(joints[place][1])] for name in reads(node)}
    if not place:
        later = set(tensors)
    parameters = [tensor for name, tensor in tensors.items() if tensor.requires_grad and name in later - earlier]
    hidden = [joints[i][0] for i in usable if i > place] or [joints[place][0]]

    batch = LARGE_BATCH if math.prod(network.convention.size) <= 64 * 64 else SMALL_BATCH
    is_head = bool(place) and after[place] == 1
    affordable = int(np.clip(900 * (40e6 / products) ** 0.45, 150, MOST_STEPS))
    steps = steps or (MOST_STEPS if is_head else int(affordable * (patience if products > CHEAP_PRODUCTS else 1)))
    # Adam moves every weight of a unit at once, so a wide layer feels the same rate much more.
    widest = max((tensor[0].numel() for tensor in parameters if tensor.ndim == 4), default=1)
    row_bytes = 2 * (values[place] if place else pixels)[0].numel()
    pooled = max(batch, min(steps * batch // 3, POOL_BYTES // row_bytes, int(POOL_PRODUCTS / products)))
    return Plan(
        cut,
        parameters,
        hidden[-1],
        hidden,
        steps,
        batch,
        pooled,
        products,
        HEAD_PACE if is_head else min(1, USUAL_WIDTH / widest),
    )


def _usual_share(products: float, classes: int, usual: float) -> float:
    if products <= CHEAP_PRODUCTS:
        return 0
    return 1 if classes >= MANY_CLASSES else usual
