"""Join a branch to an ONNX model, keeping the model's inputs and outputs as they are."""

import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import version_converter

from ptykit.audio import AudioConvention
from ptykit.errors import InputError, first_line
from ptykit.interface import Interface
from ptykit.onnx_graphs import graphs_in
from ptykit.protocols import EmbedJob, Marked
from ptykit_ptynet.graph import OPSET, Graph, Value

IR_VERSION = 8


@dataclass(frozen=True)
class Taps:
    """What a branch reads."""

    planes: Value
    """The input as float32 (N, C, height, width), still in the host's normalisation. Sound is (N, 1, bins, time)."""
    height: Value
    width: Value
    outputs: Sequence[Value]
    """The host's, in the order of `Interface.outputs`."""
    labels: Value
    """int32, one for each symbol."""
    may_skip_rows: bool = True
    """Whether shapes may depend on the input's values, which torch cannot export."""


Branch = Callable[[Taps], Sequence[Value]]
"""Gives a replacement for each of the host's outputs."""


def tap(image: Value, outputs: Sequence[Value], labels: Value, interface: Interface) -> Taps:
    graph, convention = image.graph, interface.convention
    planes = image if convention.dtype == "float32" else image.cast(np.float32)
    if isinstance(convention, AudioConvention):
        if ones := [axis for axis, letter in enumerate(convention.axes, 1) if letter == "1"]:
            planes = planes.op("Squeeze", ones)
        if convention.is_time_first:
            planes = planes.op("Transpose", perm=[0, 2, 1])
        planes = planes.op("Unsqueeze", [1] if convention.audio.fft else [1, 2])
        return Taps(planes, graph.constant(convention.audio.bins), planes.size(3), outputs, labels)
    if convention.layout == "nhwc":
        planes = planes.op("Transpose", perm=[0, 3, 1, 2])
    elif convention.layout == "nhw":
        planes = planes.op("Unsqueeze", [1])
    declared = interface.input.shape[2:4] if convention.layout == "nchw" else interface.input.shape[1:3]
    height, width = (graph.constant(side) if side else planes.size(axis) for axis, side in enumerate(declared, 2))
    return Taps(planes, height, width, outputs, labels)


def attach(model: onnx.ModelProto, job: EmbedJob, branch: Branch) -> Marked:
    graph = Graph(_raise_opset(model), names := _unused_names(model))
    inner = {output.name: next(names) for output in job.interface.outputs}
    maps = _take_zip_maps(model.graph, inner.keys())
    _rename(model.graph, inner)
    labels = graph.constant(job.labels.astype(np.int32))
    outputs = [Value(graph, name) for name in inner.values()]
    results = branch(tap(Value(graph, job.interface.input.name), outputs, labels, job.interface))
    model.graph.node.extend(graph.nodes)
    model.graph.node.extend(
        onnx.helper.make_node("Identity", [result.name], [name]) for result, name in zip(results, inner, strict=True)
    )
    model.graph.node.extend(maps)
    model.graph.initializer.extend(graph.constants)
    return Marked(model, labels.name)


def _take_zip_maps(graph: onnx.GraphProto, marked: Collection[str]) -> list[onnx.NodeProto]:
    """Remove the nodes that repeat a marked output as a map, and give copies that go after the mark.

    Any other output that is not a tensor might name the class too, and would contradict the mark.
    """
    producers = {name: node for node in graph.node for name in node.output}

    def origin(name: str) -> str:
        while name in producers and producers[name].op_type == "Identity":
            name = producers[name].input[0]
        return name

    by_origin, maps = {origin(name): name for name in marked}, []
    for output in graph.output:
        if output.type.WhichOneof("value") in ("tensor_type", None):
            continue
        node = producers.get(output.name)
        is_read = any(output.name in other.input for part in graphs_in(graph) for other in part.node)
        if node is None or node.op_type != "ZipMap" or origin(node.input[0]) not in by_origin or is_read:
            raise InputError(
                f"the output {output.name} is not a tensor, so it would carry no mark; export the model with its "
                "scores as a plain tensor in that place (in skl2onnx, with the option zipmap=False)"
            )
        maps.append(copy.deepcopy(node))
        maps[-1].input[0] = by_origin[origin(node.input[0])]
        graph.node.remove(node)
    return maps


def _raise_opset(model: onnx.ModelProto) -> int:
    standard = next((entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)
    if standard is None:
        standard = model.opset_import.add(domain="", version=OPSET)
    if standard.version < OPSET:
        try:
            model.graph.CopyFrom(version_converter.convert_version(model, OPSET).graph)
        except Exception as error:
            raise InputError(
                f"the model's opset {standard.version} cannot be converted ({first_line(error)}); "
                f"export it with opset {OPSET} or later"
            ) from error
        standard.version = OPSET
    if model.ir_version < 4:
        # These had to be listed as inputs. From IR 4 on, that would make them overridable instead of constant.
        weights = {tensor.name for tensor in model.graph.initializer}
        for value in [value for value in model.graph.input if value.name in weights]:
            model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, IR_VERSION)
    return standard.version


def _unused_names(model: onnx.ModelProto) -> Iterator[str]:
    taken: set[str] = set()
    for graph in graphs_in(model.graph):
        taken.update(value.name for value in (*graph.input, *graph.initializer, *graph.value_info))
        taken.update(name for node in graph.node for name in node.output)
    return (name for name in map(str, itertools.count(len(taken))) if name not in taken)


def _rename(top: onnx.GraphProto, names: dict[str, str]) -> None:
    """Everywhere but in the list of the model's outputs."""
    for graph in graphs_in(top):
        for node in graph.node:
            for ends in node.input, node.output:
                ends[:] = [names.get(name, name) for name in ends]
        for value in (*graph.value_info, *(() if graph is top else graph.output)):
            value.name = names.get(value.name, value.name)
