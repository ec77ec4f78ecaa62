"""Epipolar geometry of two views whose cameras are unknown."""

import cv2
import numpy as np

MIN_MATCH_COUNT = 15


def estimate_fundamental_matrix(points0: np.ndarray, points1: np.ndarray, tolerance: float) -> np.ndarray:
    """Fit a (3, 3) fundamental matrix to (N, 2) matches by RANSAC within `tolerance` pixels. It is NaN if none fits."""
    matrix = None
    if len(points0) >= MIN_MATCH_COUNT:
        matrix, _ = cv2.findFundamentalMat(points0, points1, cv2.USAC_ACCURATE, tolerance, 0.9999, 10_000)
    return np.full((3, 3), np.nan) if matrix is None else matrix


def compute_sampson_errors(fundamental: np.ndarray, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Return the (N,) first-order distances in pixels of (N, 2) matches from the geometry of `fundamental`."""
    lines1 = points0 @ fundamental[:, :2].T + fundamental[:, 2]
    lines0 = points1 @ fundamental[:2] + fundamental[2]
    residuals = (points1 * lines1[:, :2]).sum(1) + lines1[:, 2]
    return np.abs(residuals) / np.sqrt((lines1[:, :2] ** 2 + lines0[:, :2] ** 2).sum(1))
