"""A soft count of matches, for features whose keypoints are the peaks of a map."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.errors import check_integer_range, check_range
from dotmo.geometry.correspondence_field import TransferredPoints
from dotmo.sift.detect import take
from dotmo.sift.extractor import look_up
from dotmo.sift.keep import RESPONSE_SOFTNESS, by_picture, strongest_cut
from dotmo.sift.match import CROWDING, MARGIN_SOFTNESS
from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.objectives.soft_matches import compute_power_mean
from dotmo.training.points import Detection

SEARCH_RADIUS_PX = 3  # A keypoint's positive is searched within this distance of its ground-truth position,
MAX_SCALE_RATIO = 1.5  # and within this ratio of its scale.
MASKED_LOG_STRENGTH = -99


def _compute_log_distance(descriptors0: Tensor, descriptors1: Tensor) -> Tensor:
    return (2.02 - 2 * (descriptors0 * descriptors1).sum(2)).log() / 2


class _ScaleLevel:
    """The strongest peaks of a batch at one scale, and each pixel's probability of being a kept keypoint.

    Args:
        detection: The feature's output at this scale.
        valid: (B, H, W) bool; where keypoints may lie.
        scale: Size of this level relative to the crop.
        radius: Of the non-maximum suppression, in pixels.
        max_keypoints: (B, 1) part of the image's keypoint limit that falls to each crop at this scale.
        peak_count: Number of peaks to extract per crop.
        crops_per_image: Number of consecutive crops that share one response threshold.
    """

    def __init__(
        self,
        detection: Detection,
        valid: Tensor,
        scale: float,
        radius: int,
        max_keypoints: Tensor,
        peak_count: int,
        crops_per_image: int,
    ) -> None:
        self.scale = scale
        self.valid = valid
        self.describe = detection.describe
        scores = detection.peak_scores
        window_size = 2 * radius + 1
        is_maximum = scores == F.max_pool2d(scores.detach(), window_size, 1, radius)
        is_peak = valid & (detection.threshold_probabilities > 0.5) & is_maximum
        strengths, indices = detection.log_strengths.where(is_peak, MASKED_LOG_STRENGTH).flatten(1).topk(peak_count)
        self.points = torch.stack([indices % valid.shape[2], indices // valid.shape[2]], 2).float()
        self.is_peak = strengths > MASKED_LOG_STRENGTH
        image_strengths, image_weights, image_limits = (
            by_picture(values, crops_per_image)
            for values in (strengths, self.is_peak.float(), max_keypoints.clamp_max(0.7 * peak_count))
        )
        image_thresholds = strongest_cut(image_strengths, image_weights, image_limits.sum(1, keepdim=True))
        thresholds = image_thresholds.expand(-1, crops_per_image).reshape(-1, 1).clamp_min(-20)
        keep_probabilities = torch.sigmoid((detection.log_strengths - thresholds[..., None]) / RESPONSE_SOFTNESS)
        self.probabilities = (
            detection.threshold_probabilities
            * keep_probabilities
            * scores
            / (F.avg_pool2d(scores, window_size, 1, radius) * window_size**2)
        )
        self.is_kept = strengths > thresholds
        self.descriptors = detection.describe(self.points)

    def find_keypoints_near(self, points: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
        """Search around (B, K, 2) `points`.

        Returns:
            The (B, K) probabilities of a keypoint within `tolerance` pixels, and the (B, K, 2) most probable pixels.
        """
        offsets = torch.arange(-SEARCH_RADIUS_PX, SEARCH_RADIUS_PX + 1, device=points.device)
        pixels = points.round()[:, :, None] + torch.cartesian_prod(offsets, offsets)
        x, y = pixels.long().clamp(0, self.valid.shape[2] - 1).flatten(1, 2).unbind(2)
        weights = torch.sigmoid(3 * (tolerance - (pixels - points[:, :, None]).norm(dim=3)))
        probabilities = take(self.probabilities.flatten(1), y * self.valid.shape[2] + x).view_as(weights) * weights
        best_indices = probabilities.argmax(2)[..., None, None].expand(-1, -1, 1, 2)
        total = probabilities.sum(2)
        return total / (1 + total**4) ** 0.25, pixels.gather(2, best_indices)[:, :, 0]


class _TargetView:
    """The keypoints of all scales of the view that is searched. The whole batch approximates the whole image."""

    def __init__(self, levels: Sequence[_ScaleLevel]) -> None:
        self.levels = levels
        self.descriptors = torch.cat([level.descriptors for level in levels], 1).flatten(0, 1)
        is_kept = torch.cat([level.is_kept for level in levels], 1).view(-1, 1)
        self.kept_descriptors = self.descriptors.detach() * is_kept

    def find_hardest_negatives(self, queries: Tensor, true_positions: Tensor) -> Tensor:
        """Return the descriptors most similar to (B, K, D) `queries`, except those at the (B, K, 2) true positions."""
        with torch.no_grad():
            similarities = (queries @ self.kept_descriptors.T).unflatten(2, (len(queries), -1))
            distances = [
                (level.scale * true_positions[:, :, None] - level.points[:, None]).abs().amax(3)
                for level in self.levels
            ]
            is_positive = torch.cat(distances, 2) <= SEARCH_RADIUS_PX
            similarities.diagonal(0, 0, 2).masked_fill_(is_positive.movedim(0, 2), 0)
        return take(self.descriptors[None], similarities.flatten(2).argmax(2).view(1, -1)).view_as(queries)


class PointMatches(nn.Module):
    """The negated expected number of correct matches of a feature in `dotmo.training.points`.

    Args:
        feature: A module from (B, 1, H, W) images to a `Detection`, with a non-maximum suppression `radius`.
        keypoints: Keypoint limit per image.
        ratio: Threshold of the ratio test, on Euclidean distances.
        tolerance: Largest reprojection error of a correct match, in pixels.
        scales: Sizes of the feature's pyramid levels relative to the crop, in descending order.
        exponent: See `compute_power_mean`.
    """

    def __init__(
        self, feature: Any, keypoints: int, ratio: float, tolerance: float, scales: Sequence[float], exponent: float
    ) -> None:
        super().__init__()
        check_integer_range(1, 10**6, keypoints=keypoints)
        check_range(0.01, 3, ratio=ratio, tolerance=tolerance, exponent=exponent)
        self.feature = feature
        self.keypoints = keypoints
        self.ratio = ratio
        self.tolerance = tolerance
        self.scales = scales
        self.exponent = exponent

    def _detect_levels(
        self, pairs: MappedPairs, images: Tensor, valid: Tensor, area_fraction: Tensor
    ) -> list[_ScaleLevel]:
        """Run the feature at every scale. As in ORB, a level's keypoint limit is proportional to its scale."""
        crop_size = images.shape[2]
        levels = []
        for scale in self.scales:
            size = round(scale * crop_size)
            keypoint_fraction = scale / sum(self.scales)
            images = F.interpolate(images, size, mode="bilinear", align_corners=True)
            level = _ScaleLevel(
                self.feature(images),
                valid=F.interpolate(valid[:, None].float(), size)[:, 0] > 0,
                scale=(size - 1) / (crop_size - 1),
                radius=self.feature.radius,
                max_keypoints=keypoint_fraction * self.keypoints * area_fraction,
                peak_count=min(math.ceil(keypoint_fraction * pairs.keypoints), size**2),
                crops_per_image=pairs.crops_per_image,
            )
            levels.append(level)
        return levels

    def _apply_ratio_test(self, first_log_distances: Tensor, second_log_distances: Tensor) -> Tensor:
        """Return the probability that the first neighbor passes the ratio test against the second."""
        return torch.sigmoid((second_log_distances - first_log_distances + math.log(self.ratio)) / MARGIN_SOFTNESS)

    def _count_level_matches(
        self,
        source: _ScaleLevel,
        target: _TargetView,
        transfer_points: Callable[[Tensor], TransferredPoints],
        target_area_fraction: Tensor,
    ) -> Tensor:
        """Return the (B,) expected numbers of correct matches of the keypoints of `source`."""
        true_positions, has_ground_truth, _, _ = transfer_points(source.points / source.scale)
        # A whole image has more distractors than the batch, so its hardest negative is closer.
        density_bias = CROWDING * (target_area_fraction * len(target_area_fraction) ** 0.5).clamp_max(1).log()
        negatives = target.find_hardest_negatives(source.descriptors, true_positions)
        negative_distances = _compute_log_distance(source.descriptors, negatives) + density_bias
        positives = []
        for level in target.levels:
            if 1 / MAX_SCALE_RATIO < level.scale / source.scale < MAX_SCALE_RATIO:
                tolerance = max(self.tolerance * level.scale, 1.2)
                probability, points = level.find_keypoints_near(level.scale * true_positions, tolerance)
                positives.append((probability, _compute_log_distance(source.descriptors, level.describe(points))))
        probabilities, distances = map(torch.stack, zip(*positives))
        # A corner that is detected at several scales is its own second nearest neighbor in the ratio test.
        is_ambiguous = probabilities * (1 - self._apply_ratio_test(distances[:, None], distances))
        is_other_level = 1 - torch.eye(len(positives), device=true_positions.device)
        is_unambiguous = (1 - is_ambiguous * is_other_level[..., None, None]).prod(1)
        is_matched = (probabilities * self._apply_ratio_test(distances, negative_distances) * is_unambiguous).sum(0)
        finest = target.levels[0]
        is_covisible = source.is_peak * has_ground_truth * look_up(finest.valid, finest.scale * true_positions)
        is_detected, _ = source.find_keypoints_near(source.points, self.feature.radius)
        return (is_covisible * is_detected * is_matched).sum(1)

    def count_matches(self, pairs: MappedPairs) -> Tensor:
        """Return the (B,) expected numbers of correct matches, averaged over both matching directions."""
        area_fractions = [(crops.valid.sum((1, 2))[:, None] + 1) / crops.source_pixel_count for crops in pairs.crops]
        near_levels, far_levels = (
            self._detect_levels(pairs, output, crops.valid, area_fraction)
            for output, crops, area_fraction in zip(pairs.outputs, pairs.crops, area_fractions)
        )
        near_to_far = partial(pairs.batch.near_to_far.transfer_points, image_size=pairs.batch.near.size)
        far_to_near = partial(pairs.batch.far_to_near.transfer_points, image_size=pairs.batch.far.size)
        directions = [
            (near_levels, _TargetView(far_levels), near_to_far, area_fractions[1]),
            (far_levels, _TargetView(near_levels), far_to_near, area_fractions[0]),
        ]
        counts = [
            self._count_level_matches(level, target, transfer_points, area_fraction)
            for levels, target, transfer_points, area_fraction in directions
            for level in levels
        ]
        return torch.stack(counts).sum(0) / 2

    def forward(self, pairs: MappedPairs) -> Tensor:
        return -compute_power_mean(self.count_matches(pairs), pairs, self.exponent)
