"""Writing a module as ONNX, or as a .pt2 program, with nothing in the file about where it came from."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ptykit.errors import InputError, first_line
from ptykit.files import atomic_write, staging
from ptykit.models.model import evaluating, noise
from ptykit.models.onnx_file import release, write_anonymous
from ptykit.models.tracing import Export, branches_on_input, by_dynamo, by_tracing, exported_program, row_by_row
from ptykit.runtime import import_onnxruntime

TRACED_BATCH = 2
"""A batch of 1 would let the exporters drop or fix the batch axis."""
CHECKED_BATCH = 3
SINGLE_FILE_BYTES = 2_000_000_000
FATAL_ONLY = 4
STDOUT = 1
TOLERANCE = 1e-3
"""Relative to the largest score."""


def export_onnx(module: nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """Write `path`, and beyond 2 GB `PATH.data`, once onnxruntime agrees with the module. `shape` has no batch axis."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _exporting(module), staging(path.parent) as folder:
        example, batch = noise(TRACED_BATCH, shape), noise(CHECKED_BATCH, shape)
        expected = _run(module, batch)
        weights = module.state_dict().values()
        large = sum(tensor.nbytes for tensor in weights if isinstance(tensor, Tensor)) > SINGLE_FILE_BYTES
        draft = folder / path.name
        faults = []
        for exporter in _exporters(module, example, large):
            try:
                graph, left_out = exporter(module, example, large)
                write_anonymous(graph, left_out, expected.shape[1:], draft)
                del graph, left_out
                if large:
                    release(weights)
                _check_onnx(draft, batch, expected)
            except OSError:
                raise
            except Exception as error:
                faults.append(error)
                continue
            for file in sorted(folder.iterdir(), reverse=True):
                file.replace(path.with_name(file.name))
            return
    raise InputError(f"The model cannot be exported to ONNX: {_cause(faults[0])}") from faults[0]


def traced_with_names(module: nn.Module, shape: tuple[int, ...]) -> Export:
    """A graph with nothing folded, and the tensors that it leaves out, under their names in the state_dict."""
    with _exporting(module):
        example = noise(TRACED_BATCH, shape)
        try:
            if branches_on_input(module, example[:1]):
                raise InputError("it branches on its input")
            return by_tracing(module, example, large=True)
        except Exception as error:
            raise InputError(f"The model cannot be traced for training ({_cause(error)}); end -o in .onnx") from error


def save_torch(module: nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """Write a program with a dynamic batch that `torch.export.load(path).module()` runs without ptykit."""
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise InputError("A TorchScript model cannot be saved as .pt2; write ONNX, or start from its state_dict.")
    with _exporting(module):
        batch = noise(CHECKED_BATCH, shape)
        expected = _run(module, batch)
        try:
            program = exported_program(_Nameless(module), noise(TRACED_BATCH, shape))
            _forget_origins(program)
            _compare(program.module()(batch.clone()).numpy(), expected)
        except Exception as error:
            raise InputError(f"The model cannot be saved as .pt2: {_cause(error)}") from error
        with atomic_write(path) as stream:
            torch.export.save(program, stream)


def _exporters(module: nn.Module, example: Tensor, large: bool) -> list[Callable]:
    """Tracing is several times faster than dynamo, but freezes branches and copies the weights."""
    if branches_on_input(module, example[:1]):
        return [by_dynamo]
    return [by_dynamo, by_tracing, row_by_row] if large else [by_tracing, by_dynamo, row_by_row]


class _Nameless(nn.Module):
    """Computes the same as a module, from tensors that have numbers for names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        tensors: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
        self.numbers = {name: f"t{number}" for number, name in enumerate(tensors)}
        for name, tensor in tensors.items():
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(self.numbers[name], tensor)
            else:
                self.register_buffer(self.numbers[name], tensor)
        self.run: Callable = lambda tensors, batch: torch.func.functional_call(module, tensors, batch)

    def forward(self, input: Tensor) -> Tensor:
        return self.run({name: getattr(self, number) for name, number in self.numbers.items()}, input)


def _forget_origins(program: torch.export.ExportedProgram) -> None:
    program.example_inputs = None
    for graph_module in program.graph_module.modules():
        for node in graph_module.graph.nodes:
            node.meta = {key: value for key, value in node.meta.items() if key in ("val", "unbacked_bindings")}


def _run(module: nn.Module, batch: Tensor) -> np.ndarray:
    try:
        scores = module(batch.clone())
    except Exception as error:
        raise InputError(f"The model does not run on a batch of shape {tuple(batch.shape)}: {_cause(error)}") from error
    if not isinstance(scores, Tensor) or scores.shape[:1] != batch.shape[:1]:
        raise InputError("The model must return one tensor, with a row of scores for each input.")
    if not scores.isfinite().all():
        raise InputError("The model returns NaN or infinite scores; check its weights.")
    return scores.detach().numpy()


def _check_onnx(path: Path, batch: Tensor, expected: np.ndarray) -> None:
    """Not through `Session`, which works around a broken batch axis and would hide it."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    # Rearranging the weights would copy them all for the sake of two runs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for count in (len(batch), 1):
        (scores,) = session.run(["output"], {"input": batch[:count].numpy()})
        _compare(scores, expected[:count])


def _compare(actual: np.ndarray, expected: np.ndarray) -> None:
    if actual.shape != expected.shape:
        raise InputError(f"the copy returns shape {actual.shape} where the model returns {expected.shape}.")
    difference = np.abs(actual - expected).max()
    if not difference <= TOLERANCE * np.abs(expected).max():
        raise InputError(
            f"the copy's scores differ from the model's by {difference:.3g}; is the model random in eval mode?"
        )


def _cause(error: BaseException) -> str:
    """Torch wraps the telling error in pages of advice."""
    return _cause(error.__cause__) if error.__cause__ and not isinstance(error, InputError) else first_line(error)


@contextmanager
def _exporting(module: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(evaluating(module))
        # The fused attention kernel has no counterpart in ONNX.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)

        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # A failed trace prints its whole graph from C++, past sys.stdout.
        sys.stdout.flush()
        nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
        stdout = os.dup(STDOUT)
        stack.callback(os.close, stdout)
        stack.callback(os.dup2, stdout, STDOUT)
        os.dup2(nowhere.fileno(), STDOUT)
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        yield
