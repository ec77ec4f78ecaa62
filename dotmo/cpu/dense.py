"""A linear layer on a row of pixels, for numba. BLAS is several times slower on matrices this thin."""

from typing import Any

import numpy as np
from numpy import float32 as f32
from torch import Tensor

from dotmo.cpu.lanes import LANES, load, spread, store
from dotmo.cpu.vectors import aligned_zeros, kernel, step

OUTPUTS = 4  # At three vectors each, their sums, the inputs and a weight fill the smallest vector unit's 16 registers.
PIXELS = 3 * LANES


def pack(weight: Tensor, bias: Tensor) -> np.ndarray:
    """(groups, 1 + inputs, OUTPUTS): for each group of outputs, its biases and then its weights."""
    outputs, inputs = weight.shape
    table = np.zeros((outputs + -outputs % OUTPUTS, 1 + inputs), f32)
    table[:outputs, 0], table[:outputs, 1:] = bias.detach().numpy(), weight.detach().numpy()
    return np.ascontiguousarray(table.reshape(-1, OUTPUTS, table.shape[1]).transpose(0, 2, 1))


@kernel
def new_rows(channels: int, width: int) -> Any:
    """Zeros, padded to whole tiles. An odd number of tiles keeps the channels from evicting each other."""
    rows, pitch = -(-channels // OUTPUTS) * OUTPUTS, (-(-width // PIXELS) | 1) * PIXELS
    return aligned_zeros(rows * pitch).reshape(rows, pitch)


@step
def _tile(rows: Any, channel: int, x: int) -> Any:
    return load(rows, (channel, x)), load(rows, (channel, x + LANES)), load(rows, (channel, x + 2 * LANES))


@step
def _plus(sums: Any, weight: Any, tile: Any) -> Any:
    return sums[0] + weight * tile[0], sums[1] + weight * tile[1], sums[2] + weight * tile[2]


@step
def _start(table: Any, group: int, output: int, out: Any, x: int, add: bool) -> Any:
    bias = spread(table[group, 0, output])
    return _plus((bias, bias, bias), 1, _tile(out, OUTPUTS * group + output, x)) if add else (bias, bias, bias)


@step
def _finish(sums: Any, out: Any, channel: int, x: int, activate: bool) -> None:
    for part in range(3):
        value = sums[part]
        if activate:  # hardswish
            value *= min(max(value * (1 / 6) + 0.5, 0), 1)
        store(out, (channel, x + part * LANES), value)


@kernel
def dense(table: Any, inputs: Any, out: Any, width: int, activate: bool, add: bool) -> None:
    """`inputs` and `out` come from `new_rows`. With `add`, what `out` holds joins the bias."""
    for x in range(0, width, PIXELS):
        for group in range(len(table)):
            a, b = _start(table, group, 0, out, x, add), _start(table, group, 1, out, x, add)
            c, d = _start(table, group, 2, out, x, add), _start(table, group, 3, out, x, add)
            for row in range(1, table.shape[1]):
                tile = _tile(inputs, row - 1, x)
                a, b = _plus(a, table[group, row, 0], tile), _plus(b, table[group, row, 1], tile)
                c, d = _plus(c, table[group, row, 2], tile), _plus(d, table[group, row, 3], tile)
            for output, sums in enumerate((a, b, c, d)):
                _finish(sums, out, OUTPUTS * group + output, x, activate)
