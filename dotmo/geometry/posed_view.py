"""One registered image of a sparse model, for any camera model."""

from dataclasses import dataclass, replace

import numpy as np

from dotmo.geometry.interpolation import interpolate_field

RAY_GRID_SIDE = 129


@dataclass(frozen=True)
class PosedView:
    """An image's pose, camera and observations. Pixel centers are at integer positions.

    Attributes:
        size: (width, height) in pixels.
        camera_from_world: (3, 4) rotation and translation.
        rays: (RAY_GRID_SIDE, RAY_GRID_SIDE, 3) unit rays in the camera's frame, at nodes from edge to edge.
        points: (N, 2) pixel positions of the observed 3D points.
        point_ids: (N,) identifiers of those 3D points.
    """

    size: tuple[int, int]
    camera_from_world: np.ndarray
    rays: np.ndarray
    points: np.ndarray
    point_ids: np.ndarray

    def resize(self, size: tuple[int, int]) -> "PosedView":
        """Return the view of this image after resampling it to (width, height) `size`."""
        return replace(self, size=size, points=(self.points + 0.5) * size / self.size - 0.5)

    def compute_rays(self, points: np.ndarray) -> np.ndarray:
        """Return the (..., 3) rays through (..., 2) pixel positions, in the camera's frame."""
        return interpolate_field(self.rays, (2, 2), (points + 0.5) / self.size)

    def find_shared_points(self, other: "PosedView") -> tuple[np.ndarray, np.ndarray]:
        """Return the (M, 2) positions, in this view and in `other`, of the 3D points that both observe."""
        _, indices0, indices1 = np.intersect1d(self.point_ids, other.point_ids, return_indices=True)
        return self.points[indices0], other.points[indices1]
