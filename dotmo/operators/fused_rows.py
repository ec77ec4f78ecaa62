"""The kernels of `fused.py`. A row goes from features to the sum of bands while it is in the cache."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from dotmo.bilateral.cpu_kernel import sums_at
from dotmo.cpu.dense import dense, new_rows
from dotmo.cpu.lanes import LANES, interleave, load, read, read_each, spread, store, write
from dotmo.cpu.vectors import LOG2_E, aligned_zeros, copy, exp2, half_tanh, in_float32, kernel
from dotmo.guidance.cnn import NEIGHBOUR_TAPS
from dotmo.guidance.invariants import contrast
from dotmo.guidance.shape import MEASURES, measures_at

_contrast = in_float32(contrast)


@kernel
def _neighbours(above: Any, here: Any, below: Any, step: int, weights: Any, column: Any, out: Any) -> None:
    """`column` has `step` zeros before and after its pixels."""
    side, middle = f32(NEIGHBOUR_TAPS[0]), f32(NEIGHBOUR_TAPS[1])
    inner, after, width = column[step:], column[2 * step :], len(weights)
    for x in range(width):
        inner[x] = side * (above[x] + below[x]) + middle * here[x]
    for x in range(width):
        out[x] = (side * (column[x] + after[x]) + middle * inner[x]) * weights[x]


@kernel
def _filter_row(logits: Any, y: int, bilateral: Any, thetas: Any, band: Any) -> None:
    """As `Bands.filtered`. The `band` is what the filter leaves."""
    padded, spatial, range_, radius, stride = bilateral
    for x in range(0, len(band), LANES):
        first, second = half_tanh(2 * load(logits, (0, x))), half_tanh(2 * load(logits, (1, x)))
        a, b = spatial * exp2(-2 * LOG2_E * first), range_ * exp2(-4 * LOG2_E * second)
        sums = sums_at(padded, y, x, a, b, radius, stride, False)
        write(band, (x,), 0 - sums[1] / sums[0])
        if thetas.size:
            write(thetas, (0, y, x), (first, second))


@kernel
def context_rows(
    first: int, last: int, shapes: Any, light: Any, coarser: Any, layers: Any, bilateral: Any, out: Any
) -> None:
    """Each layer runs as many rows behind the one before as its dilation, and keeps its last rows in a ring."""
    (embed, contexts, dilations, heads, by_row, by_column), (_, height, width) = layers, light.shape
    small, thetas = out
    channels, lag, kept = (contexts.shape[2] - 1) // 2, dilations.sum(), 2 * dilations.max() + 1
    inputs, both = new_rows(embed.shape[1], width), new_rows(2 * channels, width)
    results = new_rows(channels + 2, width)
    rings = aligned_zeros((len(dilations) + 1) * kept * new_rows(channels, width).size)
    rings = rings.reshape(len(dilations) + 1, kept, -1, inputs.shape[1])
    columns = np.zeros((len(dilations), width + kept), f32)
    for newest in range(first - lag, last + lag):
        y = newest
        if 0 <= y < height:
            for index, shape in enumerate(shapes):
                for x in range(0, width, LANES):
                    store(inputs, (MEASURES * index, x), measures_at(shape, y, x))
            for channel in range(len(light)):
                copy(light[channel, y], inputs[MEASURES * len(shapes) + channel])
            for channel in range(coarser.shape[1]):
                copy(coarser[y, channel], inputs[MEASURES * len(shapes) + len(light) + channel])
            dense(embed, inputs, rings[0, y % kept], width, True, False)
        else:
            rings[0, y % kept] = 0
        for layer, step in enumerate(dilations):
            y -= step
            above, here, below = (
                rings[layer, (y - step) % kept],
                rings[layer, y % kept],
                rings[layer, (y + step) % kept],
            )
            following = rings[layer + 1, y % kept]
            if not 0 <= y < height:
                following[:] = 0
                continue
            weights = by_row[layer, y] * by_column[layer]
            for channel in range(channels):
                copy(here[channel], both[channel])
                around = both[channels + channel]
                _neighbours(above[channel], here[channel], below[channel], step, weights, columns[layer], around)
            dense(contexts[layer], both, following, width, True, False)
            for channel in range(channels):
                for x in range(width):
                    following[channel, x] += here[channel, x]
        if y >= first:
            dense(heads, rings[-1, y % kept], results, width, False, False)
            for channel in range(channels):
                copy(results[channel], small[y - first, channel])
            _filter_row(results[channels:], y, bilateral, thetas, small[y - first, channels])


@kernel
def _enlarge_row(small: Any, position: float, taps: Any, between: Any, out: Any) -> None:
    """A row between those of (rows, channels, columns), about twice as wide. `taps` weigh each pixel's nearest."""
    width = small.shape[2]
    upper, lower, down = int(position), min(int(position) + 1, len(small) - 1), f32(position % 1)
    for channel in range(small.shape[1]):
        for x in range(0, width, LANES):
            above = read(small, (upper, channel, x))
            store(between, (channel, x + LANES), above + down * (read(small, (lower, channel, x)) - above))
        between[channel, LANES - 1] = between[channel, LANES]
        between[channel, LANES + width] = between[channel, LANES + width - 1]
    for x in range(0, width, LANES):
        a, b, c, d, e, f = read_each(taps, (0, x), 6)
        for channel in range(small.shape[1]):
            before, here = load(between, (channel, x + LANES - 1)), load(between, (channel, x + LANES))
            after = load(between, (channel, x + LANES + 1))
            left, right = interleave(a * before + b * here + c * after, d * before + e * here + f * after)
            store(out, (channel, 2 * x), left)
            store(out, (channel, 2 * x + LANES), right)


