"""The data that is pickled between dotmo and the processes that run COLMAP."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

DATABASE_NAME = "database.db"
SPARSE_NAME = "sparse"
POINT_CLOUD_NAME = "points.ply"
MIN_MATCH_COUNT = 15  # COLMAP ignores an image pair with fewer verified matches.


@dataclass(frozen=True)
class ReconstructionSettings:
    """The settings that reach COLMAP."""

    pairing: str | None = None  # "exhaustive", "sequential" or "spatial". None selects one by the image count.
    single_camera: bool = False
    intrinsics: tuple[float, ...] = ()  # fx, fy, cx and cy of a known pinhole camera, which is not refined.
    cpu_only: bool = False
    seed: int = 0
    features: str = "sift"  # "sift" or "aliked".
    weights_path: str | None = None  # ALIKED's weights. None downloads them.


@dataclass(frozen=True)
class ImageSet:
    """The original or the mapped version of every input. An input's names in two sets differ only in the extension."""

    directory: Path
    mask_paths: dict[str, Path | None]  # By image name, relative to `directory`.
    longest_side: int  # In pixels, over all images.

    @property
    def names(self) -> list[str]:
        return list(self.mask_paths)


def compute_camera_centers(poses: Iterable[np.ndarray]) -> np.ndarray:
    """Return the (N, 3) world positions of cameras, given their (3, 4) world-to-camera matrices."""
    return np.array([-pose[:, 3] @ pose[:, :3] for pose in poses])


@dataclass
class ModelSummary:
    """The poses and statistics of one COLMAP model. Dictionaries are keyed by image name."""

    poses: dict[str, np.ndarray] = field(default_factory=dict)  # (3, 4) world-to-camera matrices.
    observation_counts: dict[str, int] = field(default_factory=dict)
    point_count: int = 0
    track_length: float = 0.0  # Mean.
    reprojection_error: float = float("nan")  # Mean, in pixels.
    sampled_points: np.ndarray = field(default_factory=lambda: np.zeros((0, 6)))  # (N, 6): x, y, z and RGB in [0, 255].
    up_vectors: dict[str, np.ndarray] = field(default_factory=dict)  # (3,) world direction of the upright image's top.


@dataclass
class MatchEdge:
    """An image pair with at least MIN_MATCH_COUNT verified matches."""

    names: tuple[str, str]
    match_count: int
    added_count: int  # The matches among them that only the mapped images have.


@dataclass
class EdgeMatches:
    """The verified matches of one edge."""

    edge: MatchEdge
    endpoints: np.ndarray  # (N, 2, 2): x and y in each image, as fractions of its width and height.
    is_added: np.ndarray  # (N,)


@dataclass
class ReconstructionSummary:
    """What the report and the evaluation need from a database and its models."""

    names: list[str]  # The images that COLMAP could read.
    models: list[ModelSummary]  # Largest first.
    edges: list[MatchEdge]
    weakest_edges: list[EdgeMatches]  # Of the maximum spanning forest.
    origin: tuple[float, ...]  # Latitude, longitude and altitude, if the largest model is aligned to GPS.

    @property
    def largest_model(self) -> ModelSummary:
        """The first model, or an empty one if there is none."""
        return self.models[0] if self.models else ModelSummary()
