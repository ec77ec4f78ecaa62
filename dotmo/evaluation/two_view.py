"""Matching and geometric verification of two images without ground truth."""

from dataclasses import dataclass

import cv2
import numpy as np

from dotmo.evaluation.drawing import draw_matches
from dotmo.features.extractor import Extractor

MAX_KEYPOINTS = 8192  # COLMAP's default


@dataclass
class TwoViewMatches:
    """The result of `match_images`."""

    images: list[np.ndarray]
    keypoint_counts: list[int]
    points0: np.ndarray  # (N, 2) matched points of the first image, in pixels
    points1: np.ndarray  # (N, 2) matched points of the second image
    is_inlier: np.ndarray  # bool (N,)

    def __str__(self) -> str:
        keypoint_counts = "+".join(map(str, self.keypoint_counts))
        return f"{keypoint_counts} keypoints, {len(self.points0)} matches, {self.is_inlier.sum()} inliers"

    def draw(self, label: str) -> np.ndarray:
        """Return a uint8 RGB visualization, titled with `label` and the counts."""
        return draw_matches(self.images, self.points0, self.points1, self.is_inlier, f"{label}: {self}")


def _find_inliers(points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Return a homography's inlier mask, unless a fundamental matrix has more inliers than overfitting explains."""
    is_inlier = np.zeros(len(points0), bool)
    for estimate, threshold, min_count in ((cv2.findHomography, 3.0, 8), (cv2.findFundamentalMat, 1.0, 15)):
        mask = estimate(points0, points1, cv2.USAC_MAGSAC, threshold)[1] if len(points0) >= min_count else None
        if mask is not None and mask.sum() >= 1.2 * is_inlier.sum() + min_count:
            is_inlier = mask.ravel() > 0
    return is_inlier


def match_images(images: list[np.ndarray], extractor: Extractor) -> TwoViewMatches:
    """Match two images at the detector's default settings, and verify the matches with RANSAC.

    Args:
        images: Two uint8 (H, W) gray images.
        extractor: The feature to match with.

    Returns:
        The matches that pass the ratio test, at most one per pixel of either image, and their inlier mask.
    """
    all_features = [extractor.extract(image, max_keypoints=MAX_KEYPOINTS) for image in images]
    features0, features1 = (features[extractor.is_stock(features)] for features in all_features)
    pairs = extractor.match(features0, features1).accepted_pairs
    for view_index, features in enumerate((features0, features1)):
        _, best_per_pixel = np.unique(features.points[pairs[:, view_index]].round(), axis=0, return_index=True)
        pairs = pairs[np.sort(best_per_pixel)]
    points0 = features0.points[pairs[:, 0]]
    points1 = features1.points[pairs[:, 1]]
    return TwoViewMatches(images, [len(features0), len(features1)], points0, points1, _find_inliers(points0, points1))