@kernel
def detail_rows(first: int, last: int, shape: Any, stack: Any, half: Any, layers: Any, mix: Any, out: Any) -> None:
    """`small` holds the context's share of the first layer's sums, the filter's band and the coarser detail."""
    (small, positions, taps), (detail, gain, hidden, logits), width = half, out, stack[0].shape[1]
    (weights, weight_span, gain_span, overall), bands, channels = mix, len(stack) - 1, small.shape[1] - 2
    inputs, gains, band = new_rows(layers[0].shape[1], width), new_rows(bands + 2, width), new_rows(bands + 2, width)
    early, late = new_rows(channels + 2, width + 2 * LANES), new_rows(channels, width)
    between = new_rows(channels + 2, small.shape[2] + 2 * LANES)
    for y in range(first, last):
        for x in range(0, width, LANES):
            store(inputs, (0, x), measures_at(shape, y, x))
        for index in range(bands):
            finer, coarser = stack[index], stack[index + 1]
            for x in range(0, width, LANES):
                difference = read(finer, (y, x)) - read(coarser, (y, x))
                store(band, (index, x), difference)
                if index:
                    store(inputs, (MEASURES + index - 1, x), _contrast(difference))
        _enlarge_row(small, positions[y - first], taps, between, early)
        copy(early[channels], band[bands])
        copy(early[channels + 1], band[bands + 1])
        dense(layers[0], inputs, early, width, True, True)
        dense(layers[1], early, late, width, True, False)
        dense(layers[2], late, gains, width, False, False)
        for x in range(0, width, LANES):
            total, shared = spread(0), overall * exp2(LOG2_E * gain_span * half_tanh(load(gains, (0, x))))
            for index in range(bands + 1):
                weight = weights[index] + weight_span * half_tanh(load(gains, (index + 1, x)))
                total += weight * load(band, (index, x))
            write(gain, (y, x), shared)
            write(detail, (y, x), shared * total + load(band, (bands + 1, x)))
        for channel in range(hidden.shape[1]):
            copy(late[channel], hidden[y, channel])
        for channel in range(len(logits)):
            copy(gains[channel], logits[channel, y])
