"""`luminance` and `content_level` in six launches, where torch takes thirty-five."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from dotmo.cuda.tools import Value, kernel, launch, pixel_block

BLOCK, INFINITY = tl.constexpr(2048), tl.constexpr(math.inf)


@triton.jit
def _pixels(images: Value, strides: Value, image: Value, y: Value, x: Value) -> Value:
    return images + image * strides[0] + y.to(tl.int64) * strides[2] + x.to(tl.int64) * strides[3]


@kernel
def _grey(out: Value, images: Value, strides: Value, weights: Value, height: Value, width: Value) -> None:
    image, pixel, y, x = pixel_block(height, width, BLOCK)
    at, total = _pixels(images, strides, image, y, x), tl.zeros((BLOCK,), tl.float32)
    for channel in tl.static_range(len(weights)):
        total += weights[channel] * tl.load(at)
        at += strides[1]
    tl.store(out + image * height * width + pixel, tl.where(total > 0, total, 0.0))


def grey(images: Tensor, weights: Sequence[float]) -> Tensor:
    """With one weight for each channel."""
    out, size = images.new_empty(len(images), 1, *images.shape[2:]), images.shape[2:]
    blocks = len(out) * triton.cdiv(size.numel(), BLOCK.value)
    launch(_grey, blocks, out, images, images.stride(), tuple(map(float, weights)), *size)
    return out


@triton.jit
def _mean(sums: Value, image: Value, count: Value, PARTS: tl.constexpr) -> Value:
    """From the sums of an image's `count` blocks. Atomics would add those in another order each time."""
    part = tl.arange(0, PARTS)
    at = sums + 2 * (image * count + part)
    return tl.sum(tl.load(at, part < count, 0.0)) / tl.sum(tl.load(at + 1, part < count, 0.0))


@kernel
def _sum_above(
    out: Value, samples: Value, strides: Value, height: Value, width: Value, bar: Value, PARTS: tl.constexpr
) -> None:
    """`bar` is empty, or the pass before's sums and how far below their mean a log still counts."""
    image, pixel, y, x = pixel_block(height, width, BLOCK)
    values = tl.load(_pixels(samples, strides, image, y, x))
    logs = tl.log(values)
    counted = (tl.abs(logs) < INFINITY) & (pixel == tl.min(pixel) + tl.arange(0, BLOCK))
    if len(bar) > 0:
        counted &= logs > _mean(bar[0], image, tl.cdiv(height * width, BLOCK), PARTS) - bar[1]
    tl.store(out + 2 * tl.program_id(0), tl.sum(tl.where(counted, logs, 0.0)))
    tl.store(out + 2 * tl.program_id(0) + 1, tl.sum(counted.to(tl.float32)))


@kernel
def _level(out: Value, sums: Value, count: Value, limits: Value, PARTS: tl.constexpr) -> None:
    level = tl.exp(_mean(sums, tl.program_id(0), count, PARTS))
    tl.store(out + tl.program_id(0), tl.where(level >= 0, tl.minimum(tl.maximum(level, limits[0]), limits[1]), 1.0))


def content_level(samples: Tensor, drops: Sequence[float], limits: tuple[float, float]) -> Tensor:
    """Of (B, 1, H, W) with any strides."""
    count, size = len(samples), samples.shape[2:]
    blocks = triton.cdiv(size.numel(), BLOCK.value)
    sums, out = samples.new_empty(1 + len(drops), count, blocks, 2), samples.new_empty(count, 1, 1, 1)
    parts = max(triton.next_power_of_2(blocks), 1024)  # One compiled kernel serves all usual sizes.
    for own, bar in zip(sums, [(), *zip(sums, drops)]):
        launch(_sum_above, count * blocks, own, samples, samples.stride(), *size, bar, parts)
    launch(_level, count, out, sums[-1], blocks, limits, parts)
    return out
