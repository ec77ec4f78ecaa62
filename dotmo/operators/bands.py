"""I/L split into bands, each with a gain map. The learned operators differ in where the maps come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from dotmo.bilateral import bilateral_filter
from dotmo.errors import InputError, check_integer_range, check_range
from dotmo.filters import blur_stack, halve, resize
from dotmo.guidance.invariants import Size, Sources, check_scales, feature_counts, feature_sources


class Split(NamedTuple):
    stack: list[Tensor]  # The log image and its blurs.
    halved: Tensor  # The second blur, at half size.

    def bands(self) -> list[Tensor]:
        return [finer - coarser for finer, coarser in pairwise(self.stack)]


class Octave(NamedTuple):
    detail: Tensor  # log(I/L)
    gain: Tensor  # The map that all bands share.
    hidden: Tensor  # The network's last layer, if it was asked for,
    maps: dict[str, Tensor]  # and likewise every map.


class Coarser(NamedTuple):
    """What an octave is told at half size, besides its own features."""

    place: Tensor  # (B, N)
    hidden: Tensor  # (B, h, w, C)
    detail: Tensor | None = None  # Enlarged and added to the octave's own.


@dataclass(frozen=True)
class Bands:
    sigmas: Sequence[float]
    weights: Sequence[float]  # Before training. The last band is what the bilateral filter leaves.
    weight_span: float  # A band's weight stays within so much of that,
    gain_span: float  # and the log of the gain that all bands share within so much of 0.
    theta1: float
    theta2: float
    radius: int  # Of the bilateral filter, at half size.
    stride: int
    keypoint_sizes: Sequence[Size]

    def __post_init__(self) -> None:
        check_range(1e-3, 100, theta1=self.theta1, theta2=self.theta2)
        check_range(0, 100, weight_span=self.weight_span, gain_span=self.gain_span)
        check_integer_range(1, 64, radius=self.radius, stride=self.stride)
        check_scales(self.sigmas, self.keypoint_sizes)
        if len(self.weights) != len(self.sigmas) + 1:
            raise InputError(f"weights={self.weights}: give one weight more than there are sigmas")

    @property
    def feature_counts(self) -> tuple[int, int]:
        return feature_counts(len(self.sigmas), len(self.keypoint_sizes))

    @property
    def coefficients(self) -> tuple[float, float]:
        """The filter's 1/2σ² for θ1 and θ2, at half size and before a guidance changes them."""
        return 2 / self.theta1**2, 0.5 / self.theta2**2

    def split(self, log: Tensor) -> Split:
        stack = [log, *blur_stack(log, tuple(self.sigmas))]
        return Split(stack, halve(stack[2]))

    def sources(self, split: Split) -> Sources:
        return feature_sources(split.stack, self.keypoint_sizes)

    def filtered(self, split: Split, thetas: Tensor) -> dict[str, Tensor]:
        """θ1, θ2 and L at half size, from a guidance's values in (-1, 1)."""
        theta1, theta2 = self.theta1 * thetas[:, :1].exp(), self.theta2 * (2 * thetas[:, 1:]).exp()
        log_L = bilateral_filter(split.halved, theta1 / 2, theta2, self.radius, self.stride)
        return {"theta1": theta1, "theta2": theta2, "log_L": log_L}

    def gain_maps(self, gains: Tensor, gain: float) -> dict[str, Tensor]:
        shared, *changes = gains.split(1, 1)
        own = [(self.weight_span * change).add_(weight) for weight, change in zip(self.weights, changes)]
        return {"gain": gain * (self.gain_span * shared).exp()} | {f"gain{band}": each for band, each in enumerate(own)}

    def detail(self, split: Split, bands: list[Tensor], maps: dict[str, Tensor]) -> Tensor:
        detail = torch.zeros_like(split.stack[0])
        for index, band in enumerate([*bands, resize(split.halved - maps["log_L"], detail.shape[-2:])]):
            detail.addcmul_(maps[f"gain{index}"], band)
        return detail * maps["gain"]
