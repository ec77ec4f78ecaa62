"""(3, 3) homographies on (N, 2) pixel positions."""

import numpy as np


def translation(offset: np.ndarray) -> np.ndarray:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1.0]])


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def jacobians(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The (N, 2, 2) linear maps that the homography is near each point."""
    depth = points @ homography[2, :2] + homography[2, 2]
    return (homography[:2, :2] - project(homography, points)[:, :, None] * homography[2, :2]) / depth[:, None, None]
