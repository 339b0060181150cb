"""Silence the channels that ordinary images leave idle, where a backdoor would hide."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from ptykit.training.editing import needed_for, nodes_in
from ptykit.training.layers import Layer, layers_in
from ptykit_model_attacks.heads import features_of, find_head
from ptykit_model_attacks.thief import Thief


def remove_dormant(thief: Thief, share: float) -> None:
    """Of the features that the head reads, and of the last convolution on every path that does not lead there."""
    graph, head = thief.network.model.graph, find_head(thief)
    others = _last_convolutions(graph, head)
    names = [layer.node.output[0] for layer in others]

    def activity(pixels: Tensor) -> list[Tensor]:
        planes = thief.network.values(pixels, names) if names else []
        # No activation has been applied to these, so it is their variation that tells.
        return [features_of(thief, head, pixels).abs(), *(each.flatten(2).std(2, correction=0) for each in planes)]

    means = [values.mean(0).cpu().numpy() for values in thief.observe(activity, 8 * thief.batch)]
    for name, layer, mean in zip([head.source, *names], [head, *others], means, strict=True):
        mask = np.ones(len(mean), helper.tensor_dtype_to_np_dtype(layer.weight.data_type))
        mask[np.argsort(mean, kind="stable")[: int(share * len(mean))]] = 0
        spatial = len(layer.weight.dims) - 2 if layer.node.op_type == "Conv" else 0
        _apply(graph, name, mask.reshape([-1] + [1] * spatial))
    thief.reopen()


def _last_convolutions(graph: onnx.GraphProto, head: Layer) -> list[Layer]:
    outermost = {name for node in graph.node for name in node.output}
    layers = [lay for lay in layers_in(graph) if lay.node.op_type == "Conv" and lay.node.output[0] in outermost]
    earlier = needed_for(graph, [head.node.output[0], *(layer.source for layer in layers)])
    covered = {name for node in earlier for name in node.output}
    return [layer for layer in layers if layer.node.output[0] not in covered]


def _apply(graph: onnx.GraphProto, name: str, mask: np.ndarray) -> None:
    """A mask in the graph, unlike zeros in the weights, cannot grow back in training."""
    taken = {value for node in nodes_in(graph) for value in node.output}
    inner = next(f"{name}.{number}" for number in range(len(taken) + 1) if f"{name}.{number}" not in taken)
    index, node = next((index, node) for index, node in enumerate(graph.node) if name in node.output)
    node.output[:] = [inner if value == name else value for value in node.output]
    graph.initializer.append(numpy_helper.from_array(mask, f"{inner}.mask"))
    graph.node.insert(index + 1, helper.make_node("Mul", [inner, f"{inner}.mask"], [name]))
