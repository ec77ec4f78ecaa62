"""From images to soft keypoints with their directions, as a consumer would find them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dotmo.sift import keep
from dotmo.sift.consumer import Consumer
from dotmo.sift.describe import Descriptors, Orientations, frames_of
from dotmo.sift.detect import Detector, Keypoints, take
from dotmo.sift.space import ScaleSpace

NEGLIGIBLE = 0.01


@dataclass
class SoftFeatures:
    space: ScaleSpace
    candidates: Keypoints  # All that were looked at.
    keypoints: Keypoints  # The likeliest of those; the fields below are theirs.
    stock: Tensor  # (B, K): the chance that the consumer reports each.
    histograms: Tensor  # (B, K, 36): of the gradients' angles, counted from `turn`,
    directions: Tensor  # and the chance of a keypoint at each.
    turn: Tensor  # (B, 1)
    share: Tensor  # (B, 1): how much of its picture the image is.
    crops: int  # So many images in a row are of one picture.

    def strongest(self, per_picture: Tensor | float, threshold: Tensor | float) -> Tensor:
        """The chance that each keypoint exists and is among so many, where every direction takes a place."""
        found, places = self.keypoints, self.keypoints.chances * self.directions.sum(2)
        per_crop = found.log_responses, places, self.share * per_picture, threshold * torch.ones_like(self.share)
        responses, places, limits, thresholds = (keep.by_picture(values, self.crops) for values in per_crop)
        stays = keep.among_strongest(responses, places, limits.sum(1, keepdim=True), thresholds[:, :1])
        return found.chances * stays.view_as(found.chances)


class SoftSift(nn.Module):
    def __init__(self, consumer: Consumer) -> None:
        super().__init__()
        self.consumer = consumer
        self.detect = Detector(0.6 * consumer.threshold, consumer.keeps == "coarsest", consumer.softness)
        self.orient, self.describe = Orientations(consumer.direction_smoothing), Descriptors(consumer.root)

    def forward(
        self,
        images: Tensor,
        valid: Tensor,
        source_pixel_count: Tensor,
        turn: Tensor,
        count: int,
        crops: int = 1,
        limit_scale: Tensor | float = 1.0,
        threshold_scale: Tensor | float = 1.0,
    ) -> SoftFeatures:
        """Detect and orient soft keypoints.

        Args:
            images: (B, 1, H, W) crops in [0, 1].
            valid: (B, H, W) bool; where keypoints may lie.
            source_pixel_count: (B, 1) size of the image that each crop stands for.
            turn: (B, 1) angle in radians from which orientations are counted.
            count: Number of keypoints per crop.
            crops: Number of consecutive crops that share one image's keypoint limit.
            limit_scale: (B, 1) factor on the consumer's keypoint limit.
            threshold_scale: (B, 1) factor on the consumer's threshold, at least 1.
        """
        consumer, space = self.consumer, ScaleSpace(images, self.consumer.octaves, self.consumer.doubles)
        share = (valid.sum((1, 2))[:, None] + 1) / source_pixel_count
        found = self.detect(space, valid, count if consumer.doubles else 2 * count)
        threshold = consumer.threshold * threshold_scale
        limit = keep.by_picture(share * limit_scale, crops).sum(1, keepdim=True) * consumer.keypoints
        stock, worth = found.chances * keep.above(found.log_responses, threshold), found.chances
        if consumer.keeps == "coarsest":
            levels, chances = (keep.by_picture(values, crops) for values in (found.levels, stock))
            stays = keep.among_coarsest(levels, chances, limit, space.last_level).view_as(stock)
            stock, worth = stock * stays, worth * (stays + 2 * NEGLIGIBLE)
        best = (worth.detach() * (found.log_responses.detach() / 2).exp()).topk(min(count, worth.shape[1])).indices
        kept, used = found[best], take(worth, best) > NEGLIGIBLE
        kept.chances = kept.chances * used
        frames = frames_of(kept.positions, kept.levels, turn.expand_as(kept.levels))
        histograms = self.orient(space, frames, kept.levels, used)
        directions = self.orient.peaks(histograms)
        features = SoftFeatures(
            space, found, kept, take(stock, best) * used, histograms, directions, turn, share, crops
        )
        if consumer.keeps == "strongest":
            features.stock = features.strongest(consumer.keypoints * limit_scale, threshold)
        return features


def look_up(mask: Tensor, points: Tensor) -> Tensor:
    """(B, H, W) at the pixels nearest to (B, K, 2); false outside."""
    height, width = mask.shape[1:]
    x, y = points.detach().round().long().unbind(2)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return inside & mask.flatten(1).gather(1, torch.where(inside, y * width + x, 0))
