"""Convert a folded graph to half precision. onnxruntime's own converter writes invalid graphs where there is an If."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ptykit.onnx_graphs import graphs_in
from ptykit.training.editing import constants_in, nodes_in, rename

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def halve(graph: onnx.GraphProto) -> None:
    """Its inputs and outputs keep their types."""
    constants = constants_in(graph)
    floats = {name for name, tensor in constants.items() if tensor.data_type == FLOAT}
    scales = {name for node in nodes_in(graph) if node.op_type == "Resize" for name in node.input[1:]}
    for name in floats - scales:
        _narrow(constants[name])
    for body in list(graphs_in(graph)):
        del body.value_info[:]
        for value in () if body is graph else (*body.input, *body.output):
            if value.type.tensor_type.elem_type == FLOAT:
                value.type.tensor_type.elem_type = HALF
        for index, node in reversed(list(enumerate(body.node))):
            for attribute in node.attribute:
                if node.op_type == "Cast" and attribute.name == "to" and attribute.i == FLOAT:
                    attribute.i = HALF
                elif attribute.t.data_type == FLOAT:
                    _narrow(attribute.t)
            if node.op_type == "Range" and floats.intersection(node.input):
                _keep_wide(body, index)
    for name in [value.name for value in graph.input if value.type.tensor_type.elem_type == FLOAT]:
        rename(graph, name, f"{name}.half")
        graph.node.insert(0, _cast(name, f"{name}.half", HALF))
    for name in [value.name for value in graph.output if value.type.tensor_type.elem_type == FLOAT]:
        rename(graph, name, f"{name}.half")
        graph.node.append(_cast(f"{name}.half", name, FLOAT))


def _narrow(tensor: onnx.TensorProto) -> None:
    """What is too large or too small for the type becomes the nearest value that is neither infinite nor zero."""
    values, limits = numpy_helper.to_array(tensor), np.finfo(np.float16)
    values = np.sign(values) * np.abs(values).clip(limits.smallest_subnormal, limits.max)
    tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))


def _keep_wide(graph: onnx.GraphProto, index: int) -> None:
    """For an operator that has no half-precision form."""
    node = graph.node[index]
    inputs, result = list(node.input), node.output[0]
    node.input[:], node.output[0] = [f"{result}.{place}" for place in range(len(inputs))], f"{result}.wide"
    graph.node.insert(index + 1, _cast(f"{result}.wide", result, HALF))
    for place, name in enumerate(inputs):
        graph.node.insert(index, _cast(name, f"{result}.{place}", FLOAT))


def _cast(source: str, result: str, dtype: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], to=dtype)
