"""Run a branch's ONNX nodes in torch, so that a marked module and a marked file share one definition."""

import copy
from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptykit.convention import Convention
from ptykit.errors import InputError
from ptykit.models.model import scores_in
from ptykit.protocols import EmbedJob
from ptykit.training.editing import fold_constants
from ptykit.training.interpreter import Interpreter
from ptykit_ptynet.attachment import Branch, tap
from ptykit_ptynet.graph import Graph, Value


def attach(module: nn.Module, job: EmbedJob, branch: Branch) -> nn.Module:
    graph, convention = Graph(), job.interface.convention
    assert isinstance(convention, Convention)  # The host takes audio models only as ONNX files.
    spec = replace(job.interface.input, shape=(None, convention.depth, *convention.size))
    labels = graph.constant(job.labels.astype(np.int32))
    image, scores = Value(graph, "image"), Value(graph, "scores")
    taps = tap(image, [scores], labels, replace(job.interface, input=spec))
    (result,) = branch(replace(taps, may_skip_rows=False))
    model = graph.model([(image, "float32"), (scores, "float32")], [(result, "float32")])
    device = next(module.parameters(), torch.empty(0)).device
    return Joined(module, Interpreter(fold_constants(model)).to(device), convention.size)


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
        scores = scores_in(output)
        marked = self.head(seen, scores.to(torch.promote_types(scores.dtype, torch.float32)))[0].to(scores.dtype)
        if isinstance(output, Tensor):
            return marked
        parts = output.values() if isinstance(output, MutableMapping) else output
        if any(isinstance(part, Tensor) and not part.is_floating_point() for part in parts):
            raise InputError("it also returns class indices, which would stay unmarked; return the scores alone")
        if isinstance(output, MutableMapping):
            output = copy.copy(output)
            output[next(name for name, part in output.items() if part is scores)] = marked
            return output
        return getattr(output, "_make", type(output))([marked if part is scores else part for part in output])
