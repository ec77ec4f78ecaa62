"""Metrics of ranked matches and of estimated geometry."""

from collections.abc import Sequence

import cv2
import numpy as np

from dotmo.geometry.homography import project

RECALLS = np.linspace(0.02, 1, 50)


def suppress_duplicate_matches(
    is_correct: np.ndarray, location_ids0: np.ndarray, location_ids1: np.ndarray
) -> np.ndarray:
    """Keep at most one correct match per location in either image.

    Args:
        is_correct: bool (N,), in descending order of confidence.
        location_ids0: (N,) location of each match in the first image.
        location_ids1: (N,) location of each match in the second image.

    Returns:
        bool (N,) mask of the matches to keep. All incorrect matches are kept.
    """
    keep = np.ones(len(is_correct), bool)
    matched_locations: set[tuple[int, float]] = set()
    for index in np.flatnonzero(is_correct).tolist():
        locations = {(0, location_ids0[index]), (1, location_ids1[index])}
        if locations & matched_locations:
            keep[index] = False
        else:
            matched_locations |= locations
    return keep


def _compute_precisions(is_correct: np.ndarray) -> np.ndarray:
    """Return the precision at the rank of each correct match."""
    return (is_correct.cumsum() / np.arange(1, len(is_correct) + 1))[is_correct]


def compute_average_precision(is_correct: np.ndarray, positive_count: int) -> float:
    """Compute the area under the precision-recall curve.

    Args:
        is_correct: bool (N,), in descending order of confidence.
        positive_count: Number of ground-truth correspondences.

    Returns:
        The area, in [0, 1].
    """
    return float(_compute_precisions(is_correct).sum() / max(positive_count, 1))


def compute_precision_curve(is_correct: np.ndarray, positive_count: int) -> np.ndarray:
    """Sample the precision-recall curve.

    Args:
        is_correct: bool (N,), in descending order of confidence.
        positive_count: Number of ground-truth correspondences.

    Returns:
        The precision at each of `RECALLS`, or 0 where that recall is not reached.
    """
    required_counts = np.ceil(RECALLS * max(positive_count, 1) - 1e-9).astype(int)
    return np.append(_compute_precisions(is_correct), 0)[np.minimum(required_counts - 1, is_correct.sum())]


def compute_repeatability(correspondences: np.ndarray, location_ids0: np.ndarray, location_ids1: np.ndarray) -> float:
    """Compute the fraction of locations that are detected in both views.

    Args:
        correspondences: (K, 2) indices of the keypoints that correspond.
        location_ids0: (N,) location of each keypoint of the first view.
        location_ids1: (M,) location of each keypoint of the second view.

    Returns:
        The number of repeated locations over the smaller number of locations, in [0, 1].
    """
    repeated_count = min(
        len(np.unique(location_ids0[correspondences[:, 0]])), len(np.unique(location_ids1[correspondences[:, 1]]))
    )
    location_count = min(len(np.unique(location_ids0)), len(np.unique(location_ids1)))
    return repeated_count / max(location_count, 1)


def compute_matching_accuracy(errors: np.ndarray, threshold: float) -> float:
    """Return the fraction of the (N,) reprojection `errors` that are below `threshold`, or 0 if N is 0."""
    return float((errors < threshold).mean()) if len(errors) else 0.0


def compute_corner_error(
    points0: np.ndarray, points1: np.ndarray, H_0to1: np.ndarray, image_shape: tuple[int, ...]
) -> float:
    """Estimate a homography with RANSAC, and compare it with the ground truth at the image corners.

    Args:
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.
        H_0to1: (3, 3) ground-truth homography.
        image_shape: Height and width of the first image.

    Returns:
        The mean distance between the projected corners in pixels, or infinity if the estimation fails.
    """
    estimate = cv2.findHomography(points0, points1, cv2.USAC_MAGSAC, 3.0)[0] if len(points0) >= 4 else None
    if estimate is None:
        return np.inf
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (np.array(image_shape[::-1]) - 1)
    return float(np.linalg.norm(project(estimate, corners) - project(H_0to1, corners), axis=1).mean())


def compute_recall_auc(error: float, threshold: float) -> float:
    """Return one pair's normalized area under the recall curve up to `threshold`. Its mean over pairs is the AUC."""
    return 1 - error / threshold if error < threshold else 0.0


def _compute_epipolar_terms(
    fundamental: np.ndarray, points0: np.ndarray, points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return |x1ᵀ F x0| of each match, and the norms of its gradients with respect to x0 and x1."""
    homogeneous0, homogeneous1 = (np.column_stack([points, np.ones(len(points))]) for points in (points0, points1))
    lines0 = homogeneous1 @ fundamental
    lines1 = homogeneous0 @ fundamental.T
    residuals = np.abs((lines1 * homogeneous1).sum(1))
    return residuals, np.linalg.norm(lines0[:, :2], axis=1), np.linalg.norm(lines1[:, :2], axis=1)


def compute_epipolar_errors(fundamental: np.ndarray, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Compute the larger of each match's two distances to its epipolar lines.

    Args:
        fundamental: (3, 3) matrix F with x1ᵀ F x0 = 0.
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.

    Returns:
        (N,) distances in pixels.
    """
    residuals, gradient_norms0, gradient_norms1 = _compute_epipolar_terms(fundamental, points0, points1)
    return residuals / np.minimum(gradient_norms0, gradient_norms1)


def compute_sampson_distances(fundamental: np.ndarray, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Compute the first-order approximation of each match's geometric error.

    Args:
        fundamental: (3, 3) matrix F with x1ᵀ F x0 = 0.
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.

    Returns:
        (N,) distances in pixels, not squared.
    """
    residuals, gradient_norms0, gradient_norms1 = _compute_epipolar_terms(fundamental, points0, points1)
    return residuals / np.hypot(gradient_norms0, gradient_norms1)


def geometric_mean(values: Sequence[float] | np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def compute_bootstrap_interval(values: np.ndarray, resample_count: int = 10_000) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the mean of the (N,) `values`. The seed is fixed."""
    means = np.random.default_rng(0).choice(values, (resample_count, len(values))).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
