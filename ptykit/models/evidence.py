"""How well a model's wiring agrees with what its weights remember of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ptykit.models.model import evaluating
from ptykit.tensors import Images

PROBE_PIXELS = 2 * 224 * 224
SMALL_SIDES = (32, 96)
"""Models are often fine-tuned on smaller images than their architecture was designed for."""
TELLING_SHARE = 0.1
LEAF_DENSITY = 0.2


def is_untrained(module: nn.Module) -> bool:
    """Whether the model has batch-norm layers and none of them has ever seen an image."""
    layers = _batch_norms(module)
    return bool(layers) and all((layer.running_var == 1).all() and not layer.running_mean.any() for layer in layers)


def stored_variances(module: nn.Module) -> Tensor | None:
    """The log variance that each batch-norm channel saw in training."""
    layers = _batch_norms(module)
    return torch.cat([_log(layer.running_var) for layer in layers]) if layers else None


def observed_variances(module: nn.Module, batch: Tensor) -> Tensor:
    """The log variance that each batch-norm channel sees now.

    Each layer normalises by the batch's own statistics, so a mismatch in one does not spread to the next.
    """
    layers = _batch_norms(module)
    seen = {layer: _log(layer.running_var) for layer in layers}

    def restandardise(layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        mean, variance = torch.zeros(layer.num_features), torch.ones(layer.num_features)
        scale = (layer.running_var + layer.eps).sqrt()
        moved = torch.batch_norm(inputs[0], scale, layer.running_mean, mean, variance, True, 1.0, layer.eps, False)
        seen[layer] = _log(variance)
        return moved

    hooks = [layer.register_forward_pre_hook(restandardise) for layer in layers]
    try:
        with evaluating(module):
            module(batch)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.cat(list(seen.values()))


def vote(first: Tensor, second: Tensor, stored: Tensor) -> float:
    """Of the channels on which two models differ most, the share on which the first is nearer to what was stored."""
    gaps = (first - second).abs()
    telling = gaps.topk(max(1, int(len(gaps) * TELLING_SHARE))).indices
    return float(((second - stored).abs() - (first - stored).abs())[telling].sign().mean() + 1) / 2


def probe_sizes(size: Sequence[int]) -> list[tuple[int, int, int]]:
    """The (count, height, width) of batches that cost about the same."""
    sizes = [(size[0], size[1]), *((side, side) for side in SMALL_SIDES if side < min(size))]
    return [(min(64, max(2, PROBE_PIXELS // (height * width))), height, width) for height, width in sizes]


def dead_leaves(count: int, height: int, width: int) -> Images:
    """Overlapping discs of all sizes, which have about the edges and the spectrum of photographs."""
    random = np.random.default_rng(0)
    canvas = Image.new("RGB", (width, count * height), "grey")
    pen = ImageDraw.Draw(canvas)
    area = count * height * width
    radii = LEAF_DENSITY * np.sqrt(area / np.arange(1, area * LEAF_DENSITY**2))
    centres = random.uniform(size=(len(radii), 2)) * canvas.size
    colours = (115 + 54 * random.normal(size=(len(radii), 1)) + 20 * random.normal(size=(len(radii), 3))).clip(0, 255)
    for radius, centre, colour in zip(radii.tolist(), centres.tolist(), colours.astype(int).tolist(), strict=True):
        pen.circle(centre, radius, tuple(colour))
    return np.array(canvas).reshape(count, height, width, 3)


def _batch_norms(module: nn.Module) -> list:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm) and layer.running_var is not None]


def _log(variance: Tensor) -> Tensor:
    return (variance + 1e-5).log()
