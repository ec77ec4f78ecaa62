"""An octave's DoG keypoints, tallied by level and by how much contrast each can lose before it is too faint."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo import cpu, cuda
from dotmo.cpu.lanes import LANES, at_least, load, read, spread, store
from dotmo.cpu.threads import over_rows
from dotmo.cpu.vectors import kernel, step
from dotmo.sift.extremum import EDGE_LIMIT, STENCIL

AROUND = STENCIL[:11]  # The peak, its neighbours along each axis, and the diagonal ones of its level.
FAINTEST = 0.8  # Of the threshold. SIFT refines no lower peak.
CONTRAST_STEP, STEPS = 0.0025, 160  # Down to 0.6. Lower, COLMAP too loses matches, and OpenCV most of its own.


def spare_steps(heights: Any, threshold: Any) -> Any:
    """From a peak's heights AROUND it, after SIFT's refinement along each axis alone. 0 for a peak on an edge."""
    xx = 2.0 * heights[0] - heights[1] - heights[4] + 1e-9
    yy = 2.0 * heights[0] - heights[2] - heights[5] + 1e-9
    ss = 2.0 * heights[0] - heights[3] - heights[6] + 1e-9
    xy = (heights[7] + heights[8] - heights[9] - heights[10]) / 4.0
    x, y, s = heights[4] - heights[1], heights[5] - heights[2], heights[6] - heights[3]
    response = heights[0] + (x * x / xx + y * y / yy + s * s / ss) / 8.0
    return (xx * yy - xy * xy > EDGE_LIMIT * (xx + yy) * (xx + yy)) * (1.0 - threshold / response) / CONTRAST_STEP


_spare_steps = step(spare_steps)


@step
def _highest_around(ring: Any, level: int, x: int) -> Any:
    """Of the 3×3 pixels on one level."""
    highest = spread(0)
    for row in range(3):
        beside = max(load(ring, (row, level, x - 1)), load(ring, (row, level, x + 1)))
        highest = max(highest, max(beside, load(ring, (row, level, x))))
    return highest


@kernel
def _scan(first: int, last: int, planes: Any, threshold: Any) -> Any:
    """Of the rows after `first`, up to `last`. Only three rows of the DoG exist at a time."""
    levels, columns, faintest = len(planes) - 1, planes[0].shape[1], np.float32(FAINTEST * threshold)
    ring, heights = np.zeros((3, levels, columns + LANES), np.float32), np.zeros(len(AROUND), np.float32)
    counts = np.zeros((levels - 2, STEPS + 1), np.float32)
    for newest in range(first, last + 2):
        here, below = (newest - 1) % 3, newest % 3
        for level in range(levels):
            finer, coarser = planes[level], planes[level + 1]
            for x in range(0, columns, LANES):
                store(ring, (below, level, x), abs(read(coarser, (newest, x)) - read(finer, (newest, x))))
        for level in range(1, levels - 1 if newest > first + 1 else 0):
            for left in range(1, columns - 1, LANES):
                own = load(ring, (here, level, left))
                highest = max(_highest_around(ring, level, left), faintest)
                hopeful = at_least(own, highest)
                if hopeful:
                    highest = max(_highest_around(ring, level - 1, left), _highest_around(ring, level + 1, left))
                    hopeful &= at_least(own, highest)
                x = left
                while hopeful:
                    if hopeful & 1 and x < columns - 1:
                        for point, (dl, dy, dx) in enumerate(AROUND):
                            heights[point] = ring[(newest - 1 + dy) % 3, level + dl, x + dx]
                        spare = min(math.ceil(_spare_steps(heights, threshold)), STEPS)
                        if spare > 0:
                            counts[level - 1, spare] += 1
                    hopeful, x = hopeful >> 1, x + 1
    return counts


def _scanned(planes: tuple[np.ndarray, ...], threshold: float) -> Tensor:
    strips = list[np.ndarray]()
    scan = partial(_scan, planes=planes, threshold=np.float32(threshold))
    over_rows(lambda *rows: strips.append(scan(*rows)), len(planes[0]) - 2, 4 * len(planes) * planes[0].size)
    return torch.as_tensor(sum(strips))


def tally_with_torch(stack: list[Tensor], threshold: float, counts: Tensor) -> None:
    dog = torch.cat([coarser - finer for finer, coarser in pairwise(stack)], 1).abs_()
    heights = [dog.roll((-level, -y, -x), (1, 2, 3))[:, 1:-1, 1:-1, 1:-1] for level, y, x in AROUND]
    highest, spare = F.max_pool2d(dog.unfold(1, 3, 1).amax(4), 3, 1), spare_steps(heights, threshold)
    counted = (heights[0] >= highest.clamp_min_(FAINTEST * threshold)) & (spare > 0)
    steps = spare.where(counted, 0).ceil_().clamp_max_(STEPS).long()
    counts.scatter_add_(2, steps.flatten(2), counted.flatten(2).to(counts))


def tally(stack: list[Tensor], threshold: float, counts: Tensor) -> None:
    """Adds the keypoints of L blurs (B, 1, H, W) to `counts`, (B, L - 3, STEPS + 1), by spare steps, rounded up."""
    if cuda.takes(stack[0]):
        from dotmo.sift import cuda_kernels

        cuda_kernels.tally(stack, threshold, counts)
    elif cpu.takes(stack[0]):
        for own, *planes in zip(counts, *(plane[:, 0].contiguous().numpy() for plane in stack)):
            own += _scanned(tuple(planes), threshold)
    else:
        tally_with_torch(stack, threshold, counts)
