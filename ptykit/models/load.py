"""Any torch classifier that a user has, as a live module."""

import pickle
import re
import warnings
from dataclasses import replace
from pathlib import Path

from torch import nn

from ptykit.errors import InputError, first_line
from ptykit.models.checkpoint import Checkpoint, Weights, file_format, needs_trust, read_checkpoint
from ptykit.models.describe import describe
from ptykit.models.hub import WEIGHT_FILES, from_repository, is_repository
from ptykit.models.model import Sampler, TorchModel
from ptykit.models.pickles import NeedsCode, revive, tensors_of
from ptykit.models.programs import from_program
from ptykit.models.recognise import from_weights

__all__ = ["Sampler", "TorchModel", "load_torch"]

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FILE_SUFFIXES = {".pt", ".pth", ".pt2", ".ckpt", ".bin", ".pkl", ".tar", ".safetensors", ".onnx"}


def load_torch(
    source: str | Path, *, arch: str | None = None, trust_code: bool = False, sample: Sampler | None = None
) -> TorchModel:
    """Load a file, a timm or transformers folder, or a hub name. Only with `trust_code` can its contents run code.

    `arch` is a timm or torchvision name or "FILE.py:CALLABLE". `sample` helps to tell twin architectures apart.
    """
    path = Path(source).expanduser()
    with warnings.catch_warnings(action="ignore"):
        try:
            if path.is_file():
                if arch is None and path.name in WEIGHT_FILES and is_repository(path.parent):
                    return from_repository(path.parent, trust_code)
                return _from_file(path, arch, trust_code, sample)
            if not path.is_dir() and not _is_hub_name(source):
                raise InputError(f"{source} does not exist.")
        except OSError as error:
            raise InputError(f"{source} cannot be read: {error.strerror or first_line(error)}.") from error
        if arch is not None:
            raise InputError(
                f"--arch applies to a weights file, and {source} is not one; name the file or drop --arch."
            )
        return from_repository(path if path.is_dir() else path.as_posix(), trust_code)


def _is_hub_name(source: str | Path) -> bool:
    """A mistyped file name must not be sent to the hub."""
    name = source.as_posix() if isinstance(source, Path) else source
    return bool(HUB_NAME.fullmatch(name)) and Path(name).suffix.lower() not in FILE_SUFFIXES


def _from_file(path: Path, arch: str | None, trust_code: bool, sample: Sampler | None) -> TorchModel:
    kind = file_format(path)
    if kind in ("torchscript", "pt2"):
        if not trust_code:
            raise needs_trust(path, "is TorchScript" if kind == "torchscript" else "is a torch.export program")
        if arch is not None:
            raise InputError(f"{path} holds its own architecture; drop --arch.")
        return from_program(path, kind)
    try:
        return _from_checkpoint(read_checkpoint(path), arch, sample)
    except (NeedsCode, pickle.UnpicklingError) as error:
        if trust_code:
            return _from_checkpoint(read_checkpoint(path, run_code=True), arch, sample)
        if isinstance(error, NeedsCode):
            raise InputError(
                f"{path} is a pickled model that needs {str(error)[:100]!r}; pass --arch FILE.py:CALLABLE to read "
                "only its weights, or --trust-code to let it run code."
            ) from error
        raise needs_trust(path, "is a pickle that holds more than weights") from error


def _from_checkpoint(checkpoint: Checkpoint, arch: str | None, sample: Sampler | None) -> TorchModel:
    found = checkpoint.model
    if isinstance(found, Weights):
        model = from_weights(found, arch, checkpoint.hint, sample)
    elif arch is not None:
        model = from_weights(Weights(tensors_of(found)), arch, None, sample)
    else:
        try:
            module = found if isinstance(found, nn.Module) else revive(found, {})
        except (ImportError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"The pickled model does not suit the installed libraries ({first_line(error)}); pass --arch to read "
                "only its weights."
            ) from error
        model = describe(module, type(module).__name__)
    return replace(model, notes=(*checkpoint.notes, *model.notes))
