"""A torch module as a suspect."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from ptykit.batching import Batcher, Outputs
from ptykit.errors import InputError, first_line
from ptykit.models.describe import describe
from ptykit.models.devices import torch_device
from ptykit.models.model import TorchModel
from ptykit.tensors import Array, Reply, TensorSpec


def private_copy(module: nn.Module, size: tuple[int, int] | None = None) -> TorchModel:
    """The caller's module keeps its mode, type and device."""
    if not isinstance(module, nn.Module):
        raise InputError(f"expected a path, a name or a torch module, not {type(module).__name__}")
    twin = copy.deepcopy(module)
    kernels = [weight.shape[1] for weight in twin.parameters() if weight.ndim == 4]
    return describe(twin, type(module).__name__, (kernels[0], *size) if size and kernels else None)


class TorchSuspect:
    """`size` is for a model that does not know its own."""

    takes_images = False
    remote = False

    def __init__(self, model: TorchModel, name: str, device: str, size: Sequence[int] | None = None) -> None:
        self._name = name
        self._may_leave_gpu = device == "auto"
        self.device = torch_device(device)
        self._module = model.module
        self.input = TensorSpec("input", "float32", (None, model.channels, *(model.size or size or (None, None))))
        self.outputs = [TensorSpec("output", "float32", (None, None))]
        known = {key: getattr(model, key) for key in ("architecture", "mean", "std", "class_names", "notes")}
        self.metadata = {f"torch.{key}": json.dumps(value) for key, value in known.items() if value}
        self._batcher = Batcher(self._run, self.input, self._name)

    def ask(self, batch: Array) -> list[Reply | None]:
        try:
            return self._batcher.ask(batch)
        except InputError:
            if self.device == "cpu" or not self._may_leave_gpu:
                raise
        # Traced modules often have the CPU written into them.
        self.device = "cpu"
        return self._batcher.ask(batch)

    def _run(self, batch: Array) -> Outputs:
        try:
            with torch.no_grad(), nullcontext() if self.device == "cpu" else _without_tf32():
                # A copy, since a module may change its input in place and a row may be asked twice.
                scores = self._module.to(self.device)(torch.tensor(batch, device=self.device))
                return {"output": (scores.float() if scores.is_floating_point() else scores).cpu().numpy()}
        except Exception as error:
            raise InputError(
                f"{self._name} fails on {batch.dtype} input of shape {batch.shape}: {first_line(error)}"
            ) from error


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TF32 can change a close answer. `cudnn.flags` raises if the caller has set an `fp32_precision`."""
    backend: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, backend.fp32_precision = backend.fp32_precision, "ieee"
    try:
        yield
    finally:
        backend.fp32_precision = before
