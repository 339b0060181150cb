"""TorchScript and .pt2 files, which hold a program as well as weights."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from ptykit.errors import InputError, first_line
from ptykit.models.describe import describe
from ptykit.models.model import TorchModel, noise


def from_program(path: Path, kind: str) -> TorchModel:
    try:
        with path.open("rb") as stream:
            module, shape = (torch.jit.load(stream, "cpu"), None) if kind == "torchscript" else _exported(stream)
    except Exception as error:
        raise InputError(f"{path} does not load: {first_line(error)}") from error
    model = describe(module, "TorchScript" if kind == "torchscript" else "torch.export", shape)
    if not _rows_are_independent(model.module, (model.channels, *(model.size or (224, 224)))):
        raise InputError(
            f"{path} was saved for one batch size or in training mode; save it again after model.eval() and with a "
            "dynamic batch, or give its state_dict."
        )
    return model


def _exported(stream: Any) -> tuple[nn.Module, tuple[int, ...] | None]:
    program = move_to_device_pass(torch.export.load(stream), "cpu")
    (name,) = program.graph_signature.user_inputs
    (placeholder,) = program.graph.find_nodes(op="placeholder", target=name)
    shape = tuple(placeholder.meta["val"].shape[1:])
    # A batch size that was left at its default is enforced by guards, though the graph seldom depends on it.
    module = program.module(check_guards=False)
    module._forward_pre_hooks.clear()
    del module.train, module.eval
    return module, shape if len(shape) == 3 and all(isinstance(size, int) for size in shape) else None


def _rows_are_independent(module: nn.Module, shape: tuple[int, ...]) -> bool:
    batch = noise(3, shape)
    try:
        with torch.no_grad():
            together, alone = module(batch), module(batch[-1:])
    except (RuntimeError, AssertionError):
        return False
    return len(together) == len(batch) and bool((together[-1:] - alone).abs().max() <= 1e-3 * alone.abs().max())
