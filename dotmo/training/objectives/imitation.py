"""Distillation. A pruned network learns much better from the original network's output than from matches."""

from torch import Tensor, nn

from dotmo.api import load
from dotmo.filters import blur
from dotmo.training.objectives.mapped import MappedPairs, map_crop_pairs

# Most keypoints have a scale between these sigmas, in pixels, so coarser errors get a low weight.
MIN_SIGMA = 0.7
MAX_SIGMA = 4.0
COARSE_WEIGHT = 0.2
VARIANCE_FLOOR = 1e-3  # Keeps a flat crop from dominating the loss.


def _compute_mean_square(images: Tensor) -> Tensor:
    return images.square().mean((1, 2, 3))


class Imitation(nn.Module):
    """The RMS error against a teacher's output, relative to the teacher's RMS contrast.

    Args:
        teacher: A shipped model's name or a model file. None is the default operator.
    """

    def __init__(self, teacher: str | None) -> None:
        super().__init__()
        self.teacher = load(teacher)

    def forward(self, pairs: MappedPairs) -> Tensor:
        relative_errors = []
        for output, target in zip(pairs.outputs, map_crop_pairs(self.teacher, pairs.batch)):
            error = blur(output - target, MIN_SIGMA)
            error = error - (1 - COARSE_WEIGHT) * blur(error, MAX_SIGMA)
            error_power = _compute_mean_square(error) + 1e-12
            contrast_power = _compute_mean_square(target - blur(target, MAX_SIGMA)) + VARIANCE_FLOOR
            relative_errors.append((error_power / contrast_power).sqrt().mean())
        return (relative_errors[0] + relative_errors[1]) / 2
