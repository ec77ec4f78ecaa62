"""Dense ground truth between two views of a sparse model.

The shared 3D points are interpolated to a flow, which optical flow then refines. A node of the flow is valid if it
lies near its epipolar line and the opposite flow leads back to it. It is stored on that line, so that its position is
sub-pixel exact across the line.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from dotmo.geometry.ground_truth import Correspondences
from dotmo.geometry.interpolation import interpolate_field, is_inside_image, make_grid_nodes
from dotmo.geometry.posed_view import PosedView

FLOW_STRIDE = 8
INTERPOLATION_STRIDE = 24
MAX_INTERPOLATED_POINTS = 1500
MAX_EPIPOLAR_ERROR = 2.0  # In pixels.
MAX_CYCLE_ERROR = 3.0  # In pixels. A wrong node costs little, since descriptors seldom match at a wrong position.


@dataclass(frozen=True)
class DenseFlow:
    """Ground truth that is interpolated from a grid.

    Attributes:
        field: (rows, columns, 9) float32: position (2), validity (1), Jacobian (4) and epipolar direction (2).
        image_size: (width, height) of view 0.
    """

    field: np.ndarray
    image_size: tuple[int, int]

    def transfer_points(self, points: np.ndarray) -> Correspondences:
        values = interpolate_field(self.field, self.image_size, points).astype(np.float64)
        positions, validity, jacobians, directions = np.split(values, [2, 3, 7], axis=1)
        is_valid = (validity[:, 0] > 0.5) & is_inside_image(points, self.image_size)
        return Correspondences(positions, is_valid, jacobians.reshape(-1, 2, 2), directions)


def _interpolate_matches(points0: np.ndarray, points1: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Return the (H, W, 2) positions in view 1 of all pixels of view 0.

    They are one affine map plus residuals that are interpolated by inverse distance weighting.
    """
    step = -(-len(points0) // MAX_INTERPOLATED_POINTS)
    points0 = points0[::step]
    points1 = points1[::step]
    design = np.c_[points0, np.ones(len(points0))]
    affine = np.linalg.lstsq(design, points1, rcond=None)[0]
    nodes = make_grid_nodes(image_size, INTERPOLATION_STRIDE)
    x, y = nodes.reshape(-1, 2, 1).swapaxes(0, 1)
    weights = 1 / np.square((x - points0[:, 0]) ** 2 + (y - points0[:, 1]) ** 2 + INTERPOLATION_STRIDE**2)
    residuals = weights @ (points1 - design @ affine) / weights.sum(1, keepdims=True)
    positions = nodes @ affine[:2] + affine[2] + residuals.reshape(nodes.shape)
    return interpolate_field(positions.astype(np.float32), image_size, make_grid_nodes(image_size, 1))


def _normalize_contrast(luminance: np.ndarray) -> np.ndarray:
    """Return a uint8 band-pass of log luminance with uniform local contrast."""
    log = np.log(luminance + np.float32(0.05))
    band = cv2.GaussianBlur(log, (0, 0), 0.7) - cv2.blur(log, (21, 21))
    contrast = np.sqrt(cv2.blur(band * band, (31, 31)).clip(0) + np.float32(0.02**2))
    return (128 + 45 * band / contrast).clip(0, 255).astype(np.uint8)


def _estimate_positions(image0: np.ndarray, image1: np.ndarray, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Return the (rows, columns, 2) positions in view 1 of the grid nodes of view 0."""
    image_size = image0.shape[::-1]
    initial = np.ascontiguousarray(_interpolate_matches(points0, points1, image_size))
    warped = cv2.remap(image1, initial, None, cv2.INTER_LINEAR, borderValue=128)
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    optical_flow.setPatchStride(4)
    optical_flow.setVariationalRefinementIterations(2)
    nodes = make_grid_nodes(image_size, FLOW_STRIDE)
    displacements = interpolate_field(optical_flow.calc(image0, warped, None), image_size, nodes)
    return interpolate_field(initial, image_size, nodes + displacements)


def compute_epipolar_errors(
    view0: PosedView, view1: PosedView, points0: np.ndarray, points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Measure how far points of view 1 lie from the epipolar curves of points of view 0.

    Args:
        view0: The view of `points0`.
        view1: The view of `points1`.
        points0: (..., 2) pixel positions.
        points1: (..., 2) pixel positions.

    Returns:
        The (...) signed distances in pixels of view 1, and the curves' (..., 2) unit normals.
    """
    rotation = view1.camera_from_world[:, :3] @ view0.camera_from_world[:, :3].T
    baseline = view1.camera_from_world[:, 3] - rotation @ view0.camera_from_world[:, 3]
    planes = np.cross(baseline, view0.compute_rays(points0) @ rotation.T)

    def compute_residuals(dx: float, dy: float) -> np.ndarray:
        return (view1.compute_rays(points1 + np.array([dx, dy])) * planes).sum(-1)

    differences = [compute_residuals(dx, dy) - compute_residuals(-dx, -dy) for dx, dy in ((0.5, 0), (0, 0.5))]
    slopes = np.hypot(*differences) + 1e-30
    return compute_residuals(0, 0) / slopes, np.stack(differences, -1) / slopes[..., None]


def _verify_flow(view0: PosedView, view1: PosedView, forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    nodes = make_grid_nodes(view0.size, FLOW_STRIDE)
    cycle_errors = np.linalg.norm(interpolate_field(backward, view1.size, forward) - nodes, axis=2)
    epipolar_errors, normals = compute_epipolar_errors(view0, view1, nodes, forward)
    is_on_line = (np.abs(epipolar_errors) < MAX_EPIPOLAR_ERROR) & is_inside_image(forward, view1.size)
    positions = forward - np.where(is_on_line, epipolar_errors, 0)[..., None] * normals
    by_y, by_x = np.gradient(positions, nodes[:, 0, 1], nodes[0, :, 0], axis=(0, 1))
    jacobians = np.stack([by_x, by_y], 3).reshape(*nodes.shape[:2], 4).astype(np.float32)
    # The median keeps a depth edge out of its neighbors' Jacobians.
    jacobians = cv2.medianBlur(jacobians, 5)
    is_valid = is_on_line & (cycle_errors < MAX_CYCLE_ERROR)
    return np.dstack([positions, is_valid, jacobians, -normals[..., 1], normals[..., 0]]).astype(np.float32)


def estimate_flows(
    view0: PosedView, view1: PosedView, luminance0: np.ndarray, luminance1: np.ndarray
) -> tuple[DenseFlow, DenseFlow]:
    """Estimate and verify the flow between two views that share 3D points.

    Args:
        view0: Pose and observations of the first view.
        view1: Pose and observations of the second view.
        luminance0: (H, W) normalized luminance of `view0.size`.
        luminance1: (H, W) normalized luminance of `view1.size`.

    Returns:
        The flow from view 0 to view 1, and the flow from view 1 to view 0.
    """
    points0, points1 = view0.find_shared_points(view1)
    image0 = _normalize_contrast(luminance0)
    image1 = _normalize_contrast(luminance1)
    forward = _estimate_positions(image0, image1, points0, points1)
    backward = _estimate_positions(image1, image0, points1, points0)
    return (
        DenseFlow(_verify_flow(view0, view1, forward, backward), view0.size),
        DenseFlow(_verify_flow(view1, view0, backward, forward), view1.size),
    )
