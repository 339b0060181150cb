"""Train two branches on the same weights: the public one, and one whose scales and shifts come from passports."""

from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor

from ptykit.errors import InputError
from ptykit.protocols import EmbedJob, Marked
from ptykit.tensors import Array
from ptykit.training.layers import Layer, head_of, layers_in
from ptykit.training.substitution import Substitution
from ptykit.training.tuning import Tuning
from ptykit_classic.signatures import OVERHANG, mean_patch, read_signature, shape_of

FEWEST_BITS, LEAST_FAN_IN = 32, 64
SALIENCE = 1.5
"""A scale or shift is so many times what the passport gives on unmarked weights. More is sturdier, and costs more."""
SIGN_WEIGHT, SIGN_MARGIN, SCALE_DECAY = 0.1, 0.1, 1e-5
BRANCH_EVERY = 3
"""The passport branch doubles the cost of a step, and needs only to keep up with the public one."""


@dataclass(frozen=True)
class Site:
    """A layer with passports."""

    weight: Tensor
    unit_axis: int
    scale: str
    """The scale of the batch norm that follows or, without one, the layer's own weights."""
    base: Tensor | None
    """That batch norm's scale before marking."""
    shift: str | None
    bits: Tensor
    patches: Tensor
    """The mean patch of the scale's passport and of the shift's, as two columns."""

    def derived(self) -> Tensor:
        """A scale and a shift for each channel, as two columns."""
        with torch.autocast(self.weight.device.type, enabled=False):
            return self.weight.movedim(self.unit_axis, 0).flatten(1) @ self.patches

    def private(self) -> dict[str, Tensor]:
        scales, shifts = self.derived().unbind(1)
        # Negating half the channels of a trained model would wreck it, so the signature undoes its own signs.
        gains = self.bits * scales
        if self.base is None:
            scaled = (self.weight.movedim(self.unit_axis, -1) * gains).movedim(-1, self.unit_axis)
        else:
            scaled = self.base * gains
        return {self.scale: scaled} | ({self.shift: shifts} if self.shift else {})

    def sign_loss(self) -> Tensor:
        scales = self.derived()[:, 0]
        return SIGN_WEIGHT * (SIGN_MARGIN - self.bits * scales).relu().sum() + SCALE_DECAY * scales.square().sum()


def train_with_passports(tuning: Tuning, job: EmbedJob, layers: int) -> Marked:
    model = Substitution(tuning)
    sites, secrets = issue_passports(tuning, model, layers, job.workshop.rng("passports"))

    def loss() -> Tensor:
        total = tuning.usual_loss() + sum(site.sign_loss() for site in sites)
        if tuning.trainer.step % BRANCH_EVERY:
            return total
        return total + model.run(tuning.usual_loss, private_values(sites))

    tuning.fit(loss)
    marked = tuning.marked(secrets=secrets)
    if not read_signature(marked.model, secrets).is_match:
        raise InputError("training lost the passports' signature; lower fan.rate, or raise fan.layers")
    return marked


def private_values(sites: list[Site]) -> dict[str, Tensor]:
    return {name: value for site in sites for name, value in site.private().items()}


@torch.no_grad()
def issue_passports(
    tuning: Tuning, model: Substitution, count: int, rng: np.random.Generator
) -> tuple[list[Site], dict[str, Array]]:
    """Also makes the least change to the weights with which both branches start out as the same function."""
    graph, sites = tuning.network.model.graph, []
    secrets: dict[str, Array] = {}
    for index, layer in enumerate(_carriers(graph, tuning.network.output.name, model, count)):
        weight, (units, inputs, *kernel) = model.tensors[layer.weight.name], shape_of(layer)
        scale, shift = _affine(graph, layer, model)
        bits = rng.choice(np.array([-1, 1], np.int8), units)
        shifts = model.tensors[shift].cpu().numpy() if shift else np.zeros(units)
        wanted = np.stack([bits, shifts], axis=1)
        rows = weight.movedim(layer.unit_axis, 0).flatten(1).cpu().numpy()
        passports = rng.normal(size=(2, inputs, *(side + OVERHANG for side in kernel))).astype(np.float32)
        for passport, column in zip(passports, wanted.T, strict=True):
            passport *= np.linalg.norm(column) / np.linalg.norm(rows @ mean_patch(passport).ravel()) / SALIENCE
        patches = np.stack([mean_patch(passport).ravel() for passport in passports], axis=1)
        change = (wanted - rows @ patches) @ np.linalg.pinv(patches)
        weight += tuning.trainer.tensor(change).reshape(shape_of(layer)).movedim(0, layer.unit_axis).to(weight)
        base = None if scale == layer.weight.name else model.tensors[scale].detach().clone()
        signs, columns = (tuning.trainer.tensor(array).to(weight) for array in (bits, patches))
        sites.append(Site(weight, layer.unit_axis, scale, base, shift, signs, columns))
        secrets |= {f"bits-{index}": bits, f"scale-{index}": passports[0], f"shift-{index}": passports[1]}
    return sites, secrets


def _carriers(graph: onnx.GraphProto, output: str, model: Substitution, count: int) -> list[Layer]:
    head = head_of(graph, output)
    able = {
        layer.weight.name: layer
        for layer in layers_in(graph)
        if layer.weight.name in model.tensors.keys() - {head and head.weight.name}
        and (layer.node.op_type == "Conv" or len(layer.weight.dims) == 2)
        and layer.fan_in >= LEAST_FAN_IN
    }
    layers = list(able.values())[-count:]
    if (bits := sum(shape_of(layer)[0] for layer in layers)) < FEWEST_BITS:
        raise InputError(
            f"passports need {FEWEST_BITS} channels in the hidden layers that are trained, and these have {bits}; "
            "raise fan.layers, lower fan.frozen, or use --adi"
        )
    return layers


def _affine(graph: onnx.GraphProto, layer: Layer, model: Substitution) -> tuple[str, str | None]:
    """The names of the public tensors that the passport branch replaces."""
    for node in graph.node:
        is_its_norm = node.op_type == "BatchNormalization" and node.input[0] == layer.node.output[0]
        if is_its_norm and model.tensors.keys() >= set(node.input[1:3]):
            return node.input[1], node.input[2]
    bias = layer.bias if layer.bias and layer.bias.name in model.tensors else None
    return layer.weight.name, bias.name if bias and tuple(bias.dims) == shape_of(layer)[:1] else None
