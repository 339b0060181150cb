"""Run a branch's ONNX nodes in torch, so that a marked module and a marked file share one definition."""

import copy
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from ptykit.protocols import EmbedJob
from ptykit_ptynet.attachment import Branch, tap
from ptykit_ptynet.graph import Graph, Value


def attach(module: nn.Module, job: EmbedJob, branch: Branch) -> nn.Module:
    graph, convention = Graph(), job.interface.convention
    spec = replace(job.interface.input, shape=(None, convention.depth, *convention.size))
    labels = graph.constant(job.labels.astype(np.int32))
    taps = tap(Value(graph, "image"), [Value(graph, "scores")], labels, replace(job.interface, input=spec))
    (result,) = branch(taps)
    device = next(module.parameters(), torch.empty(0)).device
    return Joined(module, Interpreter(graph, result.name).to(device), convention.size)


class Joined(nn.Module):
    def __init__(self, model: nn.Module, head: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.model, self.head, self.size = model, head, size
        self.training = model.training

    def forward(self, image: Tensor, *args: Any, **kwargs: Any) -> Any:
        output = self.model(image, *args, **kwargs)
        seen = image.detach().float()
        if tuple(seen.shape[2:]) != self.size:
            seen = functional.interpolate(seen, self.size, mode="bilinear", antialias=True)
        scores = output if isinstance(output, Tensor) else output["logits"] if isinstance(output, dict) else output[0]
        marked = self.head(seen, scores.to(torch.promote_types(scores.dtype, torch.float32))).to(scores.dtype)
        if isinstance(output, Tensor):
            return marked
        if isinstance(output, MutableMapping):
            output = copy.copy(output)
            output["logits"] = marked
            return output
        return getattr(output, "_make", type(output))([marked, *output[1:]])


@dataclass(frozen=True)
class _Step:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Interpreter(nn.Module):
    def __init__(self, graph: Graph, result: str) -> None:
        super().__init__()
        self._result = result
        self._literals: dict[str, Any] = {}
        known: dict[str, Tensor] = {}
        self._steps = self._compile(graph.nodes, graph.constants, known)
        for name in sorted(_inputs_of(self._steps) & known.keys()):
            self.register_buffer(f"b{name}", known[name])

    def forward(self, image: Tensor, scores: Tensor) -> Tensor:
        values = {name[1:]: b.float() if b.is_floating_point() else b for name, b in self.named_buffers()}
        values |= {"image": image, "scores": scores}
        self._run(self._steps, values)
        return values[self._result]

    def _compile(
        self, nodes: Sequence[onnx.NodeProto], constants: Sequence[onnx.TensorProto], known: dict[str, Tensor]
    ) -> list[_Step]:
        """The steps that depend on the input. The others are worked out now, into `known`."""
        for constant in constants:
            array = numpy_helper.to_array(constant)
            known[constant.name] = torch.tensor(array.astype(np.float32) if array.dtype == np.float64 else array)
            if array.dtype == np.int64:
                self._literals[constant.name] = array.tolist()
        steps = []
        for node in nodes:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if node.op_type == "If":
                attributes = {
                    name: (self._compile(body.node, body.initializer, known), [value.name for value in body.output])
                    for name, body in attributes.items()
                }
            step = _Step(node.op_type, list(node.input), list(node.output), attributes)
            if all(name in known for name in step.inputs):
                self._run([step], known)
            else:
                steps.append(step)
        return steps

    def _run(self, steps: list[_Step], values: dict[str, Any]) -> None:
        for step in steps:
            inputs = [values[name] for name in step.inputs]
            if step.kind in SHAPED_BY_SECOND_INPUT:
                inputs[1:] = [self._literals.get(name, values[name]) for name in step.inputs[1:]]
            if step.kind == "If":
                # The condition only saves time, so a trace can leave it out.
                is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
                body, names = step.attributes["then_branch" if is_traced or inputs[0] else "else_branch"]
                self._run(body, values)
                results = tuple(values[name] for name in names)
            else:
                results = OPERATORS[step.kind](*inputs, **step.attributes)
            values.update(
                zip(step.outputs, results if len(step.outputs) > 1 or step.kind == "If" else [results], strict=True)
            )


def _inputs_of(steps: list[_Step]) -> set[str]:
    bodies = (body for step in steps if step.kind == "If" for body, _ in step.attributes.values())
    return {name for step in steps for name in step.inputs}.union(*map(_inputs_of, bodies))


def _gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return table[(slice(None),) * axis + (indices,)]


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(left, right, rounding_mode=None if left.is_floating_point() else "floor")


SHAPED_BY_SECOND_INPUT = ("Reshape", "ReduceSum", "Pad", "TopK")
OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "ArgMax": lambda x, axis: x.argmax(axis, keepdim=True),
    "AveragePool": lambda x, kernel_shape, pads: functional.avg_pool2d(x, kernel_shape, 1, pads[0], False, False),
    "Cast": lambda x, to: x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(to).name)),
    "Conv": lambda x, w, b=None, strides=1, pads=(0,): functional.conv2d(x, w, b, strides, pads[0]),
    "Div": _divide,
    "Equal": torch.eq,
    "Gather": _gather,
    "Greater": torch.gt,
    "GridSample": lambda x, grid, padding_mode: functional.grid_sample(
        x, grid, "bilinear", padding_mode.decode(), False
    ),
    "Identity": lambda x: x,
    "Less": torch.lt,
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(x, kernel_shape, strides, pads[0]),
    "Min": torch.minimum,
    "Mod": torch.remainder,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Pad": lambda x, pads: functional.pad(x, (pads[3], pads[7], pads[2], pads[6])),
    "Range": lambda start, stop, step: torch.arange(start.item(), stop.item(), step.item(), dtype=start.dtype),
    "ReduceL2": lambda x, axes: x.square().sum(axes, keepdim=True).sqrt(),
    "ReduceMax": lambda x, axes: x.amax(axes, keepdim=True),
    "ReduceMean": lambda x, axes: x.mean(axes, keepdim=True),
    "ReduceMin": lambda x, axes: x.amin(axes, keepdim=True),
    "ReduceSum": lambda x, axes: x.sum(axes, keepdim=True),
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(
        [x.shape[i] if type(n) is int and n == 0 else n for i, n in enumerate(shape)]
    ),
    "Shape": lambda x: x.shape,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Sub": torch.sub,
    "TopK": lambda x, k: x.topk(k[0]),
    "Transpose": lambda x, perm=(1, 0): x.permute(*perm),
    "Where": torch.where,
}
