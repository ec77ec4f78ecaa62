"""One octave on CUDA without gradients. Layers run on the tensor cores, in the kernels that work out their inputs.

It gives what `plain_octave` gives, and tests hold it to that.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from dotmo.cuda.tools import Value, corners, for_triton, kernel, launch, pixel_block, side_by_side, tanh
from dotmo.filters import blur, mirror_pad
from dotmo.guidance import cnn, invariants
from dotmo.guidance.cuda_shape import BLOCK, MEASURES, count_blocks, measures_at, window_means
from dotmo.operators.bands import Bands, Coarser, Octave, Split

HANDED_UP, FAINT = tl.constexpr(cnn.HANDED_UP), tl.constexpr(invariants.FAINT)
SIDE_TAP, MIDDLE_TAP = map(tl.constexpr, cnn.NEIGHBOUR_TAPS[:2])
LOCAL_SLOPE = tl.constexpr(invariants.LOCAL_SLOPE)
_contrast = for_triton(invariants.contrast)


@triton.jit
def _weigh(inputs: Value, layer: Value, first: Value, count: Value, sums: Value) -> Value:
    """Adds the share of `count` inputs, from the layer's `first` on. Other columns are padding."""
    weights, _, outputs, pitch = layer
    row, column = tl.arange(0, inputs.shape[1])[:, None], tl.arange(0, sums.shape[1])[None, :]
    part = tl.load(weights + column * pitch + first + row, (row < count) & (column < outputs), 0.0)
    return tl.dot(inputs.to(tl.float16), part.to(tl.float16), sums)


@triton.jit
def _biases(layer: Value, COLUMNS: tl.constexpr) -> Value:
    column = tl.arange(0, COLUMNS)[None, :]
    return tl.zeros((BLOCK, COLUMNS), tl.float32) + tl.load(layer[1] + column, column < layer[2], 0.0)


@triton.jit
def _dense(inputs: Value, layer: Value, COLUMNS: tl.constexpr) -> Value:
    return _weigh(inputs, layer, 0, layer[3], _biases(layer, COLUMNS))


@triton.jit
def _hardswish(x: Value) -> Value:
    return x * tl.minimum(tl.maximum(x * (1 / 6) + 0.5, 0.0), 1.0)


