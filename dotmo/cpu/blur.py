"""A separable filter, two rows at a time. Loads take the time, so each serves two sums wherever it can."""

from typing import Any

import numpy as np

from dotmo.cpu.lanes import LANES, load, read, spread, store, write
from dotmo.cpu.threads import over_rows
from dotmo.cpu.vectors import aligned_empty, aligned_zeros, kernel, step

TILE = 4 * LANES  # Two tiles of sums are enough to hide how long each addition takes.


@step
def _zeros() -> Any:
    zero = spread(0)
    return zero, zero, zero, zero


@step
def _plus(sums: Any, tap: Any, source: Any, at: int) -> Any:
    return (
        sums[0] + tap * load(source, (at,)),
        sums[1] + tap * load(source, (at + LANES,)),
        sums[2] + tap * load(source, (at + 2 * LANES,)),
        sums[3] + tap * load(source, (at + 3 * LANES,)),
    )


@step
def _down(taps: Any, starts: Any, source: Any, upper: Any, lower: Any, width: int) -> None:
    """`starts` has one row more than there are taps: `upper` leaves out the last, and `lower` the first."""
    # A row's last tile runs into the next row. Where there is none, it must not.
    whole, last = min(width, max(len(source) - starts.max() - TILE + 1, 0)), len(taps)
    for x in range(0, whole, TILE):
        above, below = _plus(_zeros(), taps[0], source, starts[0] + x), _zeros()
        for index in range(1, last):
            at = starts[index] + x
            above, below = _plus(above, taps[index], source, at), _plus(below, taps[index - 1], source, at)
        below = _plus(below, taps[last - 1], source, starts[last] + x)
        for part in range(4):
            store(upper, (x + part * LANES,), above[part])
            store(lower, (x + part * LANES,), below[part])
    for x in range(whole + -whole % TILE, width, LANES):
        first = second = spread(0)
        for index in range(last):
            first += taps[index] * read(source, (starts[index] + x,))
            second += taps[index] * read(source, (starts[index + 1] + x,))
        store(upper, (x,), first)
        store(lower, (x,), second)


@step
def _mirrored(index: int, size: int) -> int:
    """With the border pixel repeated."""
    while not 0 <= index < size:
        index = -1 - index if index < 0 else 2 * size - 1 - index
    return index


@kernel
def _across(taps: Any, padded: Any, out: Any) -> None:
    radius, width = len(taps) // 2, len(out)
    for x in range(radius):
        padded[x] = padded[radius + _mirrored(x - radius, width)]
        padded[radius + width + x] = padded[radius + _mirrored(width + x, width)]
    for x in range(0, width, 2 * TILE):
        left = right = _zeros()
        for block in range(0, len(taps), 2 * LANES):
            paired = min(block + LANES, len(taps) - LANES)  # Up to here, a tap has another one vector further on.
            for index in range(block, paired):
                at, near, far = x + index, taps[index], taps[index + LANES]
                left = _plus(_plus(left, near, padded, at), far, padded, at + LANES)
                right = _plus(_plus(right, near, padded, at + TILE), far, padded, at + TILE + LANES)
            for index in range(max(block, paired), min(block + LANES, len(taps))):
                at, tap = x + index, taps[index]
                left, right = _plus(left, tap, padded, at), _plus(right, tap, padded, at + TILE)
        if x + 2 * TILE <= width:
            for part in range(4):
                store(out, (x + part * LANES,), left[part])
                store(out, (x + TILE + part * LANES,), right[part])
        else:
            for part, total in enumerate(left + right):
                write(out, (x + part * LANES,), total)


@kernel
def _filter_pairs(first: int, last: int, taps: Any, planes: Any, top: int, out: Any) -> None:
    (_, height, width), radius, starts = planes.shape, len(taps) // 2, np.arange(len(taps) + 1)
    upper, lower = [aligned_zeros(width + 2 * radius + 2 * TILE, radius) for _ in range(2)]
    source, inside_upper, inside_lower = planes.reshape(-1), upper[radius:], lower[radius:]
    for pair in range(first, last):
        plane, y = divmod(2 * pair, out.shape[1] + out.shape[1] % 2)
        for index in range(len(starts)):
            starts[index] = (plane * height + _mirrored(top + y + index - radius, height)) * width
        _down(taps, starts, source, inside_upper, inside_lower, width)
        _across(taps, upper, out[plane, y])
        if y + 1 < out.shape[1]:
            _across(taps, lower, out[plane, y + 1])


def filter_planes(planes: np.ndarray, taps: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """Those `rows` of contiguous float32 (N, H, W), filtered with mirrored borders."""
    top, bottom, _ = rows.indices(planes.shape[1])
    out = aligned_empty(len(planes), bottom - top, planes.shape[2])
    pairs, work = len(out) * -(-out.shape[1] // 2), 2 * out.size * len(taps)
    over_rows(lambda first, last: _filter_pairs(first, last, taps, planes, top, out), pairs, work)
    return out
