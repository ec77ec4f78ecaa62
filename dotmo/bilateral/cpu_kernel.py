"""The filter on the CPU: numba loops with the pixel innermost, so that they vectorise."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32
from torch import Tensor

from dotmo.cpu.lanes import LANES, load, read, spread, write
from dotmo.cpu.threads import over_rows
from dotmo.cpu.vectors import LOG2_E, exp2, step

WORK_PER_TAP = 8
# Infinite and undefined pixels must pass through, so this is stricter than `cpu.vectors.kernel`.
_compile = numba.njit(nogil=True, cache=True, fastmath={"contract", "nsz"}, error_model="numpy")


def in_one_row(padded: np.ndarray) -> tuple[np.ndarray, int]:
    """The pixels and their rows' length. There is room for the last vector, so that no tap needs a check."""
    return np.concatenate([padded.reshape(-1), np.zeros(LANES, f32)]), padded.shape[-1]


@step
def sums_at(padded: Any, y: int, x: int, a: Any, b: Any, radius: int, stride: int, moments: bool) -> Any:
    """The window sums of a vector of pixels. `y` and `x` are its place inside the padding."""
    (pixels, pitch), a, b = padded, -LOG2_E * a, -LOG2_E * b
    at = (y + radius * stride) * pitch + x + radius * stride
    centre, s0 = load(pixels, (at,)), spread(1)  # The centre's own weight.
    s1 = s2 = s3 = s4 = s5 = spread(0)
    # Four taps at a time, a quarter turn apart: they share a distance and one update of the sums.
    for row in range(1, radius + 1):
        for column in range(radius + 1):
            dy, dx = row * stride, column * stride
            tap, turned = dy * pitch + dx, dx * pitch - dy
            d0, d1 = load(pixels, (at + tap,)) - centre, load(pixels, (at - tap,)) - centre
            d2, d3 = load(pixels, (at + turned,)) - centre, load(pixels, (at - turned,)) - centre
            distance = spread(dy * dy + dx * dx)
            w0, w1 = exp2(a * distance + b * d0 * d0), exp2(a * distance + b * d1 * d1)
            w2, w3 = exp2(a * distance + b * d2 * d2), exp2(a * distance + b * d3 * d3)
            p0, p1, p2, p3 = w0 * d0, w1 * d1, w2 * d2, w3 * d3
            weight, pull = (w0 + w1) + (w2 + w3), (p0 + p1) + (p2 + p3)
            s0, s1 = s0 + weight, s1 + pull
            if moments:
                q0, q1, q2, q3 = p0 * d0, p1 * d1, p2 * d2, p3 * d3
                s2, s3 = s2 + weight * distance, s3 + pull * distance
                s4, s5 = s4 + ((q0 + q1) + (q2 + q3)), s5 + (q0 * d0 + q1 * d1 + q2 * d2 + q3 * d3)
    return s0, s1, s2, s3, s4, s5


@_compile
def _sum_rows(first: int, last: int, padded: Any, a: Any, b: Any, radius: int, stride: int, sums: Any) -> None:
    for index in range(first, last):
        plane, y = divmod(index, a.shape[1])
        row = plane * (a.shape[1] + 2 * radius * stride) + y
        for x in range(0, a.shape[2], LANES):
            own_a, own_b = read(a, (plane, y, x)), read(b, (plane, y, x))
            if len(sums) > 2:
                write(sums, (0, plane, y, x), sums_at(padded, row, x, own_a, own_b, radius, stride, True))
            else:
                write(sums, (0, plane, y, x), sums_at(padded, row, x, own_a, own_b, radius, stride, False)[:2])


@_compile
def _gradient_rows(first: int, last: int, padded: Any, terms: Any, radius: int, stride: int, out: Any) -> None:
    height, width = terms.shape[2:]
    margin = radius * stride
    for index in range(first, last):
        plane, row = divmod(index, padded.shape[1])
        out[plane, row] = 0
        for dy in range(-margin, margin + 1, stride):
            y = row - margin - dy
            if not 0 <= y < height:
                continue
            centre, a, b = terms[0, plane, y], terms[1, plane, y], terms[2, plane, y]
            shift, share = terms[3, plane, y], terms[4, plane, y]
            for dx in range(-margin, margin + 1, stride):
                values, gradient = padded[plane, row, margin + dx :], out[plane, row, margin + dx :]
                distance = f32(dy * dy + dx * dx)
                for x in range(width):
                    delta = values[x] - centre[x]
                    slope = b[x] * delta
                    weight = exp2(-LOG2_E * (a[x] * distance + slope * delta))
                    gradient[x] += share[x] * (weight - f32(2) * (weight * slope) * (delta - shift[x]))


def _over_rows(function: Callable[..., None], image: Tensor, radius: int, *arguments: Any) -> None:
    rows, work = image.shape[0] * image.shape[1], image.numel() * (2 * radius + 1) ** 2 * WORK_PER_TAP
    arrays = [each.numpy() if isinstance(each, Tensor) else each for each in arguments]
    over_rows(lambda first, last: function(first, last, *arrays), rows, work)


def window_sums(padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int, sums: Tensor) -> None:
    _over_rows(_sum_rows, a, radius, in_one_row(padded.numpy()), a, b, radius, stride, sums)


def neighbour_gradient(padded: Tensor, terms: Tensor, radius: int, stride: int, gradient: Tensor) -> None:
    _over_rows(_gradient_rows, padded, radius, padded, terms, radius, stride, gradient)
