"""An orthographic view of a model from above."""

from dataclasses import dataclass

import cv2
import numpy as np

from dotmo.sfm.records import ModelSummary, compute_camera_centers

TOP_VIEW_SIDE = 640
BACKGROUND_COLOR = (20, 24, 30)
MIN_POINT_BRIGHTNESS = 70  # Keeps dark points visible against the background.


@dataclass
class TopView:
    image: np.ndarray  # uint8 RGB (TOP_VIEW_SIDE, TOP_VIEW_SIDE, 3).
    cameras: dict[str, tuple[float, ...]]  # By image name: x and y in pixels, then dx and dy of the viewing direction.


def estimate_ground_axes(model: ModelSummary) -> np.ndarray:
    """Estimate the vertical from the cameras.

    People and drones keep a camera's lateral axis horizontal, and move more along the ground than vertically.

    Args:
        model: Model with at least two cameras.

    Returns:
        A (3, 3) rotation whose rows are the world directions of the view's right, the view's top and the vertical.
    """
    forward_vectors = np.array([pose[2, :3] for pose in model.poses.values()])
    up_vectors = np.array([model.up_vectors[name] for name in model.poses])
    lateral_vectors = np.cross(forward_vectors, up_vectors)
    center_covariance = np.cov(compute_camera_centers(model.poses.values()).T)
    horizontal_scatter = (
        lateral_vectors.T @ lateral_vectors
        + 0.1 * len(up_vectors) * center_covariance / np.trace(center_covariance)
        - 0.01 * up_vectors.T @ up_vectors
    )
    vertical = np.linalg.eigh(horizontal_scatter)[1][:, 0]
    vertical *= np.copysign(1, vertical @ (up_vectors - forward_vectors).sum(0))
    right = np.cross((forward_vectors + 0.1 * up_vectors).sum(0), vertical)
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(vertical, right), vertical])


def render_top_view(model: ModelSummary, is_georeferenced: bool) -> TopView:
    """Draw a model's points from above, and project its cameras.

    Args:
        model: Model with at least one point.
        is_georeferenced: Whether the model's axes are east, north and up. If so, north is at the top.

    Returns:
        The image, and the cameras in its pixel coordinates.
    """
    world_to_view = (np.eye(3) if is_georeferenced else estimate_ground_axes(model)) * [[1], [-1], [1]]
    points = model.sampled_points[:, :3] @ world_to_view.T
    camera_centers = compute_camera_centers(model.poses.values()) @ world_to_view[:2].T
    framed_points = np.vstack([np.quantile(points[:, :2], [0.02, 0.98], axis=0), camera_centers])
    view_center = (framed_points.min(0) + framed_points.max(0)) / 2
    scale = 0.85 * TOP_VIEW_SIDE / np.ptp(framed_points, axis=0).max()
    point_pixels = (points[:, :2] - view_center) * scale + TOP_VIEW_SIDE / 2
    camera_pixels = (camera_centers - view_center) * scale + TOP_VIEW_SIDE / 2

    image = np.full((TOP_VIEW_SIDE, TOP_VIEW_SIDE, 3), BACKGROUND_COLOR, np.uint8)
    drawing_order = np.argsort(points[:, 2])  # Higher points cover lower ones.
    is_inside = ((point_pixels >= 0) & (point_pixels < TOP_VIEW_SIDE)).all(1)
    visible_indices = drawing_order[is_inside[drawing_order]]
    x, y = point_pixels[visible_indices].astype(int).T
    colors = model.sampled_points[visible_indices, 3:]
    image[y, x] = MIN_POINT_BRIGHTNESS + colors * ((255 - MIN_POINT_BRIGHTNESS) / 255)

    directions = [pose[2, :3] @ world_to_view[:2].T for pose in model.poses.values()]
    cameras = {name: (*center, *direction) for name, center, direction in zip(model.poses, camera_pixels, directions)}
    return TopView(cv2.dilate(image, np.ones((2, 2), np.uint8)), cameras)
