"""What the CPU kernels are built from: numba's settings, vector registers, threads, a blur and a linear layer."""

import torch
from torch import Tensor


def is_eager() -> bool:
    """Whether code may leave torch. A compiler or tracer would not see what it then does."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def takes(tensor: Tensor) -> bool:
    """Whether numpy and numba can work on it."""
    return tensor.is_cpu and is_eager()
