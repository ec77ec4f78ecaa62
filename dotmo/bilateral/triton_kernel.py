"""The filter on CUDA: one thread per pixel, sums in registers, no atomics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def sums_kernel(
    padded: tl.tensor,
    a_map: tl.tensor,
    b_map: tl.tensor,
    sums: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    RADIUS: tl.constexpr,
    STRIDE: tl.constexpr,
    MOMENTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = position < pixels
    # Lanes past the end redo the last pixel, which spares every tap a mask.
    index = tl.minimum(position, pixels - 1)
    margin = RADIUS * STRIDE
    pitch = width + 2 * margin
    row = index // width
    middle = padded + (row + (row // height) * 2 * margin + margin) * pitch + index % width + margin
    centre = tl.load(middle)
    fall_a, fall_b = -tl.load(a_map + index) * LOG2_E, -tl.load(b_map + index) * LOG2_E
    s0 = tl.zeros([BLOCK], tl.float32)
    s1, s2, s3, s4, s5 = s0, s0, s0, s0, s0
    for i in range(2 * RADIUS + 1):
        dy = (i - RADIUS) * STRIDE
        line = middle + dy * pitch
        for j in tl.static_range(2 * RADIUS + 1):
            dx = (j - RADIUS) * STRIDE
            distance = 1.0 * (dy * dy + dx * dx)
            delta = tl.load(line + dx) - centre
            weight = tl.exp2(fall_a * distance + fall_b * delta * delta)
            pull = weight * delta
            s0 += weight
            s1 += pull
            if MOMENTS:
                s2 += weight * distance
                s3 += pull * distance
                s4 += pull * delta
                s5 += pull * delta * delta
    out = sums + index
    tl.store(out, s0, inside)
    tl.store(out + pixels, s1, inside)
    if MOMENTS:
        out += pixels
        tl.store(out + pixels, s2, inside)
        out += pixels
        tl.store(out + pixels, s3, inside)
        out += pixels
        tl.store(out + pixels, s4, inside)
        out += pixels
        tl.store(out + pixels, s5, inside)


@triton.jit
def gradient_kernel(
    padded: tl.tensor,
    terms: tl.tensor,
    gradient: tl.tensor,
    padded_pixels: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    RADIUS: tl.constexpr,
    STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < padded_pixels
    margin = RADIUS * STRIDE
    pitch, rows = width + 2 * margin, height + 2 * margin
    plane, row, column = index // pitch // rows, (index // pitch) % rows, index % pitch
    value = tl.load(padded + index, inside, 0.0)
    total = tl.zeros([BLOCK], tl.float32)
    for i in range(2 * RADIUS + 1):
        dy = (i - RADIUS) * STRIDE
        y = row - margin - dy
        for j in range(2 * RADIUS + 1):
            dx = (j - RADIUS) * STRIDE
            x = column - margin - dx
            seen = inside & (y >= 0) & (y < height) & (x >= 0) & (x < width)
            at = terms + (plane * height + y) * width + x
            delta = value - tl.load(at, seen, 0.0)
            at += pixels
            fall = tl.load(at, seen, 0.0) * (dy * dy + dx * dx)
            at += pixels
            slope = tl.load(at, seen, 0.0) * delta
            at += pixels
            residual = delta - tl.load(at, seen, 0.0)
            weight = tl.exp2(-(fall + slope * delta) * LOG2_E)
            total += tl.load(at + pixels, seen, 0.0) * (weight - 2 * (weight * slope) * residual)
    tl.store(gradient + index, total, inside)


def window_sums(padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int, sums: Tensor) -> None:
    with torch.cuda.device_of(padded):
        sums_kernel[(triton.cdiv(a.numel(), BLOCK),)](
            padded, a, b, sums, a.numel(), *a.shape[1:], radius, stride, len(sums) > 2, BLOCK
        )


def neighbour_gradient(padded: Tensor, terms: Tensor, radius: int, stride: int, gradient: Tensor) -> None:
    with torch.cuda.device_of(padded):
        gradient_kernel[(triton.cdiv(padded.numel(), BLOCK),)](
            padded, terms, gradient, padded.numel(), terms[0].numel(), *terms.shape[2:], radius, stride, BLOCK
        )
