"""Run an ONNX graph in torch."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from ptykit.training.editing import attributes_of, constants_in, nodes_in, reads
from ptykit.training.operators import LITERAL_FROM, OPERATORS
from ptykit.training.spatial import Unsupported


@dataclass(frozen=True)
class _Step:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    reads: set[str]
    """Its inputs, and what its branches read."""


class Interpreter(nn.Module):
    """Takes the graph's inputs and gives a list of values. Its constants must have been folded.

    The constants named in `trainable` are parameters, and the others are buffers. Half precision is widened to float32.
    In training mode, batch norms use and update their statistics.
    """

    def __init__(self, model: onnx.ModelProto, trainable: Collection[str] = ()) -> None:
        super().__init__()
        graph = model.graph
        self.training = False
        self._inputs, self._outputs = ([value.name for value in ends] for ends in (graph.input, graph.output))
        opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self._steps = _compile(graph, opset)
        literal = {name for node in nodes_in(graph) for name in node.input[_literal_from(node.op_type) :]}
        computed = {name for node in nodes_in(graph) for name in node.input[: _literal_from(node.op_type)]}
        self._literals: dict[str, Any] = {"": None}
        self._slots: dict[str, str] = {}
        self._dtypes: dict[str, torch.dtype] = {}
        for name, constant in constants_in(graph).items():
            array = numpy_helper.to_array(constant)
            if name in literal:
                self._literals[name] = array.tolist()
            if name in computed or name not in literal:
                self._slots[name] = slot = f"t{len(self._slots)}"
                tensor = torch.tensor(array.astype(np.float32) if "float16" in array.dtype.name else array)
                self._dtypes[name] = tensor.dtype
                if name in trainable:
                    self.register_parameter(slot, nn.Parameter(tensor))
                else:
                    self.register_buffer(slot, tensor)

    def tensors(self) -> dict[str, Tensor]:
        """Parameters and buffers by their names in the graph."""
        return {name: getattr(self, slot) for name, slot in self._slots.items()}

    def forward(self, *inputs: Tensor, wanted: Sequence[str] | None = None, start: str | None = None) -> list[Tensor]:
        """With `start`, the one input is that value inside the graph."""
        values: dict[str, Any] = self.tensors()
        # As after half() or double() on a module that holds this one.
        values |= {name: values[name].to(dtype) for name, dtype in self._dtypes.items() if values[name].dtype != dtype}
        values |= {"": None, **dict(zip([start] if start else self._inputs, inputs, strict=True))}
        return self._run(self._steps, values, wanted or self._outputs, inputs[0].device)

    def _run(
        self, steps: list[_Step], values: dict[str, Any], wanted: Sequence[str], device: torch.device
    ) -> list[Any]:
        plan = _plan(steps, wanted, values)
        for step, spent in plan:
            split = _literal_from(step.kind)
            inputs = [_tensor(values[name], device) for name in step.inputs[:split]]
            inputs += [self._literals[n] if n in self._literals else _literal(values[n]) for n in step.inputs[split:]]
            if step.kind == "If":
                # A trace cannot follow the condition. In a gate it only saves time, so the full branch is right.
                is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
                body, names = step.attributes["then_branch" if is_traced or inputs[0] else "else_branch"]
                results = self._run(body, dict(values), names, device)
            else:
                mode = {"training_mode": self.training} if step.kind == "BatchNormalization" else {}
                results = OPERATORS[step.kind](*inputs, **(step.attributes | mode))
                if isinstance(results, Tensor | torch.Size):
                    results = [results]
            for name in filter(None, step.outputs[len(results) :]):
                if name in wanted or any(name in later.reads for later, _ in plan):
                    raise Unsupported(f"a further output of {step.kind}")
            values.update(zip(step.outputs, results, strict=False))
            for name in spent:
                values.pop(name, None)
        return [values[name] for name in wanted]


def _plan(steps: list[_Step], wanted: Sequence[str], known: Collection[str]) -> list[tuple[_Step, set[str]]]:
    """The steps that are needed, each with the values that it is the last to read."""
    needed, plan = set(wanted), []
    for step in reversed(steps):
        if any(name in needed and name not in known for name in step.outputs):
            plan.append((step, step.reads - needed))
            needed |= step.reads
    return plan[::-1]


def _compile(graph: onnx.GraphProto, opset: int) -> list[_Step]:
    steps = []
    for node in graph.node:
        kind, attributes = node.op_type, attributes_of(node)
        if kind == "If":
            attributes = {
                name: (_compile(body, opset), [value.name for value in body.output])
                for name, body in attributes.items()
            }
        elif kind == "Split":
            attributes["num_outputs"] = len(node.output)
        elif kind in ("Softmax", "LogSoftmax") and opset < 13:
            attributes = {"axis": 1, **attributes, "flatten": True}
        if kind != "If":
            _check(node, OPERATORS.get(kind) if node.domain in ("", "ai.onnx") else None, attributes)
        steps.append(_Step(kind, list(node.input), list(node.output), attributes, reads(node)))
    return steps


def _check(node: onnx.NodeProto, operator: Callable[..., Any] | None, attributes: dict[str, Any]) -> None:
    if operator is None:
        raise Unsupported(f"the operator {node.op_type}")
    if attributes and (unknown := attributes.keys() - inspect.signature(operator).parameters.keys()):
        raise Unsupported(f"the attribute {min(unknown)} of {node.op_type}")


def _literal_from(kind: str) -> int:
    return LITERAL_FROM.get(kind, 1 << 20)


def _tensor(value: Any, device: torch.device) -> Any:
    """A shape stays a `torch.Size` until it is computed with, so that a traced batch length stays free."""
    return torch.tensor(value, dtype=torch.int64, device=device) if isinstance(value, torch.Size) else value


def _literal(value: Any) -> Any:
    return value.tolist() if isinstance(value, Tensor) else value
