"""Which soft keypoints of two views are the same, and how likely a matcher is to say so."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dotmo.geometry.correspondence_field import TransferredPoints, weight_errors
from dotmo.sift.describe import BINS, circular_gaps, frames_of, refined_angles
from dotmo.sift.detect import Keypoints, take
from dotmo.sift.extractor import NEGLIGIBLE, SoftFeatures, SoftSift
from dotmo.sift.space import LEVELS_PER_OCTAVE, sigma_at

LEVEL_IN_PX = 1.2  # When partners are sought, a level apart counts like this distance,
FARTHEST_PX = 5.0  # and nothing farther counts at all.
SHARED_FATE = 0.3  # At a softness of 1.
CROWDING = 0.03  # How much closer, in log distance, the nearest rival is among e times as many.
MARGIN_SOFTNESS = 0.07  # In log distance.
MARGIN_BIAS = 0.025  # Far more pairs fall just short of the ratio test than just pass it.


@dataclass
class SoftMatches:
    """Each tensor is (B, M). Unused places have an agreement of 0."""

    first: Tensor  # Indices of keypoints
    second: Tensor
    agreement: Tensor  # The chance that they share a direction.
    gaps: Tensor  # In pixels of a size between the two views'.
    margins: Tensor  # By how much, in log distance, the partner's descriptor beats a whole picture's best rival.
    shared_fate: float  # How far one keypoint's being there makes the other's likelier.

    def in_both(self, here: Tensor, there: Tensor) -> Tensor:
        """From the chances of each view's keypoints. One structure decides both, so it is more than their product."""
        product = take(here, self.first) * take(there, self.second)
        return product / (product + 0.01) ** self.shared_fate

    def passes(self, ratio: float) -> Tensor:
        return self.agreement * torch.sigmoid((self.margins + math.log(ratio) - MARGIN_BIAS) / MARGIN_SOFTNESS)


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    lengths = first.square().sum(2)[:, :, None] + second.square().sum(2)[:, None]
    return lengths.baddbmm_(first, second.mT, alpha=-2)


@torch.no_grad()
def _partners(places: list[Tensor], chances: list[Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest pairs of mutually nearest keypoints, and whether each is a pair at all."""
    # An unlikely keypoint counts as farther away, in a dimension of its view's own.
    doubts = [(-2 * (chance + 1e-30).log()).relu().sqrt()[..., None] for chance in chances]
    here, there = (
        torch.cat([places[0], doubts[0], 0 * doubts[0]], 2),
        torch.cat([places[1], 0 * doubts[1], doubts[1]], 2),
    )
    table = _squared_distances(there, here)
    nearest, first = table.min(2)
    mutual = (nearest == take(table.amin(1), first)) & (nearest < FARTHEST_PX**2)
    likelihood, second = (mutual * take(chances[0], first) * chances[1]).topk(count)
    return take(first, second), second, likelihood > NEGLIGIBLE


def _margins(queries: Tensor, descriptors: Tensor, found: Keypoints, rivals: Tensor, partners: Tensor) -> Tensor:
    with torch.no_grad():
        # A peak that lies between two octaves is found in both, but is no rival of itself.
        spots = torch.stack([found.x, found.y, found.levels, 9 * found.signs], 2)
        own = _squared_distances(take(spots, partners), spots) < take(sigma_at(found.levels), partners)[..., None] ** 2
        nearest = (queries @ (descriptors * rivals[..., None]).mT).masked_fill_(own, 0).max(2).indices
    to_rival, to_partner = (
        (2.02 - 2 * (queries * take(descriptors, each)).sum(2)).log() / 2 for each in (nearest, partners)
    )
    return to_rival - to_partner


class SoftMatcher(nn.Module):
    same_direction: Tensor

    def __init__(self, sift: SoftSift) -> None:
        super().__init__()
        self.sift = sift
        # No descriptor bears more than about 35 degrees.
        self.register_buffer("same_direction", torch.exp(-0.7 * (circular_gaps(BINS) / 3.2) ** 4), persistent=False)

    def forward(self, a: SoftFeatures, b: SoftFeatures, truth: TransferredPoints) -> SoftMatches:
        """Match two views. A keypoint without ground truth has no partner, but is a negative for the others.

        Args:
            a: Features of view 0.
            b: Features of view 1, whose `turn` is the rotation between the views.
            truth: The keypoints of `a`, transferred to view 1.
        """
        views, one, two = (a, b), a.keypoints, b.keypoints
        weights = truth.is_valid * one.chances.detach() + 1e-6
        pair_scale = ((weights * truth.scales).sum(1) / weights.sum(1))[:, None, None]
        positions = truth.positions / pair_scale.sqrt(), two.positions / pair_scale.sqrt()
        levels = one.levels + LEVELS_PER_OCTAVE * truth.scales.log2(), two.levels
        places = [
            torch.cat([position, torch.stack([LEVEL_IN_PX * level, FARTHEST_PX * found.signs], 2)], 2)
            for position, level, found in zip(positions, levels, (one, two))
        ]
        chances = [(view.stock + 0.1 * view.keypoints.chances).detach() for view in views]
        pair_count = 2 * min(one.x.shape[1], two.x.shape[1]) // 3
        *pairs, paired = _partners(places, [chances[0] * truth.is_valid, chances[1]], pair_count)
        shared = take(a.directions, pairs[0]) * (take(b.directions, pairs[1]) @ self.same_direction)
        # A place counts once, however many of its directions agree.
        agreement = paired * shared.sum(2) / (1 + shared.sum(2) ** 6) ** (1 / 6)
        descriptors, rivals = [], [chance > 0.25 for chance in chances]
        first_bins = shared.argmax(2)
        second_bins = (take(b.directions, pairs[1]) * self.same_direction[first_bins]).argmax(2)
        for view, own, bins, is_rival in zip(views, pairs, (first_bins, second_bins), rivals):
            # Partners are described at the peaks that most likely agree, the rest at their highest.
            sums = torch.zeros_like(is_rival, dtype=torch.long).scatter_add_(1, own, (bins + 1) * paired)
            angles = view.turn + refined_angles(
                view.histograms, torch.where(sums > 0, sums - 1, view.directions.argmax(2))
            )
            frames = frames_of(view.keypoints.positions, view.keypoints.levels, angles)
            descriptors.append(self.sift.describe(view.space, frames, view.keypoints.levels, is_rival | (sums > 0)))
        margins = []
        for side in (0, 1) if self.sift.consumer.cross_check else (0,):
            queries, view = take(descriptors[1 - side], pairs[1 - side]), views[side]
            margin = _margins(queries, descriptors[side], view.keypoints, rivals[side], pairs[side])
            margins.append(margin + CROWDING * view.share.clamp_max(1).log())
        errors = take(positions[0], pairs[0]) - take(positions[1], pairs[1])
        gaps = (weight_errors(errors, take(truth.epipolar_directions, pairs[0])).square().sum(2) + 0.01).sqrt()
        shared_fate = SHARED_FATE * self.sift.consumer.softness
        return SoftMatches(pairs[0], pairs[1], agreement, gaps, torch.stack(margins).amin(0), shared_fate)
