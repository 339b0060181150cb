"""Ways to export a module. Each gives a graph and, for a large model, the weights that it left out of it."""

import io
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

OPSET = 18
READS_VALUES = {
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__array__",
    "item",
    "tolist",
    "numpy",
    "equal",
    "allclose",
}

Export = tuple[onnx.ModelProto, dict[str, Tensor]]


def by_tracing(module: nn.Module, example: Tensor, large: bool) -> Export:
    scripted = [isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()]
    if any(scripted) and not scripted[0]:
        module = torch.jit.trace(module, example.clone(), check_trace=False)
    stream = io.BytesIO()
    torch.onnx.export(
        module,
        (example.clone(),),
        stream,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
        training=torch.onnx.TrainingMode.PRESERVE,
        export_params=not large,
        do_constant_folding=not large,
        # Otherwise equal weights are merged through Identity nodes, which many tools cannot read.
        keep_initializers_as_inputs=True,
    )
    model = onnx.load_from_string(stream.getvalue())
    state = module.state_dict()
    weights = {value.name: state[value.name] for value in model.graph.input[1:]} if large else {}
    del model.graph.input[1:]
    return model, weights


def by_dynamo(module: nn.Module, example: Tensor, large: bool) -> Export:
    program: Any = torch.onnx.export(
        exported_program(module, example), opset_version=OPSET, input_names=["input"], output_names=["output"]
    )
    initializers = program.model.graph.initializers
    weights = {}
    for name in list(initializers) if large else []:
        weights[name] = torch.from_numpy(initializers.pop(name).const_value.numpy())
    return program.model_proto, weights


def row_by_row(module: nn.Module, example: Tensor, large: bool) -> Export:
    """Loop over the batch, for code such as `x.view(len(x), -1)` that gives both exporters a fixed batch size."""
    model, weights = by_tracing(module, example[:1], large)
    graph, make = model.graph, onnx.helper
    row, scores = (make.make_value_info(name, onnx.TypeProto()) for name in ("input", "output"))
    body = make.make_graph(list(graph.node), "row", [row], [scores])
    del graph.node[:]
    graph.input[0].name, graph.output[0].name = "loop/input", "loop/output"
    graph.node.extend(
        [
            make.make_node("Constant", [], ["loop/axis"], value_ints=[1]),
            make.make_node("Unsqueeze", ["loop/input", "loop/axis"], ["loop/rows"]),
            make.make_node("Scan", ["loop/rows"], ["loop/scores"], body=body, num_scan_inputs=1),
            make.make_node("Squeeze", ["loop/scores", "loop/axis"], ["loop/output"]),
        ]
    )
    return model, weights


def exported_program(module: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    return torch.export.export(module, (example.clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def branches_on_input(module: nn.Module, example: Tensor) -> bool:
    """Whether Python code reads values that depend on the input, which a trace would turn into constants."""
    example = example.clone()
    try:
        with _InputReads(example) as watcher:
            module(example)
    except RuntimeError:
        # torch.cond cannot be watched, and is a branch.
        return True
    return watcher.seen


class _InputReads(TorchFunctionMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.seen = False
        self.derived = WeakTensorKeyDictionary({example: True})

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) and leaf in self.derived for leaf in tree_leaves((args, kwargs))):
            self.seen |= getattr(func, "__name__", "") in READS_VALUES
            self.derived.update({leaf: True for leaf in tree_leaves(result) if isinstance(leaf, Tensor)})
        return result
