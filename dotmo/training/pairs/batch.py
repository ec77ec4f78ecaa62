"""What the data loader returns. Near and far crops have one size, or an operator could tell them apart by it."""

from typing import NamedTuple

from torch import Tensor

from dotmo.geometry.correspondence_field import CorrespondenceField


class Crops(NamedTuple):
    """One view of each pair, at the resolution at which the feature extractor sees it.

    Attributes:
        normalized_luminance: (B, 1, S, S) luminance over the reference luminance of its image.
        valid: (B, S, S) bool; where keypoints may lie.
        blank: (B, S, S) bool; where there is nothing but noise.
        source_pixel_count: (B, 1) size of the image that each crop stands for. Keypoint limits are per image.
    """

    normalized_luminance: Tensor
    valid: Tensor
    blank: Tensor
    source_pixel_count: Tensor

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) of a crop in pixels."""
        return self.valid.shape[-1], self.valid.shape[-2]


class PairBatch(NamedTuple):
    """Pairs of crops with their ground truth.

    Attributes:
        near: The first views.
        far: The second views, which are no larger in scale unless the scene's own geometry makes them so.
        near_to_far: Ground truth for points of the near views.
        far_to_near: Ground truth for points of the far views.
        rotation: (B, 1) mean rotation from the near to the far view, in radians.
        limit_scale: (B, 1) factor on the consumer's keypoint limit.
        threshold_scale: (B, 1) factor on the consumer's detection threshold.
    """

    near: Crops
    far: Crops
    near_to_far: CorrespondenceField
    far_to_near: CorrespondenceField
    rotation: Tensor
    limit_scale: Tensor
    threshold_scale: Tensor
