"""The chance that a keypoint stays when there are too many. Whatever gains a place pushes another out."""

import math
from typing import Any

import torch
from torch import Tensor

RESPONSE_SOFTNESS = 0.07  # In log response.
CAP_SOFTNESS = 0.2  # In log count: a crop only hints at how many keypoints its picture has.


def _compute_log(value: Tensor | float) -> Any:
    return value.log() if isinstance(value, Tensor) else math.log(value)


def above(log_responses: Tensor, threshold: Tensor | float, softness: float = RESPONSE_SOFTNESS) -> Tensor:
    return torch.sigmoid((log_responses - _compute_log(threshold)) / softness)


def by_picture(values: Tensor, crops: int) -> Tensor:
    """(B, K) with each run of so many crops, which are of one picture, in one row."""
    return values.reshape(len(values) // crops, -1)


def strongest_cut(log_responses: Tensor, places: Tensor, budget: Tensor) -> Tensor:
    """The least log response that stays. (B, K) keypoints take so many `places` of a (B, 1) `budget`."""
    ordered, order = log_responses.detach().sort(descending=True)
    last = (places.detach().gather(1, order).cumsum(1) < budget).sum(1, keepdim=True).clamp_max(order.shape[1] - 1)
    cut = ordered.gather(1, last)
    # A Newton step towards the cut that fills the budget gives the cut its gradient.
    over = torch.sigmoid((log_responses - cut) / RESPONSE_SOFTNESS)
    total, slope = ((each * places).sum(1, keepdim=True) for each in (over, over * (1 - over) / RESPONSE_SOFTNESS))
    return cut + (total - budget) / slope.detach().maximum(0.3 * budget)


def among_strongest(log_responses: Tensor, places: Tensor, budget: Tensor, threshold: Tensor | float) -> Tensor:
    """OpenCV's rule."""
    cut = strongest_cut(log_responses, places, budget).clamp_min(_compute_log(threshold))
    return torch.sigmoid((log_responses - cut) / RESPONSE_SOFTNESS)


def sums_after(counts: Tensor) -> Tensor:
    """For each place along the last axis. Of rising levels, they are the counts of coarser keypoints."""
    return counts.sum(-1, keepdim=True) - counts.cumsum(-1)


def among_coarsest(levels: Tensor, chances: Tensor, budget: Tensor, last_level: int) -> Tensor:
    """COLMAP's rule: a level stays, whole, if the coarser ones have not filled the budget."""
    whole = torch.arange(1, last_level + 1, device=levels.device)
    shares = (1 - (levels.clamp(1, last_level)[..., None] - whole).abs()).relu()
    coarser = sums_after((shares * chances[..., None]).sum(1))
    stays = torch.sigmoid((budget / (coarser.relu() + 0.5)).log() / CAP_SOFTNESS)
    return (shares * stays[:, None]).sum(2)
