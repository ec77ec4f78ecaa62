"""Float32 arithmetic for numba, which by itself works in float64 and keeps no sums in vector registers."""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numpy import float32 as f32

from dotmo.cpu.lanes import to_exponent

LOG2_E = f32(1.4426950408889634)
# No reassociation: it would undo the rounding trick in exp2.
kernel = numba.njit(
    nogil=True, cache=True, fastmath={"contract", "nsz", "arcp", "afn", "ninf", "nnan"}, error_model="numpy"
)
step = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # Of a kernel.


def in_float32(formula: Callable[..., Any]) -> Any:
    """A formula that torch runs on planes, for one pixel in a kernel. Its float constants become float32."""
    function = cast(FunctionType, formula)
    constants = tuple(f32(each) if isinstance(each, float) else each for each in function.__code__.co_consts)
    single = FunctionType(function.__code__.replace(co_consts=constants), function.__globals__ | {"sqrt": math.sqrt})
    return numba.njit(inline="always")(single)


@kernel
def aligned_zeros(count: int, before: int = 0) -> Any:
    """The value at `before` starts a cache line. A vector that spans two takes twice as long."""
    room = np.zeros(count + 16, f32)
    return room[(-(np.intp(room.ctypes.data) // 4) - before) % 16 :][:count]


def aligned_empty(*shape: int) -> np.ndarray:
    """From numpy, which asks for large pages: touching fresh memory is a good part of the time."""
    room = np.empty(math.prod(shape) + 16, f32)
    return room[-(room.ctypes.data // 4) % 16 :][: len(room) - 16].reshape(shape)


@numba.njit(forceinline=True, fastmath={"contract", "nsz"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def exp2(x: Any) -> Any:
    """2^x for x under 127, within 4e-6 of its value; exactly 0 from -127 down."""
    x = max(x, f32(-127))
    rounded = x + f32(1.5 * 2**23 + 127)
    f = x - (rounded - f32(1.5 * 2**23 + 127))
    tail = f32(0.24023719) + f * (f32(0.05591731) + f * f32(0.00960046))
    return (f32(1) + f * (f32(0.69312194) + f * tail)) * to_exponent(rounded)


@step
def half_tanh(x: Any) -> Any:
    """tanh(x / 2)"""
    return f32(2) / (f32(1) + exp2(min(-LOG2_E * x, f32(60)))) - f32(1)


@kernel
def copy(source: Any, target: Any) -> None:
    """numba's slice assignment is several times slower."""
    for x in range(min(len(source), len(target))):
        target[x] = source[x]
