"""What the CNN sees of a Gaussian stack: level, contrast and shape."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, sqrt

from dotmo.errors import InputError
from dotmo.filters import blur, blur_stack, half_tanh, halve
from dotmo.guidance.shape import MEASURES, keypoint_shape

FAINT = 4e-3  # Log contrast that an 8-bit step would hide.
LOCAL_SLOPE = 1.5  # Shapes are measured on tanh of this times the local log contrast.
ENERGY_SIGMA, WIDE_ENERGY_SIGMA = 2.0, 8.0
Size = Sequence[float]  # Of a keypoint, in pixels: the blur before it is measured, its sigma and its window's.


class ShapeSource(NamedTuple):
    image: Tensor
    scale: float
    window: float


class Sources(NamedTuple):
    """The few planes that the features are worked out from."""

    fine: ShapeSource
    coarse: list[ShapeSource]  # At half size,
    light: Tensor  # as are the level and three contrasts.


def check_scales(sigmas: Sequence[float], keypoint_sizes: Sequence[Size]) -> None:
    if any(len(size) != 3 or not 0 < min(size) <= max(size) < 100 for size in keypoint_sizes):
        raise InputError(f"keypoint_sizes={keypoint_sizes}: give [blur, sigma, window] for each, from above 0 to 100")
    for name, blurs, fewest in (("sigmas", sigmas, 3), ("keypoint_sizes", [size[0] for size in keypoint_sizes], 2)):
        if len(blurs) < fewest or not all(finer < coarser for finer, coarser in pairwise((0, *blurs, 100))):
            raise InputError(f"{name}: give {fewest} or more blurs that rise, from above 0 to below 100")


def feature_counts(bands: int, sizes: int) -> tuple[int, int]:
    return MEASURES + bands - 1, (sizes - 1) * MEASURES + 4


def contrast(band: Any) -> Any:
    """Roughly the signed square root."""
    return band / sqrt(0.25 * abs(band) + 0.01)


def shape_sources(local: Tensor, sizes: Sequence[Size]) -> list[ShapeSource]:
    """The first at full size, the rest at half."""
    small, *larger = blur_stack(local, tuple(size[0] for size in sizes))
    coarse = [ShapeSource(halve(image), sigma / 2, window / 2) for image, (_, sigma, window) in zip(larger, sizes[1:])]
    return [ShapeSource(small, *sizes[0][1:]), *coarse]


def feature_sources(stack: list[Tensor], sizes: Sequence[Size]) -> Sources:
    local = half_tanh((stack[1] - stack[-1]).mul_(2 * LOCAL_SLOPE))
    fine, *coarse = shape_sources(local, sizes)
    energies = blur(torch.cat([halve((stack[band] - stack[band + 1]).square_()) for band in (0, 1)], 1), ENERGY_SIGMA)
    light = torch.cat([halve(stack[3]).div_(2), energies, blur(energies[:, 1:], WIDE_ENERGY_SIGMA)], 1)
    light[:, 1:].add_(FAINT**2).log_().add_(6).div_(3)
    return Sources(fine, coarse, light)


def invariant_features(sources: Sources, bands: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Groups of full-size features and of half-size ones. Channels come last."""
    fine = [keypoint_shape(*sources.fine), contrast(torch.cat(bands[1:], 1)).movedim(1, 3)]
    return fine, [*(keypoint_shape(*each) for each in sources.coarse), sources.light.movedim(1, 3)]
