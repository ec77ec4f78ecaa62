"""The interface that training uses for ground truth, and its implementations for homographies and warped views."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dotmo.geometry.homography import jacobians, project


class Correspondences(NamedTuple):
    """Where N points of view 0 lie in view 1.

    Attributes:
        positions: (N, 2) pixel positions in view 1. They are finite, but only a guess where `is_valid` is false.
        is_valid: (N,) bool. False where a point is occluded or its position could not be verified.
        jacobians: (N, 2, 2) derivatives of the positions in view 1 by those in view 0.
        epipolar_directions: (N, 2) unit vectors in view 1 along which a position is not known to sub-pixel
            accuracy. Zero where the position is exact in both axes.
    """

    positions: np.ndarray
    is_valid: np.ndarray
    jacobians: np.ndarray
    epipolar_directions: np.ndarray


class GroundTruth(Protocol):
    """A mapping from the pixels of view 0 to those of view 1."""

    def transfer_points(self, points: np.ndarray) -> Correspondences:
        """Return the correspondences of (N, 2) pixel positions in view 0."""


@dataclass(frozen=True)
class Homography:
    """Exact ground truth for a planar scene or a fixed camera."""

    H_0to1: np.ndarray

    def transfer_points(self, points: np.ndarray) -> Correspondences:
        is_valid = np.ones(len(points), bool)
        directions = np.zeros_like(points)
        return Correspondences(project(self.H_0to1, points), is_valid, jacobians(self.H_0to1, points), directions)


@dataclass(frozen=True)
class WarpedGroundTruth:
    """The ground truth of two images, after each has been warped by a homography.

    Attributes:
        source: Ground truth between the images before warping.
        warp0: (3, 3) homography from image 0 to its warped view.
        warp1: (3, 3) homography from image 1 to its warped view.
    """

    source: GroundTruth
    warp0: np.ndarray
    warp1: np.ndarray

    def transfer_points(self, points: np.ndarray) -> Correspondences:
        before = Homography(np.linalg.inv(self.warp0)).transfer_points(points)
        between = self.source.transfer_points(before.positions)
        after = Homography(self.warp1).transfer_points(between.positions)
        directions = np.einsum("nij,nj->ni", after.jacobians, between.epipolar_directions)
        directions /= np.hypot(*directions.T)[:, None] + 1e-12
        chained = after.jacobians @ between.jacobians @ before.jacobians
        return Correspondences(after.positions, between.is_valid, chained, directions)
