"""One octave on the CPU without gradients, strip by strip. It gives what `plain_octave` gives, as tests check."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from dotmo.bilateral.cpu_kernel import in_one_row
from dotmo.cpu.dense import pack
from dotmo.cpu.threads import over_rows
from dotmo.cpu.vectors import aligned_empty
from dotmo.filters import mirror_pad
from dotmo.guidance.cnn import HANDED_UP, CnnGuidance, border_weights
from dotmo.guidance.invariants import ShapeSource
from dotmo.guidance.shape import harmonics_of_rows
from dotmo.operators.bands import Bands, Coarser, Octave, Split
from dotmo.operators.fused_rows import context_rows, detail_rows

STRIP_ROWS = 144
WORK_PER_PIXEL = 1000


def _packed(layer: Any) -> np.ndarray:
    return pack(layer.weight, layer.bias)


def _shape_of_rows(source: ShapeSource, image: int, first: int, last: int) -> Any:
    return harmonics_of_rows(source.image[image].numpy(), source.scale, source.window, first, last)


@lru_cache(64)
def _borders(size: int, dilations: tuple[int, ...], sees_borders: bool) -> np.ndarray:
    return np.stack([border_weights(size, step, sees_borders, "cpu").numpy() for step in dilations])


@lru_cache(64)
def _enlarging_taps(small: int, large: int) -> np.ndarray:
    """(6, small): the bilinear weights of the pixels before, at and after, for even and then for odd pixels."""
    offsets = (2 * np.arange(small) + np.c_[[0.5, 1.5]]) * small / large - 0.5 - np.arange(small)
    return (1 - np.abs(offsets[:, None] - np.c_[[-1, 0, 1]])).clip(0).reshape(6, -1).astype(f32)


def _tables(guidance: CnnGuidance, counts: tuple[int, int], place: Tensor) -> tuple[Any, ...]:
    """The packed layers: the first for each image, then those of the context, its heads, and those at full size."""
    weight, bias = guidance.embed.parameters()
    before, on_place, after = weight.tensor_split([counts[1], counts[1] + place.shape[1]], 1)
    embeds = [pack(torch.cat([before, after], 1), bias + on_place @ each) for each in place]
    # Enlarging is linear, so the first full-size layer can weigh the context at half size.
    on_fine, on_context = guidance.detail.weight.split([counts[0], HANDED_UP], 1)
    handed_up = (on_context @ each for each in guidance.hand_up.parameters())
    heads = pack(*map(torch.cat, zip(handed_up, guidance.theta_head.parameters())))
    per_pixel = pack(on_fine, guidance.detail.bias), _packed(guidance.mix), _packed(guidance.head)
    return embeds, np.stack(list(map(_packed, guidance.context))), heads, per_pixel


def fused_octave(
    bands: Bands,
    guidance: CnnGuidance,
    split: Split,
    strength: float,
    gain: float,
    told: Coarser,
    keep_hidden: bool,
    keep_maps: bool,
) -> Octave:
    """Hidden layers have their channels in rows."""
    place, coarser, under = told
    sources, (count, _, height, width), half = bands.sources(split), split.stack[0].shape, split.halved.shape[2:]
    channels, dilations = guidance.mix.out_features, tuple(guidance.dilations)
    detail, shared = (aligned_empty(count, 1, height, width) for _ in range(2))
    hidden = aligned_empty(count, height, channels * keep_hidden, width)
    logits = aligned_empty(count, guidance.head.out_features * keep_maps, height, width)
    thetas = aligned_empty(count, 2 * keep_maps, *half)
    embeds, contexts, heads, per_pixel = _tables(guidance, bands.feature_counts, place)
    layers = contexts, np.array(dilations), heads, *(_borders(size, dilations, guidance.sees_borders) for size in half)
    mirrored = mirror_pad(split.halved, bands.radius * bands.stride)
    coarser_rows, light, padded, *stack = (
        each.contiguous().numpy() for each in (coarser.movedim(3, 2), sources.light, mirrored, *split.stack)
    )
    bilateral = [(in_one_row(each), *bands.coefficients, bands.radius, bands.stride) for each in padded]
    spans = f32(strength * bands.weight_span), f32(strength * bands.gain_span), f32(gain)
    mix, taps = (np.array(bands.weights, f32), *spans), _enlarging_taps(half[1], width)
    positions = ((np.arange(height) + 0.5) * half[0] / height - 0.5).clip(0)  # Of each row, at half size.

    def strip(image: int, first: int, last: int) -> None:
        top, bottom, lag = int(positions[first]), min(int(positions[last - 1]) + 2, half[0]), sum(dilations)
        small = aligned_empty(bottom - top, channels + 2, half[1])
        small[:, -1] = 0 if under is None else under.numpy()[image, 0, top:bottom]
        shapes = tuple(_shape_of_rows(each, image, top - lag, bottom + lag) for each in sources.coarse)
        inputs = shapes, light[image], coarser_rows[image], (embeds[image], *layers), bilateral[image]
        context_rows(top, bottom, *inputs, (small, thetas[image]))
        shape, planes = _shape_of_rows(sources.fine, image, first, last), tuple(each[image, 0] for each in stack)
        out = detail[image, 0], shared[image, 0], hidden[image], logits[image]
        detail_rows(first, last, shape, planes, (small, positions[first:last] - top, taps), per_pixel, mix, out)

    for image in range(count):
        over_rows(partial(strip, image), height, WORK_PER_PIXEL * height * width, STRIP_ROWS)
    maps = {}
    if keep_maps:
        gains = torch.from_numpy(logits).div_(2).tanh_().mul_(strength)
        maps = bands.filtered(split, torch.from_numpy(thetas)) | bands.gain_maps(gains, gain)
    return Octave(torch.from_numpy(detail), torch.from_numpy(shared), torch.from_numpy(hidden).movedim(2, 3), maps)
