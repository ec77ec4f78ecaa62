"""A tone-mapped batch with its lazily computed soft SIFT features, and the weighted sum of losses on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from dotmo.errors import InputError
from dotmo.filters import full_precision
from dotmo.operators.base import Operator
from dotmo.sift.consumer import Consumer
from dotmo.sift.extractor import SoftFeatures, SoftSift
from dotmo.sift.match import SoftMatcher, SoftMatches
from dotmo.training.objectives.tracks import Tracks, compute_tracks
from dotmo.training.pairs.batch import Crops, PairBatch
from dotmo.training.points.consumer import PointConsumer


def map_crop_pairs(operator: Operator, batch: PairBatch) -> list[Tensor]:
    """Tone-map all crops in one call; return the (B, 1, S, S) outputs of the near and of the far crops."""
    luminance = torch.cat([batch.near.normalized_luminance, batch.far.normalized_luminance])
    source_pixel_count = torch.cat([batch.near.source_pixel_count, batch.far.source_pixel_count])
    return list(operator.map_crops(luminance, source_pixel_count).chunk(2))


@dataclass
class MappedPairs:
    """The input of every loss. `features`, `matches` and `tracks` are computed once, on first use.

    Attributes:
        batch: The crops and their ground truth.
        outputs: (B, 1, S, S) tone-mapped near crops and far crops.
        soft_matcher: None unless the consumer is a SIFT.
        keypoints: Maximum number of keypoints per crop.
        crops_per_image: Number of consecutive crops that come from one image and share its keypoint limit.
    """

    batch: PairBatch
    outputs: list[Tensor]
    soft_matcher: SoftMatcher | None
    keypoints: int
    crops_per_image: int = 1

    @property
    def matcher(self) -> SoftMatcher:
        if self.soft_matcher is None:
            raise InputError("this objective is for SIFT, and the consumer is not; use aliked_matches or orb_matches")
        return self.soft_matcher

    @property
    def crops(self) -> tuple[Crops, Crops]:
        return self.batch.near, self.batch.far

    @cached_property
    def features(self) -> list[SoftFeatures]:
        """The soft SIFT features of the near and of the far crops."""
        return [
            self.matcher.sift(
                output,
                crops.valid,
                crops.source_pixel_count,
                rotation,
                self.keypoints,
                self.crops_per_image,
                self.batch.limit_scale,
                self.batch.threshold_scale,
            )
            for output, crops, rotation in zip(self.outputs, self.crops, (0 * self.batch.rotation, self.batch.rotation))
        ]

    @cached_property
    def matches(self) -> SoftMatches:
        """The soft matches from the near to the far crops."""
        near, far = self.features
        ground_truth = self.batch.near_to_far.transfer_points(near.keypoints.positions, self.batch.near.size)
        return self.matcher(near, far, ground_truth)

    @cached_property
    def tracks(self) -> Tracks:
        """The strongest keypoints of the far crops, sampled in both views."""
        return compute_tracks(self.matcher.sift, self.features, self.matches, self.batch)


class Term(nn.Module):
    """One weighted loss, as a file of `conf/objective/` defines it.

    Args:
        weight: Factor on the loss.
        loss: Returns a scalar.
        counts_keypoints: Whether the loss rises when keypoints vanish. If no term's does, the spectrum loss is added.
    """

    def __init__(self, weight: float, loss: Callable[[MappedPairs], Tensor], counts_keypoints: bool = False) -> None:
        super().__init__()
        self.weight = weight
        self.loss = loss
        self.counts_keypoints = counts_keypoints


class Objective(nn.Module):
    """The weighted sum of an operator's losses on a batch.

    Args:
        terms: The losses, by name.
        consumer: The feature that the output is for.
        keypoints: Maximum number of keypoints per crop.
        crops_per_image: Number of consecutive crops that come from one image.
    """

    def __init__(
        self, terms: Mapping[str, Term], consumer: Consumer | PointConsumer, keypoints: int, crops_per_image: int = 1
    ) -> None:
        super().__init__()
        self.terms = nn.ModuleDict(terms)
        self.keypoints = keypoints
        self.crops_per_image = crops_per_image
        self.matcher = SoftMatcher(SoftSift(consumer)) if isinstance(consumer, Consumer) else None

    def observe(self, operator: Operator, batch: PairBatch) -> MappedPairs:
        """Tone-map `batch`, and return it as the losses receive it."""
        outputs = map_crop_pairs(operator, batch)
        return MappedPairs(batch, outputs, self.matcher, self.keypoints, self.crops_per_image)

    def forward(self, operator: Operator, batch: PairBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the total loss, and each term's unweighted loss by name."""
        pairs = self.observe(operator, batch)
        terms = cast(Mapping[str, Term], self.terms)
        with full_precision():
            losses = {name: term.loss(pairs) for name, term in terms.items()}
        return torch.stack([terms[name].weight * loss for name, loss in losses.items()]).sum(), losses
