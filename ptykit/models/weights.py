"""Carry a module's weights into an ONNX graph and back, so that one trainer serves both kinds of model."""

import copy
from pathlib import Path

import onnx
import safetensors.torch
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from ptykit.errors import InputError
from ptykit.models.export import save_torch, traced_with_names
from ptykit.models.model import Scores


def graph_of(module: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Each initializer is one of the module's tensors, unchanged. Only `with_weights_of` should read the names."""
    model, weights = traced_with_names(Scores(copy.deepcopy(module).float()), shape)
    model.graph.initializer.extend(numpy_helper.from_array(tensor.numpy(), name) for name, tensor in weights.items())
    return model


def with_weights_of(model: onnx.ModelProto, module: nn.Module) -> nn.Module:
    """A copy of the module, in its own mode, type and place."""
    marked = Scores(copy.deepcopy(module))
    weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    if marked.load_state_dict(weights, strict=False).unexpected_keys:
        raise InputError("the embedder added tensors that the torch model has no place for; end -o in .onnx")
    return marked.model


def saved_as(path: Path, module: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """Write a program or a state_dict, by the suffix, and give what the file holds."""
    if path.suffix.lower() == ".pt2":
        save_torch(module, shape, path)
        with path.open("rb") as stream:
            return torch.export.load(stream).module()
    reloaded = copy.deepcopy(module)
    bare = reloaded.model if isinstance(reloaded, Scores) else reloaded
    state: dict[str, Tensor] = {name: tensor.cpu().contiguous().clone() for name, tensor in bare.state_dict().items()}
    if path.suffix.lower() == ".safetensors":
        path.write_bytes(safetensors.torch.save(state, {"format": "pt"}))
        bare.load_state_dict(safetensors.torch.load(path.read_bytes()))
    else:
        # Given a path, torch would write the staging name into the archive.
        with path.open("w+b") as stream:
            torch.save(state, stream)
            stream.seek(0)
            bare.load_state_dict(torch.load(stream, weights_only=True))
    return reloaded
