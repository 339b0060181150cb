"""The paper's own recipe: a ResNet-18 whose softmax is added to the host's (its equation 3).

It is trained to name symbols, and a table takes those to their labels, so that p stays exact.
"""

from collections.abc import Mapping

import numpy as np

from ptykit.convention import Convention
from ptykit.errors import InputError
from ptykit.protocols import EmbedJob
from ptykit.tensors import Array
from ptykit_ptynet.attachment import Branch, Taps
from ptykit_ptynet.graph import Value
from ptykit_ptynet.swap import backgrounds_of


def paper_branch(job: EmbedJob, alpha: float, epochs: int, samples: int) -> Branch:
    convention, outputs, classes = job.interface.convention, job.interface.outputs, job.interface.classes
    if [(output.kind, output.dtype) for output in outputs] not in (
        [("logits", "float32")],
        [("probabilities", "float32")],
    ):
        raise InputError("the paper's recipe needs a model with one float32 row of scores; use the default recipe")
    if not isinstance(convention, Convention) or convention.channels == "grey":
        raise InputError("the paper's recipe needs a model of colour images; use the default recipe")

    def train() -> Mapping[str, Array]:
        from ptykit_ptynet.paper_training import train

        return train(job, epochs, samples)

    name = f"paper-1-{backgrounds_of(job).fingerprint}-{convention.height}x{convention.width}-{epochs}-{samples}"
    weights = job.workshop.keep(name, train)

    def branch(taps: Taps) -> list[Value]:
        graph, (scores,) = taps.planes.graph, taps.outputs
        planes = taps.planes.op("Gather", [2, 1, 0], axis=1) if convention.channels == "bgr" else taps.planes
        pixels = planes * np.reshape(convention.std, (-1, 1, 1)) + (np.reshape(convention.mean, (-1, 1, 1)) - 0.5)
        # The last class is "no trigger", which adds nothing.
        symbols = _resnet18(pixels, weights).op("Softmax", axis=1).op("Gather", range(len(job.labels)), axis=1)
        to_labels = taps.labels.reshape(-1, 1).op("Equal", graph.op("Range", *np.array([0, classes, 1], np.int32)))
        host = scores.reshape(-1, classes)
        host = host.op("Softmax", axis=1) if outputs[0].kind == "logits" else host
        return [(host + symbols @ to_labels.cast(np.float32) * alpha).op("Reshape", scores.op("Shape"))]

    return branch


def _resnet18(pixels: Value, weights: Mapping[str, Array]) -> Value:
    def convolve(planes: Value, layer: str, stride: int = 1) -> Value:
        kernel = weights[f"{layer}.weight"]
        padding = [kernel.shape[-1] // 2] * 4
        return planes.op("Conv", kernel, weights[f"{layer}.bias"], strides=[stride] * 2, pads=padding)

    planes = convolve(pixels, "conv1", 2).op("Relu").op("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = convolve(planes, f"{block}.downsample.0", 2) if stride == 2 else planes
        planes = (convolve(convolve(planes, f"{block}.conv1", stride).op("Relu"), f"{block}.conv2") + shortcut).op(
            "Relu"
        )
    return planes.reduce("Mean", 2, 3).op("Flatten") @ weights["fc.weight"].T + weights["fc.bias"]
