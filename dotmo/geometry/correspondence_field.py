"""Any ground truth, sampled on a grid, so that one batch on a GPU can mix homographies and flows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dotmo.geometry.ground_truth import GroundTruth
from dotmo.geometry.interpolation import interpolate_fields, make_grid_nodes

FIELD_STRIDE = 8
EPIPOLAR_ERROR_WEIGHT = 0.3  # Along an epipolar line, most of an offset is the flow's own error.


class TransferredPoints(NamedTuple):
    """Where (B, N) points of view 0 lie in view 1.

    Attributes:
        positions: (B, N, 2) pixel positions in view 1, differentiable in the points.
        is_valid: (B, N) bool; false where there is no ground truth.
        scales: (B, N) local size in view 1 over size in view 0.
        epipolar_directions: (B, N, 2), as in `Correspondences`.
    """

    positions: Tensor
    is_valid: Tensor
    scales: Tensor
    epipolar_directions: Tensor


class CorrespondenceField(NamedTuple):
    """Ground truth from the pixels of one crop to those of another.

    Attributes:
        values: (B, 6, rows, columns): position (2), validity (1), scale (1) and epipolar direction (2).
    """

    values: Tensor

    def transfer_points(self, points: Tensor, image_size: tuple[int, int]) -> TransferredPoints:
        """Return the correspondences of (B, N, 2) pixel positions in a view 0 of (width, height) `image_size`."""
        values = interpolate_fields(self.values.to(points.dtype), image_size, points)
        validity, scales, dx, dy = values[..., 2:].detach().unbind(2)
        return TransferredPoints(values[..., :2], validity > 0.5, scales, torch.stack([dx, dy], 2))


def sample_ground_truth(ground_truth: GroundTruth, image_size: tuple[int, int]) -> tuple[CorrespondenceField, float]:
    """Sample the ground truth of one pair.

    Args:
        ground_truth: Mapping from view 0 to view 1.
        image_size: (width, height) of view 0.

    Returns:
        The field without a batch dimension, and the pair's mean rotation from view 0 to view 1 in radians.
    """
    nodes = make_grid_nodes(image_size, FIELD_STRIDE)
    positions, is_valid, jacobians, directions = ground_truth.transfer_points(nodes.reshape(-1, 2))
    xx, xy, yx, yy = jacobians.reshape(-1, 4).T
    scales = np.sqrt(np.abs(xx * yy - xy * yx)).clip(0.05, 20)
    weights = is_valid + 1e-3
    rotation = np.arctan2(weights @ (yx - xy), weights @ (xx + yy))
    values = np.vstack([positions.T, is_valid, scales, directions.T], dtype=np.float32).reshape(-1, *nodes.shape[:2])
    return CorrespondenceField(torch.from_numpy(values)), float(rotation)


def weight_errors(errors: Tensor, epipolar_directions: Tensor) -> Tensor:
    """Shrink the component of (..., 2) position errors that lies along the (..., 2) `epipolar_directions`."""
    along = (errors * epipolar_directions).sum(-1, keepdim=True)
    return errors - (1 - EPIPOLAR_ERROR_WEIGHT) * along * epipolar_directions
