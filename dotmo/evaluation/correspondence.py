"""Ground-truth correspondence between the keypoints of two views."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from dotmo.data.warps import View
from dotmo.errors import InputError
from dotmo.features.keypoints import Features
from dotmo.features.matching import compute_location_ids
from dotmo.geometry.homography import jacobians, project

NORMALIZED_RADIUS = 30.0  # In pixels, as in Mikolajczyk et al. 2005.
MAX_TOLERANCES = {"pixels": 100, "overlap": 0.5}
_RAY_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_RAY_DIRECTIONS = np.stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])


@dataclass
class Regions:
    """The circular support regions of keypoints, as ellipses in scene coordinates."""

    centers: np.ndarray  # (N, 2)
    axes: np.ndarray  # (N, 2, 2) linear maps from the unit circle to the ellipses

    @classmethod
    def from_features(cls, features: Features, view: View) -> Self:
        """Project the keypoints of `view` into the scene."""
        axes = jacobians(view.view_to_scene, features.points) * features.sizes[:, None, None] / 2
        return cls(project(view.view_to_scene, features.points), axes)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(self.centers[index], self.axes[index])

    @property
    def location_ids(self) -> np.ndarray:
        return compute_location_ids(self.centers)


def compute_overlap(regions0: Regions, regions1: Regions) -> np.ndarray:
    """Compute the intersection over union of corresponding ellipses.

    Both ellipses of a pair are scaled about their centers so that the first has radius `NORMALIZED_RADIUS`.

    Args:
        regions0: N ellipses.
        regions1: N ellipses.

    Returns:
        (N,) overlaps. They are accurate from 0.5 to 1; a smaller overlap may be returned as 0.
    """
    scale = NORMALIZED_RADIUS / np.sqrt(np.abs(np.linalg.det(regions0.axes)))[:, None, None]
    # In coordinates where ellipse 1 is the unit circle, cast rays from the center of ellipse 0 to its boundary.
    to_unit_circle = np.linalg.inv(regions1.axes * scale)
    origins = to_unit_circle @ (regions0.centers - regions1.centers)[..., None]
    rays = to_unit_circle @ (regions0.axes * scale) @ _RAY_DIRECTIONS
    # A ray leaves the unit circle at the larger root of a t² + 2 b t + c = 0.
    a = (rays**2).sum(1)
    b = (rays * origins).sum(1)
    c = (origins**2).sum(1) - 1
    exit_distances = (np.sqrt((b * b - a * c).clip(0)) - b) / a
    # Areas are relative to that of ellipse 0.
    intersection = np.where(c[:, 0] < 0, (exit_distances.clip(0, 1) ** 2).mean(1), 0)
    area1 = np.abs(np.linalg.det(regions1.axes) / np.linalg.det(regions0.axes))
    return intersection / (1 + area1 - intersection)


@dataclass(frozen=True)
class Criterion:
    """The rule that decides whether two regions correspond.

    Attributes:
        kind: `pixels` compares the distance between the centers, and `overlap` the overlap error (Mikolajczyk 2005).
        tolerance: Exclusive upper bound on that distance, in pixels, or on that error.
    """

    kind: str = "pixels"
    tolerance: float = 3.0

    def __post_init__(self) -> None:
        if not 0 < self.tolerance <= MAX_TOLERANCES.get(self.kind, 0):
            raise InputError(f"{self}: use `pixels` with a tolerance up to 100, or `overlap` with one up to 0.5")

    def is_satisfied(self, regions0: Regions, regions1: Regions) -> np.ndarray:
        """Return a bool (N,) mask of the indices at which two sets of N regions correspond."""
        if self.kind == "pixels":
            return np.linalg.norm(regions0.centers - regions1.centers, axis=1) < self.tolerance
        return 1 - compute_overlap(regions0, regions1) < self.tolerance

    def find_correspondences(self, regions0: Regions, regions1: Regions) -> np.ndarray:
        """Return the (K, 2) indices of all pairs of regions that correspond."""
        search_radius = self.tolerance + 1 if self.kind == "pixels" else 0.7 * NORMALIZED_RADIUS
        center_distances = torch.cdist(torch.from_numpy(regions0.centers), torch.from_numpy(regions1.centers))
        candidates = (center_distances < search_radius).nonzero().numpy()
        return candidates[self.is_satisfied(regions0[candidates[:, 0]], regions1[candidates[:, 1]])]
