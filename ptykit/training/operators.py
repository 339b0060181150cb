"""ONNX operators in torch. Each takes its inputs in order and its attributes by name, with ONNX's defaults."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from ptykit.training import spatial

Numbers = Sequence[int]


def _cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    name = helper.tensor_dtype_to_np_dtype(to).name
    return x.to(torch.float32 if "float16" in name else getattr(torch, name))


def _argmax(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - _argmax(x.flip(axis), axis, keepdims)
    return x.argmax(axis, keepdim=bool(keepdims))


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(left, right, rounding_mode=None if left.is_floating_point() else "trunc")


def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = (), steps: Numbers = ()) -> Tensor:
    for axis, start, end, step in zip(axes or range(x.ndim), starts, ends, steps or [1] * x.ndim, strict=False):
        kept = range(x.shape[axis])[start:end:step]
        if step < 0:
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64, device=x.device))
        else:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(kept.start, kept.stop, step),)]
    return x


def _gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return table[(slice(None),) * (axis % table.ndim) + (indices,)]


def _reshape(x: Tensor, shape: Numbers, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if type(n) is int and n == 0 and not allowzero else n for i, n in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _split(x: Tensor, split: Numbers = (), axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.split(split or math.ceil(x.shape[axis] / num_outputs), axis)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, axes: Numbers = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:
            return x
        return reduce(x, list(axes or range(x.ndim)), keepdim=bool(keepdims))

    return operator


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, all axes from `axis` on counted as one."""
    return lambda x, axis=-1, flatten=False: function(x.flatten(axis), -1).view_as(x) if flatten else function(x, axis)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> Tensor:
    # Exporters write the momentum in either convention, and it has no effect on the file.
    return functional.batch_norm(x, mean, variance, scale, shift, training_mode, 0.1, epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, shift, epsilon)


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return values.reshape([-1] + [1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values.reshape(())


def _quantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    """The levels stay floats, and the gradient passes straight through the rounding."""
    limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    levels = x / _along(scale, x, axis)
    levels = levels + (levels.round() - levels).detach()
    return (levels if zero is None else levels + _along(zero, x, axis)).clamp(limits.min, limits.max)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return (x.float() if zero is None else x.float() - _along(zero, x, axis)) * _along(scale, x, axis)


def _full(shape: Tensor, value: Any = None) -> Tensor:
    filler = torch.zeros(()) if value is None else torch.tensor(numpy_helper.to_array(value)).reshape(())
    return filler.to(shape.device).expand(shape.tolist())


LITERAL_FROM = dict.fromkeys(
    [
        *("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Clip"),
        *("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare", "Dropout"),
    ],
    1,
)
"""From this position on, an operator's inputs arrive as Python numbers and lists."""

OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "ArgMax": _argmax,
    "AveragePool": spatial.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": lambda x, other: x.to(other.dtype),
    "Ceil": torch.ceil,
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _full,
    "Conv": spatial.convolve,
    "Cos": torch.cos,
    "DequantizeLinear": _dequantise,
    "Div": _divide,
    "Dropout": lambda x, ratio=None, training_mode=None, seed=None: x,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Floor": torch.floor,
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices.long() % x.shape[axis]),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "GridSample": spatial.grid_sample,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: functional.instance_norm(x, weight=w, bias=b, eps=epsilon),
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "LogSoftmax": _softmax(torch.log_softmax),
    "MatMul": torch.matmul,
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": spatial.max_pool,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mish": functional.mish,
    "Mod": lambda left, right, fmod=0: torch.fmod(left, right) if fmod else torch.remainder(left, right),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "NonZero": lambda x: x.nonzero().T,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Pad": spatial.pad,
    "Pow": lambda x, power: x.pow(power).to(x.dtype),
    "QuantizeLinear": _quantise,
    "Range": lambda a, b, step: torch.arange(a.item(), b.item(), step.item(), dtype=a.dtype, device=a.device),
    "Reciprocal": torch.reciprocal,
    "ReduceL1": _reduction(lambda x, axes, keepdim: x.abs().sum(axes, keepdim=keepdim)),
    "ReduceL2": _reduction(lambda x, axes, keepdim: x.square().sum(axes, keepdim=keepdim).sqrt()),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdim: x.square().sum(axes, keepdim=keepdim)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": spatial.resize,
    "Round": torch.round,
    "ScatterND": lambda x, indices, updates: x.index_put(tuple(indices.unbind(-1)), updates),
    "Shape": lambda x, start=0, end=None: x.shape if (start, end) == (0, None) else x.shape[start:end],
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Slice": _slice,
    "Softmax": _softmax(torch.softmax),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=(): x.squeeze(list(axes)) if axes else x.squeeze(),
    "Sub": torch.sub,
    "Sum": lambda *parts: functools.reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Tile": lambda x, repeats: x.repeat(repeats),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: x.topk(k[0], axis, bool(largest)),
    "Transpose": lambda x, perm=(): x.permute(list(perm or reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
