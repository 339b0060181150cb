"""A served model's input, from what the server declares and what the user says."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from ptykit.errors import InputError
from ptykit.tensors import TensorSpec
from ptykit_endpoints.components import TensorOptions
from ptykit_endpoints.replies import MOST_AXES

DTYPES = ("float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
LARGEST_BATCH = 1024
LARGEST_INPUT = 2**26


def declared_shape(sizes: Sequence[int | str]) -> tuple[int | None, ...]:
    return tuple(size if size > 0 else None for size in map(int, sizes))


def settle_input(options: TensorOptions, declared: Sequence[TensorSpec]) -> TensorSpec | None:
    """Options win over metadata. An empty shape stands for an unknown one, and leaves the input undeclared."""
    spec = _choose(options, declared) or TensorSpec(options.input or "input", "float32", ())
    spec = replace(spec, dtype=options.dtype or spec.dtype, shape=_typed_shape(options) or spec.shape)
    if spec.dtype not in DTYPES:
        raise InputError(f"cannot send input of type {spec.dtype}: {options.name}.dtype may be {', '.join(DTYPES)}")
    if not spec.shape:
        if options.dtype:
            raise InputError(f"{options.name}.dtype needs a shape: add --set {options.name}.shape=-1,3,224,224 or such")
        return None
    if len(spec.shape) > MOST_AXES:
        raise InputError(f"cannot send an input with {len(spec.shape)} axes: pass --set {options.name}.shape=...")
    if (spec.shape[0] or 1) > LARGEST_BATCH or math.prod(size or 1 for size in spec.shape) > LARGEST_INPUT:
        raise InputError(f"an input of shape {spec.shape} is too large to send: pass --set {options.name}.shape=...")
    return spec


def _choose(options: TensorOptions, declared: Sequence[TensorSpec]) -> TensorSpec | None:
    matches = [spec for spec in declared if options.input in ("", spec.name)]
    if declared and len(matches) != 1:
        names = ", ".join(spec.name for spec in declared)
        raise InputError(f"pass --set {options.name}.input=NAME with one of the served model's inputs: {names}")
    return matches[0] if matches else None


def _typed_shape(options: TensorOptions) -> tuple[int | None, ...]:
    if not options.shape:
        return ()
    sizes = re.split(r"\s*[,x]\s*", options.shape.strip("[]() "))
    if len(sizes) < 2 or not all(re.fullmatch(r"-1|[1-9][0-9]{0,8}", size) for size in sizes):
        raise InputError(f"{options.name}.shape={options.shape} is not a shape: write it like -1,3,224,224")
    return declared_shape(sizes)
