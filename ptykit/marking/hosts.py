"""Whatever the user wants marked, as an ONNX file or a torch module."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptykit.data import Sample
from ptykit.errors import InputError
from ptykit.files import sha256_of
from ptykit.interface import Interface
from ptykit.marking.original import Hints, usual_size
from ptykit.onnx_files import is_onnx
from ptykit.tensors import Array, Images

if TYPE_CHECKING:
    from torch import nn

    from ptykit.models.model import TorchModel


@dataclass(frozen=True)
class Host:
    name: str
    sha256: str | None
    hints: Hints
    model: Path | TorchModel
    notes: tuple[str, ...] = ()
    interface: Interface | None = None
    """Given if it need not be worked out."""


def load_host(
    source: str | Path | nn.Module, hints: Hints, sample: Sample | None, arch: str | None, trust_code: bool
) -> Host:
    if hints.audio and not (isinstance(source, str | Path) and is_onnx(Path(source).expanduser())):
        raise InputError("an audio model must be an ONNX file; export it first")
    if not isinstance(source, str | Path):
        from ptykit.suspects.torch_suspect import private_copy

        return _with_config(private_copy(source, hints.size), type(source).__name__, None, hints, sample)
    path = Path(source).expanduser()
    sha256 = sha256_of(path) if path.is_file() else None
    if is_onnx(path):
        if arch:
            raise InputError(f"{path} is an ONNX file, which holds its own architecture; drop --arch")
        return Host(path.name, sha256, hints, path)
    from ptykit.models.load import load_torch

    def some_images(height: int, width: int) -> tuple[Images, Array | None]:
        assert sample is not None
        few = replace(sample, examples=sample.examples[:64])
        labels = [example.label for example in few.examples]
        return few.images(height, width), None if None in labels else np.array(labels)

    model = load_torch(source, arch=arch, trust_code=trust_code, sample=some_images if sample else None)
    return _with_config(model, path.resolve().name if path.exists() else str(source), sha256, hints, sample)


def as_onnx(host: Host, folder: Path) -> tuple[Path, Host]:
    """A torch model is exported into `folder`, and the host that comes back no longer holds it in memory."""
    if isinstance(host.model, Path):
        return host.model, host
    from ptykit.models.export import export_onnx

    path = folder / "model.onnx"
    export_onnx(host.model.module, (host.model.channels, *(host.model.size or ())), path)
    return path, replace(host, model=path)


def as_torch(host: Host) -> tuple[TorchModel, Host]:
    """An ONNX file becomes a module that runs its graph."""
    if not isinstance(host.model, Path):
        return host.model, host
    from ptykit.marking.onnx_host import read_host
    from ptykit.models.model import Scores, TorchModel
    from ptykit.runtime import Session
    from ptykit.training.editing import fold_constants
    from ptykit.training.interpreter import Interpreter
    from ptykit.training.layers import learned

    session = Session(host.model, "cpu")
    match session.input.dtype, session.input.shape, len(session.outputs):
        case "float32", (None, 1 | 3 as channels, height, width), 1:
            size = (height, width) if height and width else host.hints.size or usual_size(None)
        case _:
            raise InputError("for torch, a graph needs one output and a free batch of float NCHW; end -o in .onnx")
    graph = fold_constants(read_host(host.model))
    model = TorchModel(Scores(Interpreter(graph, learned(graph.graph))).eval(), host.name, channels, size)
    return model, replace(host, model=model)


def _with_config(model: TorchModel, name: str, sha256: str | None, hints: Hints, sample: Sample | None) -> Host:
    """What the user said comes before what the model's configuration says."""
    normalised = hints if hints.mean or hints.std else model
    hints = replace(
        hints,
        size=hints.size or model.size or usual_size(sample),
        mean=normalised.mean,
        std=normalised.std,
        class_names=hints.class_names or model.class_names,
    )
    return Host(name, sha256, hints, replace(model, size=hints.size), model.notes)
