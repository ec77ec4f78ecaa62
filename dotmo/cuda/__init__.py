"""Triton kernels that several parts share. They load late, so that the CPU never waits for Triton's import."""

from importlib.util import find_spec

import torch
from torch import Tensor

KERNEL_DEVICE = "cuda" if find_spec("triton") else None  # Windows has no Triton.


def takes(tensor: Tensor) -> bool:
    """Whether the kernels can work on it."""
    return tensor.device.type == KERNEL_DEVICE and tensor.dtype == torch.float32
