"""Read a passport signature from weights. Nothing here needs torch, and nothing runs the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

from ptykit.significance import DEFAULT_LEVEL, log10_p
from ptykit.tensors import Array
from ptykit.training.layers import Layer, layers_in

OVERHANG = 1
"""A passport is so much larger than its layer's kernel, along each spatial axis."""


@dataclass(frozen=True)
class Reading:
    matches: int
    bits: int
    placings: int
    """In how many ways the passports fit the suspect's layers, by shape and order. The best one counts."""

    @property
    def log10_p(self) -> float:
        return log10_p(self.matches, self.bits, 2) + math.log10(self.placings) if self.placings else 0

    @property
    def is_match(self) -> bool:
        return self.log10_p <= math.log10(DEFAULT_LEVEL)

    def __str__(self) -> str:
        if not self.placings:
            return "The signature cannot be read: the file has no float layers of the passports' shapes and order."
        counts = f"{self.matches} of {self.bits} bits agree, where chance gives about {self.bits // 2}"
        if self.is_match:
            return f"The passports' signature is in the weights: {counts} (p < 1e{math.ceil(self.log10_p)})."
        return f"The passports' signature was not found: {counts}."


def mean_patch(passport: Array) -> Array:
    """The spatial mean of a convolution of the passport is the product of this with each channel's weights."""
    spatial = tuple(range(1, passport.ndim))
    kernel = tuple(side - OVERHANG for side in passport.shape[1:])
    return sliding_window_view(passport, kernel, spatial).mean(axis=spatial)


def shape_of(layer: Layer) -> tuple[int, ...]:
    """With the channels first, however the file stores it."""
    return tuple(layer.weight.dims[axis] for axis in (layer.unit_axis, *layer.input_axes))


def read_signature(suspect: onnx.ModelProto, secrets: Mapping[str, Array]) -> Reading:
    """The bits are drawn from the key alone, so each agrees with an independent model exactly half of the time."""
    count = sum(name.startswith("bits-") for name in secrets)
    signed = [(secrets[f"bits-{i}"], mean_patch(secrets[f"scale-{i}"])) for i in range(count)]
    # Entry i is for the first i passports, placed on the layers seen so far.
    best, placings = [0] * (count + 1), [1] + [0] * count
    for layer in layers_in(suspect.graph):
        # Reading such a tensor would open whichever file it names.
        if layer.weight.data_location == onnx.TensorProto.EXTERNAL or len(layer.weight.dims) < 2:
            continue
        for index, (bits, patch) in reversed(list(enumerate(signed))):
            if placings[index] and shape_of(layer) == (len(bits), *patch.shape):
                weights = np.moveaxis(numpy_helper.to_array(layer.weight), layer.unit_axis, 0).astype(np.float64)
                matches = int(np.sum(bits * (weights.reshape(len(bits), -1) @ patch.ravel()) > 0))
                best[index + 1] = max(best[index + 1], best[index] + matches)
                placings[index + 1] += placings[index]
    return Reading(best[-1], sum(len(bits) for bits, _ in signed), placings[-1])
