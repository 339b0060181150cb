"""Read and edit an ONNX graph, branches included. Nothing here needs torch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ptykit.onnx_graphs import graphs_in
from ptykit.tensors import Array


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for body in graphs_in(graph) for node in body.node)


def constants_in(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for body in graphs_in(graph) for tensor in body.initializer}


def stored_in(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The initializers, and the tensors that some exporters put in Constant nodes instead."""
    nodes = (node for node in nodes_in(graph) if node.op_type == "Constant" and node.attribute[0].HasField("t"))
    return constants_in(graph) | {node.output[0]: node.attribute[0].t for node in nodes}


def joints_in(graph: onnx.GraphProto, output: str) -> list[tuple[str, list[onnx.NodeProto]]]:
    """Each value through which alone the input reaches the output, in order, with the nodes that come after it."""
    nodes, flowing = needed_for(graph, [output]), {value.name for value in graph.input}
    for node in nodes:
        if not flowing.isdisjoint(reads(node)):
            flowing.update(node.output)
    live, joints = {output}, []
    for index in reversed(range(len(nodes))):
        live = (live - set(nodes[index].output)) | (reads(nodes[index]) & flowing)
        if len(live) == 1 and not flowing.isdisjoint(nodes[index].output):
            joints.append((min(live), nodes[index:]))
    return joints[::-1]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> set[str]:
    """Every name that a node or its bodies read."""
    inner = (reads(step) for body in bodies_of(node) for step in body.node)
    return set(node.input).union(*inner, (value.name for body in bodies_of(node) for value in body.output)) - {""}


def needed_for(graph: onnx.GraphProto, names: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes without which these values cannot be computed, in order."""
    wanted, nodes = set(names), []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted |= reads(node)
            nodes.append(node)
    return nodes[::-1]


def drop_unused(graph: onnx.GraphProto) -> None:
    for body in (body for node in graph.node for body in bodies_of(node)):
        drop_unused(body)
    outputs = {value.name for value in graph.output}
    nodes = needed_for(graph, outputs)
    used = outputs.union(*map(reads, nodes), *(node.output for node in nodes))
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
    for entries in graph.initializer, graph.value_info:
        for index in reversed(range(len(entries))):
            if entries[index].name not in used:
                del entries[index]


def rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """In every node, but not in the lists of the model's inputs and outputs."""
    for node in nodes_in(graph):
        for ends in node.input, node.output:
            if old in ends:
                ends[:] = [new if name == old else name for name in ends]


def store(tensor: onnx.TensorProto, values: Array) -> None:
    """Replace a constant's values. It keeps its name and type."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values).astype(dtype), tensor.name))


def fold_constants(
    model: onnx.ModelProto, spare: Callable[[onnx.NodeProto], bool] = lambda _: False
) -> onnx.ModelProto:
    """Turn whatever does not depend on the input into initializers, in place. 8-bit weights become floats."""
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)
    _fold(model.graph, {}, {entry.domain: entry.version for entry in model.opset_import}, spare)
    drop_unused(model.graph)
    return model


def _fold(
    graph: onnx.GraphProto,
    outer: Mapping[str, onnx.TensorProto],
    opsets: dict[str, int],
    spare: Callable[[onnx.NodeProto], bool],
) -> None:
    known = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    outputs, folded = {value.name for value in graph.output}, []
    for index, node in enumerate(graph.node):
        for body in bodies_of(node):
            _fold(body, known, opsets, spare)
        is_plain = not (node.domain or bodies_of(node) or node.op_type.startswith("Random") or spare(node))
        if is_plain and reads(node) <= known.keys() and outputs.isdisjoint(node.output):
            feeds = {name: numpy_helper.to_array(known[name]) for name in reads(node)}
            for name, value in zip(node.output, _evaluate(node, feeds, opsets), strict=True):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
                known[name] = graph.initializer[-1]
            folded.append(index)
    for index in reversed(folded):
        del graph.node[index]


def _evaluate(node: onnx.NodeProto, feeds: dict[str, Array], opsets: dict[str, int]) -> Any:
    if node.op_type == "DequantizeLinear":
        # The reference has none before opset 19, which only added types.
        opsets = {"": max(opsets[""], 19)}
    ends = [[onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.output)]
    return ReferenceEvaluator(helper.make_graph([node], "node", ends[0], ends[1]), opsets=opsets).run(None, feeds)
