"""Write ONNX nodes as Python expressions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ptykit.tensors import Array

OPSET = 16
"""The oldest opset with GridSample."""
LAYERS, REARRANGEMENTS = ("Conv", "MatMul"), ("Gather", "Reshape", "Transpose")


@dataclass(frozen=True)
class Value:
    graph: Graph
    name: str
    gain: float = 1
    """The graph holds the value times this, and divides it out of whatever is computed from it."""

    def amplified(self, gain: float) -> Value:
        """The same value, for use as weights.

        Pruning by magnitude across layers would take all of a layer whose weights happen to be small, though their
        scale means nothing. A gain that is a power of two changes no result.
        """
        return Value(self.graph, (self * float(gain)).name, gain)

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> Value:
        return self.op("MatMul", other)

    def reshape(self, *shape: int) -> Value:
        """As in ONNX, 0 keeps that axis's size. With a -1 as well, an empty batch is an error."""
        return self.op("Reshape", shape)

    def cast(self, dtype: Any) -> Value:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reduce(self, kind: str, *axes: int) -> Value:
        """Sum, Mean, Max, Min or L2 over axes, which are kept."""
        if kind == "Sum" or self.graph.opset >= 18:
            return self.op(f"Reduce{kind}", axes)
        return self.op(f"Reduce{kind}", axes=axes)

    def size(self, axis: int) -> Value:
        return self.op("Shape").op("Gather", axis)

    def choose(self, if_true: Any, if_false: Any) -> Value:
        return self.op("Where", if_true, if_false)


class Graph:
    """Nodes and constants under construction. Every name is a bare number, as exporters write them."""

    def __init__(self, opset: int = OPSET, names: Iterator[str] | None = None) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = names or map(str, itertools.count())

    def constant(self, content: Any) -> Value:
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return Value(self, self.constants[-1].name)

    def packed(self, array: Array) -> Value:
        """A float constant that is stored as 8 bits, with one scale for each row of its last axis."""
        scale = np.abs(array).max(axis=-1, keepdims=True).astype(np.float32) / 127 + np.float32(1e-30)
        weights = self.constant(np.round(array / scale).astype(np.int8)).cast(np.float32) * scale
        return weights.amplified(2.0 ** -round(math.log2(np.square(array, dtype=float).mean() or 1) / 2))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        sources = [item if isinstance(item, Value) else self.constant(item) for item in inputs]
        if kind not in LAYERS + REARRANGEMENTS:
            sources = [self._without_gain(source) for source in sources]
        names, gain = [next(self._names) for _ in range(count)], math.prod(source.gain for source in sources[:2])
        if gain != 1:
            sources[2:] = [bias.amplified(gain) for bias in sources[2:]]
        self.nodes.append(helper.make_node(kind, [source.name for source in sources], names, **attributes))
        results = [Value(self, name, gain) for name in names]
        return results if kind in REARRANGEMENTS else [self._without_gain(result) for result in results]

    def _without_gain(self, value: Value) -> Value:
        return value if value.gain == 1 else Value(self, value.name) / float(value.gain)

    def only_if(
        self,
        condition: Value,
        compute: Callable[[], Sequence[Value]],
        otherwise: Sequence[Value],
        dtypes: Sequence[str],
    ) -> list[Value]:
        """`compute()` when the condition holds. When it does not, none of those nodes runs."""
        then = self._branch(compute, dtypes)
        skip = self._branch(lambda: [value.op("Identity") for value in otherwise], dtypes)
        return self.ops("If", len(dtypes), condition, then_branch=then, else_branch=skip)

    def _branch(self, compute: Callable[[], Sequence[Value]], dtypes: Sequence[str]) -> onnx.GraphProto:
        outer = self.nodes, self.constants
        self.nodes, self.constants = [], []
        outputs = [_declare(value, dtype) for value, dtype in zip(compute(), dtypes, strict=True)]
        branch = helper.make_graph(self.nodes, next(self._names), [], outputs, self.constants)
        self.nodes, self.constants = outer
        return branch

    def model(self, inputs: Sequence[tuple[Value, str]], outputs: Sequence[tuple[Value, str]]) -> onnx.ModelProto:
        """This graph alone, given its inputs and outputs with their types."""
        ends = [[_declare(value, dtype) for value, dtype in side] for side in (inputs, outputs)]
        graph = helper.make_graph(self.nodes, "graph", ends[0], ends[1], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)


def _declare(value: Value, dtype: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
