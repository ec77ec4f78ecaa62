"""What the Triton kernels are built from."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeAlias, cast

import torch
import triton
import triton.language as tl
from torch import Tensor

# Or a pointer, a number or a tuple of those. Triton evaluates annotations, and refuses Any.
Value: TypeAlias = tl.tensor
# Triton would compile a kernel anew for each size that is 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["height", "width", "rows", "columns", "radius", "count"])


def launch(function: Any, programs: int, first: Tensor, *arguments: Any, warps: int = 4) -> None:
    """On the device that holds `first`."""
    with torch.cuda.device_of(first):
        function[(programs,)](first, *arguments, num_warps=warps)


@triton.jit
def _abs(x: Value) -> Value:
    return tl.abs(x)


@triton.jit
def _sqrt(x: Value) -> Value:
    return tl.sqrt(x)


@triton.jit
def _min(a: Value, b: Value) -> Value:
    return tl.minimum(a, b)


@cache
def for_triton(formula: Callable[..., Any]) -> Any:
    """A formula that torch runs on planes, for a block of pixels in a kernel. So are the formulas that it calls."""
    function = cast(FunctionType, formula)
    names = function.__globals__ | {"tl": tl, "Any": Value, "abs": _abs, "sqrt": _sqrt, "min": _min}
    for name in function.__code__.co_names:
        if isinstance(value := names.get(name), FunctionType):
            names[name] = for_triton(value)
        elif isinstance(value, float):
            names[name] = tl.constexpr(value)
    return triton.jit(FunctionType(function.__code__, names))


@triton.jit
def tanh(x: Value) -> Value:
    return 2 / (1 + tl.exp(tl.minimum(-2 * x, 60.0))) - 1


@triton.jit
def pixel_block(height: Value, width: Value, BLOCK: tl.constexpr) -> Value:
    """This program's image and its pixels there. Lanes past the end redo the last pixel, which spares loads a mask."""
    blocks = tl.cdiv(height * width, BLOCK)
    pixel = tl.minimum(tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK), height * width - 1)
    return (tl.program_id(0) // blocks).to(tl.int64), pixel, pixel // width, pixel % width


@triton.jit
def bilinear_taps(place: Value, size: Value, source_size: Value) -> Value:
    """Along one axis, as `resize` has them: two pixels of the source, and the second one's weight."""
    position = tl.maximum((place + 0.5) * (source_size / size) - 0.5, 0.0)
    first = position.to(tl.int32)
    return first, tl.minimum(first + 1, source_size - 1), position - first


@triton.jit
def corners(y: Value, x: Value, height: Value, width: Value, rows: Value, columns: Value) -> Value:
    """The four pixels of a `rows` × `columns` source that make pixel (y, x), and their weights."""
    top, bottom, down = bilinear_taps(y, height, rows)
    left, right, across = bilinear_taps(x, width, columns)
    pixels = top * columns + left, top * columns + right, bottom * columns + left, bottom * columns + right
    return pixels, ((1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across)


@triton.jit
def _join_four(a: Value, b: Value, c: Value, d: Value) -> Value:
    return tl.join(tl.join(a, c), tl.join(b, d))


@triton.jit
def side_by_side(values: Value) -> Value:
    """Up to 16 (N,) vectors as the columns of (N, 16), with zeros for the rest."""
    for _ in tl.static_range(16 - len(values)):
        values += (tl.zeros_like(values[0]),)
    joined = _join_four(
        _join_four(values[0], values[4], values[8], values[12]),
        _join_four(values[1], values[5], values[9], values[13]),
        _join_four(values[2], values[6], values[10], values[14]),
        _join_four(values[3], values[7], values[11], values[15]),
    )
    return tl.reshape(joined, (joined.shape[0], 16))
