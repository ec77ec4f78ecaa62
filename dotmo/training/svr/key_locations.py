"""Key locations: points that the DoG detector finds under most lightings of a scene."""

import cv2
import numpy as np
import torch

from dotmo.data.scenes import Scene
from dotmo.geometry.homography import project

MAX_KEYPOINTS = 2000


def _detect_log_keypoints(luminance: np.ndarray) -> np.ndarray:
    log = np.log(luminance + 1e-3)
    low, high = np.quantile(log, [0.005, 0.995])
    image = (255 * ((log - low) / (high - low + 1e-6)).clip(0, 1)).round().astype(np.uint8)
    keypoints = cv2.SIFT_create(MAX_KEYPOINTS, contrastThreshold=0.005).detect(image)
    return np.unique(np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2), axis=0)


def find_recurring_points(detections: list[np.ndarray], tolerance: float) -> np.ndarray:
    """Find the points that are detected in more than half of the frames.

    Args:
        detections: (N, 2) keypoint positions of each frame, in common coordinates.
        tolerance: Largest distance between two detections of one point, in pixels.

    Returns:
        (M, 2) points that are more than twice `tolerance` apart.
    """
    point_sets = [torch.from_numpy(points) for points in detections if len(points)]
    kept = torch.zeros(0, 2, dtype=torch.float64)
    for points in point_sets:
        votes = torch.stack([torch.cdist(points, candidates).amin(1) <= tolerance for candidates in point_sets]).sum(0)
        is_new = (torch.cdist(points, kept) > 2 * tolerance).all(1)
        points = points[is_new & (2 * votes > len(detections))]
        is_duplicate = (torch.cdist(points, points) <= 2 * tolerance).tril(-1).any(1)
        kept = torch.cat([kept, points[~is_duplicate]])
    return kept.numpy()


def find_key_locations(scene: Scene, tolerance: float) -> np.ndarray:
    """Return the (N, 2) scene coordinates of keypoints that recur within `tolerance` pixels in most frames."""
    detections = [
        project(to_scene, _detect_log_keypoints(frame)) for frame, to_scene in zip(scene.frames, scene.frame_to_scene)
    ]
    return find_recurring_points(detections, tolerance)
