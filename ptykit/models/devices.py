"""Where torch computes."""

import torch

from ptykit.errors import InputError, first_line
from ptykit.runtime import gpu_index


def torch_device(device: str) -> str:
    """For "auto", CUDA if a convolution really runs there."""
    if (gpu := gpu_index(device)) is None:
        return "cpu"
    obstacle = "torch finds no such GPU"
    if gpu < torch.cuda.device_count():
        try:
            planes = torch.ones(1, 1, 4, 4, device=f"cuda:{gpu}")
            torch.nn.functional.conv2d(planes, planes).item()
            return f"cuda:{gpu}"
        except RuntimeError as error:
            obstacle = first_line(error)
    if device != "auto":
        raise InputError(f"cannot use cuda:{gpu}: {obstacle}; use --device cpu")
    return "cpu"
