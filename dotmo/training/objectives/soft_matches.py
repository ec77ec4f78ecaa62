"""The default objective: differentiable versions of the `score`, `stock` and `sharp` match counts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dotmo.errors import check_integer_range, check_range
from dotmo.sift.extractor import look_up
from dotmo.sift.keep import above, by_picture
from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.objectives.tracks import TOLERANCE_PX

DEFAULT_COUNT_SCALE = 10.0


def compute_power_mean(
    counts: Tensor, pairs: MappedPairs, exponent: float, count_scale: float = DEFAULT_COUNT_SCALE
) -> Tensor:
    """Average the match counts of the image pairs after a Box-Cox transform.

    Args:
        counts: (B,) matches per crop pair. Those of one image pair are summed first.
        pairs: The batch that `counts` belongs to.
        exponent: A lower value weights hard pairs more. Towards 0, the transform becomes a logarithm.
        count_scale: The transform is nearly linear below this number of matches per image pair.

    Returns:
        A scalar that is 0 without matches.
    """
    image_counts = by_picture(counts, pairs.crops_per_image).sum(1)
    return (((1 + image_counts / count_scale) ** exponent - 1) / exponent).mean()


@dataclass
class SoftMatches:
    """The negated weighted sum of soft SIFT match counts, plus a penalty for keypoints on noise.

    Attributes:
        stock_weight: Weight of the correct matches under the consumer's own rules.
        sharp_weight: Weight of those of them whose error is within `sharp_px`.
        sharp_px: Error threshold in pixels.
        score_weight: Weight of the correct nearest neighbors among an image's `strongest` keypoints.
        strongest: Number of keypoints per image for `score`.
        noise_weight: Weight of `compute_noise_penalty`.
        exponent: See `compute_power_mean`.
        count_scale: See `compute_power_mean`.
    """

    stock_weight: float
    sharp_weight: float
    sharp_px: float
    score_weight: float
    strongest: int
    noise_weight: float
    exponent: float
    count_scale: float = DEFAULT_COUNT_SCALE

    def __post_init__(self) -> None:
        check_integer_range(1, 10**5, strongest=self.strongest)
        check_range(0, 1000, **{name: value for name, value in vars(self).items() if name.endswith("_weight")})
        check_range(0.1, 1000, count_scale=self.count_scale)
        check_range(0.01, 3, sharp_px=self.sharp_px, exponent=self.exponent)

    def count_matches(self, pairs: MappedPairs) -> Tensor:
        """Return the (3, B) expected numbers of `score`, `stock` and `sharp` matches."""
        matches = pairs.matches
        ratio = pairs.matcher.sift.consumer.ratio
        errors = matches.gaps
        score = matches.in_both(*(view.strongest(self.strongest, 1e-4) for view in pairs.features)) * matches.passes(1)
        stock = matches.in_both(*(view.stock for view in pairs.features)) * matches.passes(ratio)
        sharp = stock * torch.sigmoid(4 * (1 - errors / self.sharp_px))
        return (torch.stack([score, stock, sharp]) * torch.sigmoid((TOLERANCE_PX - errors) / 0.45)).sum(2)

    def compute_noise_penalty(self, pairs: MappedPairs) -> Tensor:
        """Return the (B,) ratios of keypoints in blank areas to other keypoints, compressed where they are large."""
        threshold = pairs.matcher.sift.consumer.threshold
        noise_counts = []
        scene_counts = []
        for view, crops in zip(pairs.features, pairs.crops):
            candidates = view.candidates
            is_blank = look_up(crops.blank, candidates.positions)
            is_reported = above(candidates.log_responses, threshold, 0.3)
            noise_counts.append((candidates.chances.detach() * is_blank * is_reported).sum(1))
            scene_counts.append((candidates.chances * ~is_blank * is_reported).detach().sum(1))
        return (10 * (noise_counts[0] + noise_counts[1]) / (scene_counts[0] + scene_counts[1] + 100)).log1p() / 10

    def __call__(self, pairs: MappedPairs) -> Tensor:
        score, stock, sharp = self.count_matches(pairs)
        total = self.score_weight * score + self.stock_weight * stock + self.sharp_weight * sharp
        noise_penalty = self.noise_weight * self.compute_noise_penalty(pairs).mean()
        return noise_penalty - compute_power_mean(total, pairs, self.exponent, self.count_scale)
