"""Library models built without weights, so that even the largest cost no memory and little time."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode


def build_skeleton(name: str, **options: Any) -> nn.Module:
    """Build "LIBRARY:NAME" with parameters that are allocated but never touched.

    The meta device would also lose the buffers that models compute for themselves and leave out of their files.
    """
    library, _, short_name = name.partition(":")
    if library == "timm":
        from timm import create_model as build
    else:
        from torchvision.models import get_model as build

    with _SkipInitialisation(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        return build(short_name.partition("+")[0], **options)


class _SkipInitialisation(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        name = getattr(func, "__name__", "")
        if isinstance(target, nn.Parameter) and name.endswith("_") and not name.endswith("__"):
            return target
        return func(*args, **kwargs)
