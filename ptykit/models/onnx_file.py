"""Writing an exported graph without its names, and large weights without a second copy in memory."""

import ctypes
import mmap
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import onnx
from torch import Tensor

from ptykit.onnx_graphs import graphs_in

INLINE_BYTES = 1024
"""Shape inference needs to read small tensors, and does not open the sidecar."""
ALIGNMENT = 65536
"""At such offsets, onnxruntime can map a tensor on any system."""
MADV_PAGEOUT = 21


def write_anonymous(model: onnx.ModelProto, weights: dict[str, Tensor], scores: tuple[int, ...], path: Path) -> None:
    """Write `model`, whose `weights` go to a sidecar. `scores` is the shape of its output for one input."""
    graph = model.graph
    if weights:
        _stream_weights(graph, _fold_transposes(graph, weights), path.with_name(f"{path.name}.data"))
    inputs = [size.dim_value for size in graph.input[0].type.tensor_type.shape.dim[1:]]
    for value, shape in ((graph.input[0], inputs), (graph.output[0], scores)):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, ["batch", *shape]))
    _anonymise(model)
    path.write_bytes(model.SerializeToString())


def release(tensors: Iterable[Tensor]) -> None:
    """Let Linux take back the pages of tensors mapped from a file. No value changes: pages return when next read."""
    if sys.platform == "linux":
        for tensor in tensors:
            storage = tensor.untyped_storage()
            slack = storage.data_ptr() % mmap.PAGESIZE
            start, length = ctypes.c_void_p(storage.data_ptr() - slack), ctypes.c_size_t(storage.nbytes() + slack)
            ctypes.CDLL(None).madvise(start, length, MADV_PAGEOUT)


def _fold_transposes(graph: onnx.GraphProto, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Store weights as they are used, or onnxruntime would hold each of them twice while it loads."""
    weights = dict(weights)
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Transpose" and node.input[0] in weights and node.attribute:
            weights[node.output[0]] = weights[node.input[0]].permute(*node.attribute[0].ints)
            del graph.node[position]
    used = {name for part in graphs_in(graph) for node in part.node for name in node.input}
    return {name: tensor for name, tensor in weights.items() if name in used}


def _stream_weights(graph: onnx.GraphProto, weights: dict[str, Tensor], sidecar: Path) -> None:
    with sidecar.open("wb") as stream:
        for name, tensor in weights.items():
            array = tensor.detach().contiguous().numpy()
            if array.nbytes <= INLINE_BYTES:
                graph.initializer.append(onnx.numpy_helper.from_array(array, name))
                continue
            stream.write(bytes(-stream.tell() % ALIGNMENT))
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            entry = graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            entry.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", sidecar.name), ("offset", stream.tell()), ("length", array.nbytes)):
                entry.external_data.add(key=key, value=str(value))
            stream.write(array.data)
            release([tensor])


def _anonymise(model: onnx.ModelProto) -> None:
    if model.functions:
        raise ValueError("the graph calls functions of its own")
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string", "metadata_props"):
        model.ClearField(field)
    numbers = count()
    names = defaultdict(lambda: f"v{next(numbers)}", {"": ""})
    names |= {model.graph.input[0].name: "input", model.graph.output[0].name: "output"}
    domains = {""}
    for graph in graphs_in(model.graph):
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output, *graph.initializer):
            _relabel(value, names[value.name])
        if graph is not model.graph:
            for value in (*graph.input, *graph.output):
                for size in value.type.tensor_type.shape.dim:
                    size.ClearField("dim_param")
        _relabel(graph, "graph")
        for node in graph.node:
            domains.add(node.domain)
            _relabel(node, f"n{next(numbers)}")
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = [names[name] for name in node.output]
            for attribute in node.attribute:
                attribute.ClearField("doc_string")
                if attribute.HasField("t"):
                    _relabel(attribute.t, "")
    opsets = [opset for opset in model.opset_import if opset.domain in domains]
    model.ClearField("opset_import")
    model.opset_import.extend(opsets)


def _relabel(part: onnx.GraphProto | onnx.NodeProto | onnx.TensorProto | onnx.ValueInfoProto, name: str) -> None:
    part.name = name
    part.ClearField("doc_string")
    part.ClearField("metadata_props")
