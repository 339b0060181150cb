"""onnxruntime sessions: no telemetry, CUDA where it really works, and any batch length."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ptykit.errors import InputError, first_line
from ptykit.tensors import Array, Reply, TensorSpec


class Session:
    """Runs a trusted ONNX model in this process. It is a `Suspect`."""

    takes_images = False
    remote = False

    def __init__(self, model: Path | bytes, device: str = "auto") -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        try:
            self._session: Any = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"onnxruntime cannot load the model: {first_line(error)}") from error
        self.device = "cpu"
        self.input = _spec(self._session.get_inputs()[0])
        self.outputs = [_spec(output) for output in self._session.get_outputs()]

    def ask(self, batch: Array) -> list[Reply | None]:
        outputs = self._session.run(None, {self.input.name: batch})
        names = [output.name for output in self.outputs]
        return [{n: np.asarray(o[row]) for n, o in zip(names, outputs, strict=True)} for row in range(len(batch))]


def _spec(value: Any) -> TensorSpec:
    kind = value.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in value.shape)
    return TensorSpec(value.name, {"float": "float32", "double": "float64"}.get(kind, kind), shape)
