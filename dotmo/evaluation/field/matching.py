"""COLMAP's matching rule for SIFT descriptors."""

import numpy as np
import torch

from dotmo.evaluation.cache import Arrays
from dotmo.features.matching import STOCK_RATIO

DESCRIPTOR_NORM = 512  # COLMAP scales unit vectors by this, to store them as bytes.
MAX_ANGULAR_DISTANCE = 0.7  # In radians
MIN_MATCH_DISPLACEMENT = (
    2.0  # In pixels. Stationary patterns, such as a watermark or the JPEG grid, are not part of the scene.
)
QUERY_BATCH_SIZE = 512


def _find_accepted_neighbors(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return each query's nearest candidate index, or -1 if it fails the distance test or the ratio test."""
    if len(queries) == 0 or len(candidates) < 2:
        return np.full(len(queries), -1)
    unit_queries = torch.from_numpy(queries) / DESCRIPTOR_NORM
    unit_candidates = torch.from_numpy(candidates) / DESCRIPTOR_NORM
    neighbors = [(batch @ unit_candidates.T).topk(2) for batch in unit_queries.split(QUERY_BATCH_SIZE)]
    cosines, indices = map(torch.cat, zip(*neighbors))
    nearest, second_nearest = cosines.clamp_max(1).acos().T
    is_accepted = (nearest < MAX_ANGULAR_DISTANCE) & (nearest < STOCK_RATIO * second_nearest)
    return torch.where(is_accepted, indices[:, 0], -1).numpy()


def match_sift(
    features0: Arrays, features1: Arrays, min_displacement: float = MIN_MATCH_DISPLACEMENT
) -> tuple[np.ndarray, np.ndarray]:
    """Match with COLMAP's distance test, ratio test and cross-check.

    Args:
        features0: `points` and `descriptors` of the first image, from `extract_features`.
        features1: Those of the second image.
        min_displacement: Matches that move by this many pixels or less are dropped.

    Returns:
        The (N, 2) matched points of both images, with at most one match per pixel of the first.
    """
    neighbors = _find_accepted_neighbors(features0["descriptors"], features1["descriptors"])
    indices = np.flatnonzero(neighbors >= 0)
    reverse_neighbors = _find_accepted_neighbors(features1["descriptors"][neighbors[indices]], features0["descriptors"])
    indices = indices[reverse_neighbors == indices]
    _, first_per_pixel = np.unique(features0["points"][indices].round(), axis=0, return_index=True)
    indices = indices[first_per_pixel]
    points0 = features0["points"][indices]
    points1 = features1["points"][neighbors[indices]]
    has_moved = np.linalg.norm(points1 - points0, axis=1) > min_displacement
    return points0[has_moved], points1[has_moved]