@triton.jit
def _channels(values: Value, pixel: Value, COLUMNS: tl.constexpr) -> Value:
    return values + pixel[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _column(values: Value, index: tl.constexpr) -> Value:
    return tl.sum(tl.where(tl.arange(0, values.shape[1])[None, :] == index, values, 0.0), 1)


@triton.jit
def _enlarged(small: Value, first: Value, pixels: Value, shares: Value) -> Value:
    """The half-size context, the bilateral filter's band and the coarser detail, from four corners."""
    context, band, under = (
        tl.zeros((BLOCK, HANDED_UP), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
    )
    for corner in tl.static_range(4):
        at, share = first + pixels[corner], shares[corner]
        context += share[:, None] * tl.load(_channels(small[0], at, HANDED_UP)).to(tl.float32)
        band -= share * tl.load(small[2] + at) / tl.load(small[1] + at)
        if len(small) > 3:
            under += share * tl.load(small[3] + at)
    return context, band, under


@kernel
def _local_contrast(finer: Value, coarser: Value, out: Value, height: Value, width: Value) -> None:
    image, pixel, _, _ = pixel_block(height, width, 8 * BLOCK)
    at = image * height * width + pixel
    tl.store(out + at, tanh(LOCAL_SLOPE * (tl.load(finer + at) - tl.load(coarser + at))))


@kernel
def _halved_light(
    out: Value, stack: Value, count: Value, height: Value, width: Value, rows: Value, columns: Value
) -> None:
    """(3, B, h, w): the energies of the two finest bands, and the level."""
    image, pixel, y, x = pixel_block(rows, columns, BLOCK)
    pixels, shares = corners(y, x, rows, columns, height, width)
    for index in tl.static_range(3):
        total = tl.zeros((BLOCK,), tl.float32)
        for corner in tl.static_range(4):
            at = image * height * width + pixels[corner]
            if index < 2:
                band = tl.load(stack[index] + at) - tl.load(stack[index + 1] + at)
                total += shares[corner] * band * band
            else:
                total += shares[corner] * tl.load(stack[3] + at)
        tl.store(out + (index * count + image) * rows * columns + pixel, total)


@kernel
def _embed(
    out: Value,
    shapes: Value,
    light: Value,
    place: Value,
    coarser: Value,
    layer: Value,
    rows: Value,
    columns: Value,
    PAD: tl.constexpr,
) -> None:
    """`place` and `coarser` are tuples, which may be empty."""
    image, pixel, y, x = pixel_block(rows, columns, BLOCK)
    at, sums = image * rows * columns + pixel, _biases(layer, PAD)
    for index in tl.static_range(len(shapes)):
        images, means, scale = shapes[index]
        measures = measures_at(images, means, scale, image, y, x, rows, columns)
        sums = _weigh(measures, layer, MEASURES * index, MEASURES, sums)
    values = (tl.load(light[0] + at) / 2,)
    for index in tl.static_range(1, len(light)):
        values += ((tl.log(tl.load(light[index] + at) + FAINT * FAINT) + 6) / 3,)
    for index in tl.static_range(len(place)):
        values += (tl.load(place[index] + image * len(place) + 0 * pixel),)
    sums = _weigh(side_by_side(values), layer, MEASURES * len(shapes), len(values), sums)
    if len(coarser) > 0:
        sums = _weigh(tl.load(_channels(coarser[0], at, PAD)), layer, layer[3] - layer[2], layer[2], sums)
    tl.store(_channels(out, at, PAD), _hardswish(sums).to(tl.float16))


@kernel
def _context(
    hidden: Value,
    out: Value,
    layer: Value,
    heads: Value,
    rows: Value,
    columns: Value,
    STEP: tl.constexpr,
    SEES_BORDERS: tl.constexpr,
    PAD: tl.constexpr,
) -> None:
    """With `heads`, it is the last layer: it stores what is handed up, and the bilateral filter's coefficients."""
    image, pixel, y, x = pixel_block(rows, columns, BLOCK)
    at, own = image * rows * columns + pixel, hidden + image * rows * columns * PAD
    around, seen = tl.zeros((BLOCK, PAD), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for down in tl.static_range(-1, 2):
        for across in tl.static_range(-1, 2):
            row, column = y + down * STEP, x + across * STEP
            inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
            tap = (MIDDLE_TAP if down == 0 else SIDE_TAP) * (MIDDLE_TAP if across == 0 else SIDE_TAP)
            around += tap * tl.load(_channels(own, row * columns + column, PAD), inside[:, None], 0.0).to(tl.float32)
            seen += tl.where(inside, tap, 0.0)
    if not SEES_BORDERS:
        around *= (1 / seen)[:, None]
    here = tl.load(_channels(own, pixel, PAD))
    sums = _weigh(around, layer, layer[2], layer[2], _weigh(here, layer, 0, layer[2], _biases(layer, PAD)))
    result = here.to(tl.float32) + _hardswish(sums)
    if len(heads) > 0:
        hand_up, theta_head, spatial, range_, a, b = heads
        tl.store(_channels(out, at, HANDED_UP), _dense(result, hand_up, HANDED_UP).to(tl.float16))
        thetas = _dense(result, theta_head, 16)
        tl.store(spatial + at, a * tl.exp(-2 * tanh(_column(thetas, 0))))
        tl.store(range_ + at, b * tl.exp(-4 * tanh(_column(thetas, 1))))
    else:
        tl.store(_channels(out, at, PAD), result.to(tl.float16))


@kernel
def _detail(
    out: Value,
    shared_out: Value,
    hidden_out: Value,
    fine: Value,
    stack: Value,
    small: Value,
    layers: Value,
    mix: Value,
    height: Value,
    width: Value,
    PAD: tl.constexpr,
) -> None:
    image, pixel, y, x = pixel_block(height, width, BLOCK)
    at, rows, columns = image * height * width + pixel, (height + 1) // 2, (width + 1) // 2
    pixels, shares = corners(y, x, height, width, rows, columns)
    handed, last_band, under = _enlarged(small, image * rows * columns, pixels, shares)
    weights, weight_span, gain_span, overall = mix
    bands, contrasts, plain = (tl.zeros((BLOCK,), tl.float32),), (), tl.zeros((BLOCK,), tl.float32)
    for index in tl.static_range(len(stack) - 1):
        bands += (tl.load(stack[index] + at) - tl.load(stack[index + 1] + at),)
        if index > 0:
            contrasts += (_contrast(bands[index + 1]),)
    bands += (last_band,)
    for index in tl.static_range(len(weights)):
        plain += weights[index] * bands[index + 1]
    measures = measures_at(fine[0], fine[1], fine[2], image, y, x, height, width)
    sums = _weigh(measures, layers[0], 0, MEASURES, _biases(layers[0], PAD))
    sums = _weigh(side_by_side(contrasts), layers[0], MEASURES, len(contrasts), sums)
    sums = _weigh(handed, layers[0], MEASURES + len(contrasts), HANDED_UP, sums)
    hidden = _hardswish(_dense(_hardswish(sums), layers[1], PAD))
    if len(hidden_out) > 0:
        tl.store(_channels(hidden_out[0], at, PAD), hidden.to(tl.float16))
    changes = tanh(_dense(hidden, layers[2], 16) / 2)
    shared = overall * tl.exp(gain_span * _column(changes, 0))
    tl.store(shared_out + at, shared)
    tl.store(out + at, under + shared * (plain + weight_span * tl.sum(changes * side_by_side(bands), 1)))


def _layer(linear: Any) -> tuple[Any, ...]:
    return linear.weight, linear.bias, *map(tl.constexpr, linear.weight.shape)


def _shapes_and_light(bands: Bands, split: Split) -> tuple[list[Any], tuple[Tensor, ...]]:
    """As `feature_sources`, with the finest shape first and the light before its logarithms."""
    stack, size, half = split.stack, split.stack[0].shape[2:], split.halved.shape[2:]
    local, planes = torch.empty_like(stack[0]), split.halved.new_empty(3, *split.halved.shape)
    launch(_local_contrast, len(local) * triton.cdiv(size.numel(), 8 * BLOCK.value), stack[1], stack[-1], local, *size)
    launch(_halved_light, count_blocks(split.halved), planes, tuple(stack[:4]), len(local), *size, *half)
    energies = blur(planes[:2], invariants.ENERGY_SIGMA)
    sources = invariants.shape_sources(local, bands.keypoint_sizes)
    shapes = [(image, window_means(image, scale, window), float(scale)) for image, scale, window in sources]
    return shapes, (planes[2], *energies, blur(energies[1], invariants.WIDE_ENERGY_SIGMA))


def fused_octave(
    bands: Bands,
    guidance: cnn.CnnGuidance,
    split: Split,
    strength: float,
    gain: float,
    told: Coarser,
    keep_hidden: bool,
) -> Octave:
    """Hidden layers are float16, with their channels padded to a power of two."""
    split = Split([plane.contiguous() for plane in split.stack], split.halved.contiguous())
    place, coarser, under = told
    log, half, channels = split.stack[0], split.halved.shape[2:], guidance.mix.out_features
    pad, blocks = max(triton.next_power_of_2(channels), 16), count_blocks(split.halved)

    def new_layer(size: torch.Size, columns: int) -> Tensor:
        return log.new_empty(len(log), *size, columns, dtype=torch.float16)

    (fine, *coarse), light = _shapes_and_light(bands, split)
    if 0 < coarser.shape[3] < pad:
        coarser = nn.functional.pad(coarser, [0, pad - channels])
    hidden, further = new_layer(half, pad), (place.contiguous().unbind(1), (coarser,) if coarser.shape[3] else ())
    launch(_embed, blocks, hidden, tuple(coarse), light, *further, _layer(guidance.embed), *half, pad)
    spatial, range_ = log.new_empty(2, len(log), *half)
    for layer, step in zip(guidance.context, guidance.dilations):
        last = layer is guidance.context[-1]
        thetas = spatial, range_, *bands.coefficients
        heads = (_layer(guidance.hand_up), _layer(guidance.theta_head), *thetas) if last else ()
        before, hidden = hidden, new_layer(half, cnn.HANDED_UP if last else pad)
        launch(_context, blocks, before, hidden, _layer(layer), heads, *half, step, guidance.sees_borders, pad)
    padded = mirror_pad(split.halved, bands.radius * bands.stride)[:, 0]
    total, pull = torch.ops.dotmo.window_sums(padded, spatial, range_, bands.radius, bands.stride, False)
    detail, shared, kept = torch.empty_like(log), torch.empty_like(log), new_layer(log.shape[2:], pad * keep_hidden)
    outputs = detail, shared, (kept,) if keep_hidden else ()
    inputs = fine, tuple(split.stack), (hidden, total, pull, *([] if under is None else [under.contiguous()]))
    layers = tuple(map(_layer, (guidance.detail, guidance.mix, guidance.head)))
    spans = float(strength * bands.weight_span), float(strength * bands.gain_span), float(gain)
    mix = tuple(map(float, bands.weights)), *spans
    launch(_detail, count_blocks(log), *outputs, *inputs, layers, mix, *log.shape[2:], pad)
    return Octave(detail, shared, kept, {})
