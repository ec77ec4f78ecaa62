"""A Gaussian blur in one launch: a tile between two band matrices, which the tensor cores multiply."""

import math
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from dotmo.cuda.tools import Value, kernel, launch

TILE = tl.constexpr(64)
WIDEST_IN_ONE_TILE = 13  # A radius. Beyond it, too little of a tile would be left inside the margins.


@cache  # Never emptied, since a CUDA graph may hold their addresses.
def band_matrices(sigma: float, radius: int, span: int, device: torch.device) -> Tensor:
    """(2, span, 64, 64): each input's weight in each output, in a coarse part and the rest. Inputs start earlier."""
    gaps = (torch.arange(span * TILE.value).view(span, 1, -1) - torch.arange(TILE.value)[:, None] - radius).double()
    weights = (-0.5 * (gaps / sigma) ** 2).exp() * (gaps.abs() <= radius)
    weights /= weights[:, 0].sum()
    coarse = weights.half().float()
    return torch.stack([coarse, (weights - coarse).float()]).to(device)


def count_tiles(planes: Tensor, side: int) -> int:
    return math.prod(planes.shape[:-2]) * triton.cdiv(planes.shape[-2], side) * triton.cdiv(planes.shape[-1], side)


@triton.jit
def own_tile(height: Value, width: Value, side: Value) -> Value:
    """This program's plane, the rows and columns that it works out, and which of those it is to store."""
    down, across, steps = tl.cdiv(height, side), tl.cdiv(width, side), tl.arange(0, TILE)
    y, x = tl.program_id(0) // across % down * side + steps, tl.program_id(0) % across * side + steps
    inside = ((steps < side) & (y < height))[:, None] & ((steps < side) & (x < width))[None, :]
    return (tl.program_id(0) // across // down).to(tl.int64), y, x, inside


@triton.jit
def mirrored(place: Value, size: Value) -> Value:
    """With the border pixel repeated."""
    cycle = tl.where(place < 0, -1 - place, place) % (2 * size)
    return tl.minimum(cycle, 2 * size - 1 - cycle)


@triton.jit
def band_matrix(matrices: Value, index: Value) -> Value:
    steps = tl.arange(0, TILE)
    return tl.load(matrices + index * TILE * TILE + steps[None, :] * TILE + steps[:, None])


@triton.jit
def _along_rows(tile: Value, matrices: Value, index: Value, sums: Value, SPAN: tl.constexpr) -> Value:
    """The tensor cores keep 11 bits of a factor. Three products of such parts have float32's precision."""
    coarse, weights = (
        (tile.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True),
        band_matrix(matrices, index),
    )
    sums = tl.dot(coarse, band_matrix(matrices, SPAN + index), tl.dot(tile - coarse, weights, sums))
    return tl.dot(coarse, weights, sums)


@kernel
def _blur(
    source: Value, out: Value, matrices: Value, height: Value, width: Value, radius: Value, SPAN: tl.constexpr
) -> None:
    """It reads SPAN × SPAN tiles."""
    plane, y, x, inside = own_tile(height, width, tl.minimum(SPAN * TILE - 2 * radius, TILE))
    total = tl.zeros((TILE, TILE), tl.float32)
    for down in tl.range(SPAN, num_stages=1):
        rows, sums = mirrored(y + down * TILE - radius, height), tl.zeros((TILE, TILE), tl.float32)
        for across in tl.range(SPAN, num_stages=1):
            columns = mirrored(x + across * TILE - radius, width)
            tile = tl.load(source + plane * height * width + (rows[:, None] * width + columns[None, :]))
            sums = _along_rows(tile, matrices, across, sums, SPAN)
        total = _along_rows(tl.trans(sums), matrices, down, total, SPAN)
    tl.store(out + plane * height * width + (y[:, None] * width + x[None, :]), tl.trans(total), inside)


def blur_planes(planes: Tensor, sigma: float, radius: int) -> Tensor:
    """Contiguous float32 (..., H, W)."""
    out, tile = torch.empty_like(planes), TILE.value
    span = 1 if radius <= WIDEST_IN_ONE_TILE else 1 + triton.cdiv(2 * radius, tile)
    tiles = count_tiles(planes, min(span * tile - 2 * radius, tile))
    launch(_blur, tiles, planes, out, band_matrices(sigma, radius, span, out.device), *out.shape[-2:], radius, span)
    return out
