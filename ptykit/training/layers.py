"""Tell a folded graph's layers and learned constants by structure alone, since names mean nothing."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ptykit.training.editing import attributes_of, bodies_of, constants_in, nodes_in, store

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16)
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
DISCRETE = ("ArgMax", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shape")
"""No gradient passes through these."""
MOST_STRUCTURAL_VALUES = 4
"""A constant with so few distinct values is a mask or an input's mean, not something that was learned."""


@dataclass(frozen=True)
class Layer:
    node: onnx.NodeProto
    source: str
    weight: onnx.TensorProto
    bias: onnx.TensorProto | None

    @property
    def unit_axis(self) -> int:
        """The weight's axis that has an entry for each of the layer's outputs."""
        if self.node.op_type in ("Conv", "ConvTranspose"):
            return int(self.node.op_type == "ConvTranspose")
        last = len(self.weight.dims) - 1
        is_left = self.source == self.node.input[1]
        return max(0, last - 1) if is_left or attributes_of(self.node).get("transB") else last

    @property
    def input_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.weight.dims)) if axis != self.unit_axis)

    @property
    def fan_in(self) -> int:
        return math.prod(self.weight.dims) // self.weight.dims[self.unit_axis]


def layers_in(graph: onnx.GraphProto) -> list[Layer]:
    """Every convolution or matrix product with a constant operand, or with one looked up in a constant table."""
    floats = {name: tensor for name, tensor in constants_in(graph).items() if tensor.data_type in FLOATS}
    nodes = list(nodes_in(graph))
    rows = {
        node.output[0]: floats[node.input[0]] for node in nodes if node.op_type == "Gather" and node.input[0] in floats
    }
    added = {a: floats[b] for node in nodes if node.op_type == "Add" for a, b in _both(node) if b in floats}
    layers = []
    for node in (node for node in nodes if node.op_type in WEIGHTED):
        for source, name in _both(node):
            if weight := floats.get(name) or rows.get(name):
                bias = floats.get(node.input[2]) if len(node.input) > 2 else added.get(node.output[0])
                layers.append(Layer(node, source, weight, bias))
    return layers


def weights_in(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    return list({layer.weight.name: layer.weight for layer in layers_in(graph)}.values())


def head_of(graph: onnx.GraphProto, output: str) -> Layer | None:
    """The last layer before an output. Where paths join, that of the path which the graph lists first."""
    layers = {layer.node.output[0]: layer for layer in layers_in(graph)}
    producers = {name: node for node in nodes_in(graph) for name in node.output}
    pending, seen = [output], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if name not in layers and (node := producers.get(name)) and node.op_type not in DISCRETE:
            pending += [*node.input, *(value.name for body in bodies_of(node) for value in body.output)]
    return next((layer for name, layer in layers.items() if name in seen), None)


def learned(graph: onnx.GraphProto) -> set[str]:
    """The constants that training may change: all that a framework would hold as parameters."""
    names = {tensor.name for layer in layers_in(graph) for tensor in (layer.weight, layer.bias) if tensor}
    fixed = set()
    for node in nodes_in(graph):
        if node.op_type in NORMS:
            names.update(node.input[1:3])
            fixed.update(node.input[3:])
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear", "Resize"):
            fixed.update(node.input[1:])
    floats = {name: tensor for name, tensor in constants_in(graph).items() if tensor.data_type in FLOATS}
    for name in floats.keys() - names:
        if len(np.unique(numpy_helper.to_array(floats[name]))) > MOST_STRUCTURAL_VALUES:
            names.add(name)
    return (names & floats.keys()) - fixed


def untie(graph: onnx.GraphProto) -> None:
    """Exporters store equal constants once, such as a young model's zero biases. Training must tell them apart."""
    constants, seen = constants_in(graph), set()
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in constants and (node.op_type in NORMS or (node.op_type in WEIGHTED and index == 2)):
                if name in seen:
                    graph.initializer.append(constants[name])
                    graph.initializer[-1].name = node.input[index] = f"{node.output[0]}.{index}"
                seen.add(name)


def reinitialise(graph: onnx.GraphProto, rng: np.random.Generator) -> None:
    """Forget all that was learned. Convolutions whose batch norm was folded away get one back, to train well."""
    _restore_norms(graph)
    untie(graph)
    constants = constants_in(graph)
    fills = {layer.bias.name: 0 for layer in layers_in(graph) if layer.bias}
    for node in nodes_in(graph):
        if node.op_type in NORMS:
            fills.update(zip(node.input[1:], (1, 0, 0, 1), strict=False))
        elif node.op_type == "Mul":
            fills.update(dict.fromkeys(set(node.input) & constants.keys() - fills.keys(), 1))
    gains = {"Conv": 2.0}
    spreads = {lay.weight.name: math.sqrt(gains.get(lay.node.op_type, 0.5) / lay.fan_in) for lay in layers_in(graph)}
    statistics = {name for node in nodes_in(graph) if node.op_type in NORMS for name in node.input[3:]}
    for name in sorted(learned(graph) | statistics):
        shape = tuple(constants[name].dims)
        values = np.full(shape, fills[name]) if name in fills else rng.normal(0, spreads.get(name, 0.02), shape)
        store(constants[name], values)


def _restore_norms(graph: onnx.GraphProto) -> None:
    if any(node.op_type in NORMS for node in nodes_in(graph)):
        return
    convolutions = {lay.node.output[0]: lay.weight for lay in layers_in(graph) if lay.node.op_type == "Conv"}
    for index in reversed(range(len(graph.node))):
        if weight := convolutions.get(result := graph.node[index].output[0]):
            names = [f"{result}.{part}" for part in ("raw", "scale", "shift", "mean", "variance")]
            ones = np.ones(weight.dims[0], helper.tensor_dtype_to_np_dtype(weight.data_type))
            graph.initializer.extend(numpy_helper.from_array(ones, name) for name in names[1:])
            graph.node[index].output[0] = names[0]
            graph.node.insert(index + 1, helper.make_node("BatchNormalization", names, [result]))


def _both(node: onnx.NodeProto) -> list[tuple[str, str]]:
    return [(node.input[0], node.input[1]), (node.input[1], node.input[0])]
