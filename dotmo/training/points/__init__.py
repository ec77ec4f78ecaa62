"""Differentiable features whose keypoints are the peaks of a score map, for the `PointMatches` loss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Detection(NamedTuple):
    """The dense output of a feature on a batch of images.

    Attributes:
        peak_scores: (B, H, W), positive. A pixel's fraction of its neighborhood's sum is its probability of being
            the local maximum.
        log_strengths: (B, H, W) values by which peaks are ranked, scaled to the spread of log DoG responses.
        threshold_probabilities: (B, H, W) probability of exceeding the detector's threshold.
        describe: Maps (B, K, 2) pixel positions to (B, K, D) descriptors of unit length.
    """

    peak_scores: Tensor
    log_strengths: Tensor
    threshold_probabilities: Tensor | float
    describe: Callable[[Tensor], Tensor]


def sample_maps(maps: Tensor, points: Tensor, size: tuple[int, ...]) -> Tensor:
    """Sample feature maps bilinearly, with their corners aligned to the image's.

    Args:
        maps: (B, C, h, w) at any resolution.
        points: (B, K, P, 2) positions (x, y) in image pixels.
        size: (height, width) of the image.

    Returns:
        (B, C, K, P) values.
    """
    x, y = points.unbind(3)
    grid = torch.stack([x / (size[1] - 1), y / (size[0] - 1)], 3)
    return F.grid_sample(maps, 2 * grid - 1, align_corners=True, padding_mode="border")
