"""Finds the matches that both the original and the mapped images produced."""

import cv2
import numpy as np

MAX_DUPLICATE_DISTANCE = 2.0  # Pixels, as the Euclidean distance over the coordinates of both endpoints.


def find_duplicate_matches(
    mapped_matches: np.ndarray, original_matches: np.ndarray, scale: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Find the mapped matches whose two endpoints coincide with those of an original match.

    Args:
        mapped_matches: (M, 4) pixel coordinates x0, y0, x1, y1.
        original_matches: (N, 4) pixel coordinates.
        scale: Factor on MAX_DUPLICATE_DISTANCE, for keypoints that were extracted from downsampled images.

    Returns:
        The (K,) indices of the duplicates in `mapped_matches`, and of their nearest `original_matches`.
    """
    if not (len(mapped_matches) and len(original_matches)):
        return np.zeros(0, int), np.zeros(0, int)
    neighbors = cv2.BFMatcher().match(np.float32(mapped_matches), np.float32(original_matches))
    max_distance = MAX_DUPLICATE_DISTANCE * scale
    index_pairs = [(neighbor.queryIdx, neighbor.trainIdx) for neighbor in neighbors if neighbor.distance < max_distance]
    mapped_indices, original_indices = np.array(index_pairs, int).reshape(-1, 2).T
    return mapped_indices, original_indices


def filter_one_to_one(matches: np.ndarray) -> np.ndarray:
    """Keep only the first match of each keypoint, given (N, 2) keypoint indices."""
    for column in (0, 1):
        first_indices = np.unique(matches[:, column], return_index=True)[1]
        matches = matches[np.sort(first_indices)]
    return matches
