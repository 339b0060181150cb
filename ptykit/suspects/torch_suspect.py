"""A torch file as a suspect. Only the sandbox's child imports this."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from ptykit.batching import Batcher, Outputs
from ptykit.errors import InputError, first_line
from ptykit.models.load import load_torch
from ptykit.runtime import gpu_index
from ptykit.tensors import Array, Reply, TensorSpec


class TorchSuspect:
    def __init__(self, path: Path, device: str, arch: str | None, trust_code: bool, size: Sequence[int] | None) -> None:
        self._name = str(path)
        self._may_leave_gpu = device == "auto"
        gpu = gpu_index(device)
        if gpu is not None and gpu >= torch.cuda.device_count():
            if device != "auto":
                raise InputError(f"cannot use cuda:{gpu}: torch finds no such GPU; use --device cpu")
            gpu = None
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        torch.backends.cudnn.allow_tf32 = False

        model = load_torch(str(path), arch=arch, trust_code=trust_code)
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
            with torch.no_grad():
                # A copy, since a module may change its input in place and a row may be asked twice.
                scores = self._module.to(self.device)(torch.tensor(batch, device=self.device))
                return {"output": (scores.float() if scores.is_floating_point() else scores).cpu().numpy()}
        except Exception as error:
            raise InputError(
                f"{self._name} fails on {batch.dtype} input of shape {batch.shape}: {first_line(error)}"
            ) from error
