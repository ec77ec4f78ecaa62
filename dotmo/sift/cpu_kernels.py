"""`detect.best_voxels` and `describe.vote` as loops that leave out what is empty. Tests hold them to those."""

import math
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from dotmo.cpu.vectors import in_float32
from dotmo.sift.angles import turns_of
from dotmo.sift.extremum import LEAST_CHANCE, SCALE_NOISE, SLOPE_NOISE, STENCIL, extremum_chance, hessian

_compile = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inline = numba.njit(inline="always")
_turns = in_float32(turns_of)


@_compile
def _likeliest(dog: Any, stencil: Any, sigmas: Any, faintest: float, softness: float) -> Any:
    levels, height, width = dog.shape
    values, chances, drops = dog.ravel(), np.zeros(dog.size, f32), np.empty(len(stencil))
    hopeful, found, count = np.empty(width, np.bool_), np.empty(dog.size, np.int64), 0
    for level in range(1, levels - 1):
        across, along = f32(1 + softness * SLOPE_NOISE / sigmas[level]), f32(1 + softness * SCALE_NOISE)
        for y in range(1, height - 1):
            row, up, down = dog[level, y], dog[level, y - 1], dog[level, y + 1]
            finer, coarser = dog[level - 1, y], dog[level + 1, y]
            for x in range(1, width - 1):  # Without branches, so that it runs on many pixels at once.
                own = row[x]
                beside = max(own * row[x - 1], own * row[x + 1], own * up[x], own * down[x]) < across * own * own
                hopeful[x] = beside & (max(own * finer[x], own * coarser[x]) < along * own * own)
            for x in range(1, width - 1):
                if hopeful[x] and abs(row[x]) >= faintest:
                    voxel = (level * height + y) * width + x
                    for point in range(len(stencil)):
                        drops[point] = 1 - values[voxel + stencil[point]] / row[x]
                    chances[voxel] = extremum_chance(drops, hessian(drops), sigmas[level], softness)
                    found[count] = voxel
                    count += chances[voxel] > LEAST_CHANCE
    kept = 0
    for voxel in found[:count]:
        best = f32(0)
        for step in range(27):
            best = max(best, chances[voxel + ((step // 9 - 1) * height + step // 3 % 3 - 1) * width + step % 3 - 1])
        found[kept] = voxel
        kept += best == chances[voxel]
    return found[:kept]


def best_voxels(
    dog: Tensor, sigmas: list[float], faintest: float, softness: float, per_level: float, count: int
) -> Tensor:
    best, (height, width) = np.zeros((len(dog), count), np.int64), dog.shape[2:]
    stencil = np.array(STENCIL) @ [height * width, width, 1]
    for image, out in zip(dog.contiguous().numpy(), best):
        voxels = _likeliest(image, stencil, np.array(sigmas), faintest, softness)
        ranks = np.log(np.abs(image.ravel()[voxels])) + per_level * (voxels // (height * width))
        out[: len(voxels)] = voxels[np.argsort(-ranks)[:count]]
    return torch.from_numpy(best)


@_inline
def _corner(frame: Any, point: Any, start: int, height: int, width: int) -> tuple[Any, ...]:
    """The pixel up and left of a sample, the way to the next column and row, and whether each can move."""
    x, y = (frame[0, 0] * point[0] + frame[0, 1] * point[1] + frame[0, 2]), frame[1, 2]
    y += frame[1, 0] * point[0] + frame[1, 1] * point[1]
    inside_x, inside_y = min(max(x, f32(1)), f32(width - 2.01)), min(max(y, f32(1)), f32(height - 2.01))
    left, top = int(inside_x), int(inside_y)
    return start + top * width + left, inside_x - f32(left), inside_y - f32(top), inside_x == x, inside_y == y


@_inline
def _differences(values: Any, at: int, stride: int, width: int) -> tuple[Any, ...]:
    """Across two pixels, at the four corners."""
    before, after, one, row = np.uint64(at - stride), np.uint64(at + stride), np.uint64(1), np.uint64(width)
    top = values[after] - values[before], values[after + one] - values[before + one]
    return (*top, values[after + row] - values[before + row], values[after + row + one] - values[before + row + one])


@_inline
def _blend(corners: Any, across: Any, down: Any) -> tuple[Any, ...]:
    """The bilinear value and its slopes in x and y."""
    a, b, c, d = corners
    top, bottom = a + across * (b - a), c + across * (d - c)
    return top + down * (bottom - top), b - a + down * (d - c - b + a), bottom - top


@_compile
def _gradients(values: Any, plane: Any, frame: Any, turn: Any, grid: Any, bins: int, out: Any) -> None:
    """Fills `out` with each sample's dx, dy, length and fractional bin."""
    start, height, width = plane
    dx, dy, length, position = out[0], out[1], out[2], out[3]
    for point in range(len(grid)):
        at, across, down, _, _ = _corner(frame, grid[point], start, height, width)
        dx[point] = _blend(_differences(values, at, 1, width), across, down)[0]
        dy[point] = _blend(_differences(values, at, width, width), across, down)[0]
    for point in range(len(grid)):
        length[point] = math.sqrt(dx[point] * dx[point] + dy[point] * dy[point] + f32(1e-7))
        turns = _turns(dy[point], dx[point]) - turn
        position[point] = min((turns - np.floor(turns)) * f32(bins), f32(bins - 1e-4))


@_compile
def _vote(values: Any, planes: Any, frames: Any, turns: Any, used: Any, grid: Any, pooling: Any, out: Any) -> None:
    bins, samples = out.shape[1], np.empty((4, len(grid)), f32)
    for key in np.flatnonzero(used):
        _gradients(values, planes[key], frames[key], turns[key], grid, bins, samples)
        for point in range(len(grid)):
            lower = int(samples[3, point])
            upper, upper_vote = (
                lower + 1 if lower + 1 < bins else 0,
                samples[2, point] * (samples[3, point] - f32(lower)),
            )
            for cell in range(pooling.shape[1]):
                out[key, lower, cell] += (samples[2, point] - upper_vote) * pooling[point, cell]
                out[key, upper, cell] += upper_vote * pooling[point, cell]


@_compile
def _vote_backward(
    values: Any, planes: Any, frames: Any, turns: Any, used: Any, grid: Any, pooling: Any, *gradients: Any
) -> None:
    grad, to_values, to_frames, to_turns = gradients
    bins, samples = grad.shape[1], np.empty((4, len(grid)), f32)
    for key in np.flatnonzero(used):
        _gradients(values, planes[key], frames[key], turns[key], grid, bins, samples)
        start, height, width = planes[key]
        for point in range(len(grid)):
            dx, dy, length, position = samples[0, point], samples[1, point], samples[2, point], samples[3, point]
            lower, own, following = int(position), f32(0), f32(0)
            upper = lower + 1 if lower + 1 < bins else 0
            for cell in range(pooling.shape[1]):
                own += grad[key, lower, cell] * pooling[point, cell]
                following += grad[key, upper, cell] * pooling[point, cell]
            by_length = (own + (position - f32(lower)) * (following - own)) / length
            by_angle = (following - own) * f32(bins / math.tau) / length
            to_turns[key] -= (following - own) * f32(bins) * length
            at, across, down, free_x, free_y = _corner(frames[key], grid[point], start, height, width)
            by_x = by_y = f32(0)
            for stride, pull in ((1, by_length * dx - by_angle * dy), (width, by_length * dy + by_angle * dx)):
                _, slope_x, slope_y = _blend(_differences(values, at, stride, width), across, down)
                by_x, by_y = by_x + pull * slope_x, by_y + pull * slope_y
                for row, share in ((at, pull - pull * down), (at + width, pull * down)):
                    for pixel, part in ((row, share - share * across), (row + 1, share * across)):
                        to_values[np.uint64(pixel + stride)] += part
                        to_values[np.uint64(pixel - stride)] -= part
            for axis, pull in ((0, by_x * f32(free_x)), (1, by_y * f32(free_y))):
                to_frames[key, axis, 0] += pull * grid[point, 0]
                to_frames[key, axis, 1] += pull * grid[point, 1]
                to_frames[key, axis, 2] += pull


def vote(values: Tensor, inputs: tuple[Tensor, ...], votes: Tensor, gradients: tuple[Tensor, ...] = ()) -> None:
    """Adds to `votes`. With `gradients` to add to, it runs backwards, and `votes` holds their gradient."""
    *own, grid, pooling = (each.detach().numpy() for each in (values, *inputs))
    for image, results in enumerate(zip(*(each.numpy() for each in (votes, *gradients)))):
        (_vote_backward if gradients else _vote)(*(each[image] for each in own), grid, pooling, *results)
