"""Exponential weighting. Training moves raw values, and the model runs on, and ships with, the weighted ones."""

import numpy as np
import torch
from scipy.special import lambertw
from torch import Tensor

from ptykit.protocols import Marked
from ptykit.training.layers import weights_in
from ptykit.training.substitution import Substitution
from ptykit.training.tuning import Tuning


def train_weighted(tuning: Tuning, temperature: float) -> Marked:
    model = Substitution(tuning)
    names = [weight.name for weight in weights_in(tuning.network.model.graph) if weight.name in model.tensors]
    # A temperature in absolute units would mean something else in every layer once batch norms are folded.
    slopes = {name: temperature / max(model.tensors[name].abs().max().item(), 1e-12) for name in names}
    raw = {name: unweighted(model.tensors[name], slopes[name]).requires_grad_() for name in names}

    def weights() -> dict[str, Tensor]:
        return {name: weighted(raw[name], slopes[name]) for name in names}

    tuning.fit(
        lambda: model.run(tuning.usual_loss, weights()),
        parameters=[raw.get(name, tensor) for name, tensor in model.tensors.items()],
        until=lambda: model.run(tuning.is_strong, weights()),
    )
    with torch.no_grad():
        for name, values in weights().items():
            model.tensors[name].copy_(values)
    return tuning.marked()


def weighted(raw: Tensor, slope: float) -> Tensor:
    sizes = raw.abs()
    return raw * (slope * (sizes - sizes.max())).exp()


def unweighted(weights: Tensor, slope: float) -> Tensor:
    """The inverse of `weighted`, so that switching the weighting on leaves a trained model as it was."""
    if not slope:
        return weights.detach().clone()
    sizes = slope * weights.detach().abs().double().cpu().numpy()
    raw = lambertw(sizes * np.exp(sizes.max())).real / slope
    return weights.detach().sign() * torch.tensor(raw, dtype=weights.dtype, device=weights.device)
