"""`detect.voxel_chances`, `peaks.tally` and `describe.vote` in Triton. Tests hold them to those."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dotmo.cuda.tools import Value, for_triton, kernel, launch, pixel_block
from dotmo.sift import extremum, peaks
from dotmo.sift.angles import turns_of

BLOCK, POINTS, CELLS = tl.constexpr(256), tl.constexpr(32), tl.constexpr(16)
STENCIL = tl.constexpr(sum(extremum.STENCIL, ()))
_chance, _hessian, _turns_of = map(for_triton, (extremum.extremum_chance, extremum.hessian, turns_of))
_spare_steps, STEPS, FAINTEST = for_triton(peaks.spare_steps), tl.constexpr(peaks.STEPS), tl.constexpr(peaks.FAINTEST)


@kernel
def _chances(
    dog: Value, out: Value, count: Value, height: Value, width: Value, sigma: Value, faintest: Value, softness: Value
) -> None:
    plane, pixel, y, x = pixel_block(height, width, BLOCK)
    level, at = (plane % count).to(tl.int32) + tl.zeros_like(pixel), plane * height * width + pixel
    own = tl.load(dog + at)
    inner = (level > 0) & (level < count - 1) & (y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)
    wanted, drops = inner & (tl.abs(own) >= faintest), ()
    unit = 1 / tl.where(wanted, own, 1.0)
    for point in tl.static_range(19):
        step = (STENCIL[3 * point] * height + STENCIL[3 * point + 1]) * width + STENCIL[3 * point + 2]
        drops += (1 - tl.load(dog + at + step, wanted, 0.0) * unit,)
    chance = _chance(drops, _hessian(drops), sigma * tl.exp2(level / 3), softness)
    tl.store(out + at, tl.where(wanted, chance, 0.0))


def voxel_chances(dog: Tensor, sigmas: list[float], faintest: float, softness: float) -> Tensor:
    out, (count, levels, height, width) = dog.new_empty(dog.shape), dog.shape
    blocks = count * levels * triton.cdiv(height * width, BLOCK.value)
    launch(_chances, blocks, dog.contiguous(), out, levels, height, width, sigmas[0], faintest, float(softness))
    return out


@kernel
def _tally(counts: Value, pitch: Value, stack: Value, height: Value, width: Value, threshold: Value) -> None:
    image, pixel, y, x = pixel_block(height - 2, width - 2, BLOCK)
    at, dog = (image * height + y) * width + x, ()
    for level in tl.static_range(len(stack) - 1):
        for place in tl.static_range(9):
            there = at + place // 3 * width + place % 3
            dog += (tl.abs(tl.load(stack[level + 1] + there) - tl.load(stack[level] + there)),)
    is_new = pixel == tl.min(pixel) + tl.arange(0, BLOCK)  # Lanes past the end redo the last pixel.
    for level in tl.static_range(len(stack) - 3):
        highest, heights = tl.zeros((BLOCK,), tl.float32) + FAINTEST * threshold, ()
        for place in tl.static_range(27):
            highest = tl.maximum(highest, dog[9 * level + place])
        for i in tl.static_range(11):
            heights += (dog[9 * (level + STENCIL[3 * i]) + 3 * STENCIL[3 * i + 1] + STENCIL[3 * i + 2] + 13],)
        spare = _spare_steps(heights, threshold)
        counted = is_new & (dog[9 * level + 13] >= highest) & (spare > 0)
        steps = tl.minimum(tl.ceil(tl.where(counted, spare, 0.0)), STEPS).to(tl.int32)
        tl.atomic_add(counts + image * pitch + level * (STEPS + 1) + steps, 1.0, counted, "relaxed")


def tally(stack: list[Tensor], threshold: float, counts: Tensor) -> None:
    height, width = stack[0].shape[2:]
    blocks, planes = triton.cdiv((height - 2) * (width - 2), BLOCK.value), tuple(each.contiguous() for each in stack)
    launch(_tally, len(counts) * blocks, counts, counts.stride(0), planes, height, width, threshold)


@triton.jit
def _blend(values: Value, stride: Value, width: Value, across: Value, down: Value) -> Value:
    """The bilinear difference across two pixels, and its slopes in x and y."""
    a = tl.load(values + stride) - tl.load(values - stride)
    b = tl.load(values + 1 + stride) - tl.load(values + 1 - stride)
    c = tl.load(values + width + stride) - tl.load(values + width - stride)
    d = tl.load(values + width + 1 + stride) - tl.load(values + width + 1 - stride)
    top, bottom = a + across * (b - a), c + across * (d - c)
    return top + down * (bottom - top), b - a + down * (d - c - b + a), bottom - top


@triton.jit
def _spread(to_values: Value, pull: Value, stride: Value, width: Value, across: Value, down: Value) -> None:
    for row in tl.static_range(2):
        for column in tl.static_range(2):
            part = pull * (down if row else 1 - down) * (across if column else 1 - across)
            tl.atomic_add(to_values + row * width + column + stride, part, part != 0, "relaxed")
            tl.atomic_add(to_values + row * width + column - stride, -part, part != 0, "relaxed")


@kernel
def _vote(
    values: Value, inputs: Value, votes: Value, gradients: Value, count: Value, columns: Value, SHAPE: tl.constexpr
) -> None:
    """One keypoint. With `gradients` to fill, it runs backwards, and `votes` holds their gradient."""
    planes, frames, turns, used, grid, pooling = inputs
    key = tl.program_id(0).to(tl.int64)
    if tl.load(used + key):
        start = key // count * columns + tl.load(planes + 3 * key)
        height, width = tl.load(planes + 3 * key + 1).to(tl.int32), tl.load(planes + 3 * key + 2).to(tl.int32)
        frame, turn = frames + 6 * key, tl.load(turns + key)
        bins, cells = tl.arange(0, SHAPE[3])[:, None], tl.arange(0, CELLS)[None, :]
        own, real = votes + (key * SHAPE[1] + bins) * SHAPE[2] + cells, (bins < SHAPE[1]) & (cells < SHAPE[2])
        table = tl.load(own, real, 0.0)
        for first in range(0, SHAPE[0], POINTS):
            point = first + tl.arange(0, POINTS)
            u, v = (
                tl.load(grid + 2 * point, point < SHAPE[0], 0.0),
                tl.load(grid + 2 * point + 1, point < SHAPE[0], 0.0),
            )
            pools = tl.load(
                pooling + point[:, None] * SHAPE[2] + cells, (point[:, None] < SHAPE[0]) & (cells < SHAPE[2]), 0.0
            )
            free_x = tl.load(frame) * u + tl.load(frame + 1) * v + tl.load(frame + 2)
            free_y = tl.load(frame + 3) * u + tl.load(frame + 4) * v + tl.load(frame + 5)
            x, y = tl.minimum(tl.maximum(free_x, 1.0), width - 2.01), tl.minimum(tl.maximum(free_y, 1.0), height - 2.01)
            at, across, down = start + y.to(tl.int32) * width + x.to(tl.int32), x - tl.floor(x), y - tl.floor(y)
            dx, dx_by_x, dx_by_y = _blend(values + at, 1, width, across, down)
            dy, dy_by_x, dy_by_y = _blend(values + at, width, width, across, down)
            length, angle = tl.sqrt(dx * dx + dy * dy + 1e-7), _turns_of(dy, dx) - turn
            position = tl.minimum((angle - tl.floor(angle)) * SHAPE[1], SHAPE[1] - 1e-4)
            lower, share = position.to(tl.int32), position - tl.floor(position)
            is_lower, is_upper = bins == lower[None, :], bins == ((lower + 1) % SHAPE[1])[None, :]
            shares = tl.where(is_lower, (1 - share)[None, :], tl.where(is_upper, share[None, :], 0.0))
            if len(gradients) == 0:
                table = tl.dot(shares * length[None, :], pools, table)
            else:
                pulls = tl.dot(table, tl.trans(pools))
                by_length = tl.sum(pulls * shares, 0) / length
                by_position = tl.sum(tl.where(is_upper, pulls, tl.where(is_lower, -pulls, 0.0)), 0) * SHAPE[1]
                by_angle = by_position * 0.15915494 / length
                by_dx, by_dy = by_length * dx - by_angle * dy, by_length * dy + by_angle * dx
                _spread(gradients[0] + at, by_dx, 1, width, across, down)
                _spread(gradients[0] + at, by_dy, width, width, across, down)
                by_x = tl.where(x == free_x, by_dx * dx_by_x + by_dy * dy_by_x, 0.0)
                by_y = tl.where(y == free_y, by_dx * dx_by_y + by_dy * dy_by_y, 0.0)
                by_frame = by_x * u, by_x * v, by_x, by_y * u, by_y * v, by_y
                for index in tl.static_range(6):
                    tl.atomic_add(gradients[1] + 6 * key + index, tl.sum(by_frame[index], 0), sem="relaxed")
                tl.atomic_add(gradients[2] + key, -tl.sum(by_position * length, 0), sem="relaxed")
        if len(gradients) == 0:
            tl.store(own, table, real)


def vote(values: Tensor, inputs: tuple[Tensor, ...], votes: Tensor, gradients: tuple[Tensor, ...] = ()) -> None:
    """As `cpu_kernels.vote`, for at most 16 cells."""
    count, keypoints, bins, cells = votes.shape
    shape = len(inputs[-1]), bins, cells, max(triton.next_power_of_2(bins), 16)
    inputs = tuple(each.view(torch.uint8) if each.dtype == torch.bool else each for each in inputs)
    launch(_vote, count * keypoints, values, inputs, votes, gradients, keypoints, values.shape[1], shape, warps=1)
