"""The ONNX operators that slide over or resample an image, in torch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptykit.errors import InputError

Numbers = Sequence[int]


class Unsupported(InputError):
    """The graph holds something that has no torch counterpart here."""

    def __init__(self, what: str, remedy: str = "export it without that") -> None:
        super().__init__(f"ptykit cannot train a model with {what}; {remedy}")


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    group: int = 1,
    kernel_shape: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Tensor:
    before, after = _padding(x, weight.shape[2:], auto_pad, dilations, pads, strides)
    if before != after:
        x, before = _padded(x, before, after, 0), [0] * len(before)
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, strides or 1, before, dilations or 1, group)


def max_pool(
    x: Tensor,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    storage_order: int = 0,
    strides: Numbers = (),
) -> Tensor:
    before, after = _padding(x, kernel_shape, auto_pad, dilations, pads, strides)
    if not _pools_can_pad(before, after, kernel_shape):
        x, before = _padded(x, before, after, -math.inf), [0] * len(before)
    pool = getattr(functional, f"max_pool{x.ndim - 2}d")
    return pool(x, kernel_shape, strides or 1, before, dilations or 1, bool(ceil_mode))


def average_pool(
    x: Tensor,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Tensor:
    if any(dilation != 1 for dilation in dilations):
        raise Unsupported("a dilated AveragePool")
    before, after = _padding(x, kernel_shape, auto_pad, dilations, pads, strides)

    def pool(planes: Tensor, padding: Any) -> Tensor:
        function = getattr(functional, f"avg_pool{x.ndim - 2}d")
        return function(planes, kernel_shape, strides or 1, padding, bool(ceil_mode), bool(count_include_pad))

    if _pools_can_pad(before, after, kernel_shape):
        return pool(x, before)
    means = pool(_padded(x, before, after, 0), 0)
    return means if count_include_pad else means / pool(_padded(x.new_ones(1, 1, *x.shape[2:]), before, after, 0), 0)


def pad(x: Tensor, pads: Numbers, value: Any = None, axes: Numbers = (), mode: str = "constant") -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for index, axis in enumerate(axes or range(x.ndim)):
        before[axis], after[axis] = pads[index], pads[index + len(pads) // 2]
    if mode == "constant":
        return _padded(x, before, after, value[0] if isinstance(value, list) else value or 0)
    # Torch pads only the last axes in these modes, and the others matter to a channels-last model.
    for axis, (head, tail) in enumerate(zip(before, after, strict=True)):
        if head or tail:
            kept = np.arange(max(0, -head), x.shape[axis] - max(0, -tail))
            sources = np.pad(kept, (max(0, head), max(0, tail)), mode)  # type: ignore[call-overload]
            x = x.index_select(axis, torch.tensor(sources, device=x.device))
    return x


def grid_sample(
    x: Tensor, grid: Tensor, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def resize(
    x: Tensor,
    roi: Any = None,
    scales: Sequence[float] = (),
    sizes: Numbers = (),
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    keeps_first_axes = list(sizes[:2]) == list(x.shape[:2]) if sizes else list(scales[:2]) == [1, 1]
    if not keeps_first_axes or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("a Resize that does more than stretch the axes after the batch and the channels")
    # Torch's kernel and its treatment of the edge both go with antialiasing.
    if mode == "cubic" and (cubic_coeff_a, exclude_outside) != ((-0.5, 1) if antialias else (-0.75, 0)):
        raise Unsupported(f"a cubic Resize with cubic_coeff_a {cubic_coeff_a} and exclude_outside {exclude_outside}")
    size: dict[str, Any] = {"size": sizes[2:]} if sizes else {"scale_factor": scales[2:]}
    placing = coordinate_transformation_mode
    if (mode, placing, nearest_mode) == ("nearest", "asymmetric", "floor"):
        return functional.interpolate(x, **size)
    if mode == "nearest" or placing not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        raise Unsupported(f"a {mode} Resize with {placing} coordinates")
    aligned, kind = placing == "align_corners", {3: "", 4: "bi"}.get(x.ndim, "tri") + mode
    return functional.interpolate(x, **size, mode=kind, align_corners=aligned, antialias=bool(antialias))


def _padding(
    x: Tensor, kernel: Numbers, auto_pad: str, dilations: Numbers, pads: Numbers, strides: Numbers
) -> tuple[list[int], list[int]]:
    """What goes before and after each spatial axis."""
    rank = len(kernel)
    if not auto_pad.startswith("SAME"):
        return list(pads[:rank] or [0] * rank), list(pads[rank:] or [0] * rank)
    axes = zip(x.shape[2:], kernel, dilations or [1] * rank, strides or [1] * rank, strict=True)
    totals = [max(0, (side - 1) // stride * stride + (k - 1) * gap + 1 - side) for side, k, gap, stride in axes]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _pools_can_pad(before: Numbers, after: Numbers, kernel: Numbers) -> bool:
    return before == after and all(2 * amount <= side for amount, side in zip(before, kernel, strict=True))


def _padded(x: Tensor, before: Numbers, after: Numbers, value: float) -> Tensor:
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return functional.pad(x, amounts, value=value)
