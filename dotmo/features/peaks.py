"""Local maxima of response maps, with subpixel refinement."""

import cv2
import numpy as np

from dotmo.features.keypoints import Keypoint

MAX_PEAKS = 4000


def find_peaks(responses: np.ndarray, threshold: float, window_size: int = 3) -> list[tuple[list[float], float]]:
    """Find local maxima, and refine their positions with a parabola along each axis.

    Args:
        responses: (H, W) map, or (L, H, W) scale space. The outermost samples of each axis are excluded.
        threshold: Exclusive lower bound on a maximum's value.
        window_size: Side length of the spatial neighborhood, in samples.

    Returns:
        The position, in the axis order of `responses`, and the value of at most `MAX_PEAKS` maxima, strongest first.
    """
    planes = responses.reshape(-1, *responses.shape[-2:])
    dilated = np.stack([cv2.dilate(plane, np.ones((window_size, window_size))) for plane in planes])
    dilated = dilated[0] if responses.ndim == 2 else np.maximum.reduce([dilated[:-2], dilated[1:-1], dilated[2:]])
    interior = responses[(slice(1, -1),) * responses.ndim]
    indices = np.argwhere((interior >= dilated[..., 1:-1, 1:-1]) & (interior > threshold)) + 1
    indices = indices[np.argsort(-responses[tuple(indices.T)])[:MAX_PEAKS]]
    values = responses[tuple(indices.T)]
    positions = indices.astype(float)
    for axis, step in enumerate(np.eye(responses.ndim, dtype=int)):
        previous_values = responses[tuple((indices - step).T)]
        next_values = responses[tuple((indices + step).T)]
        curvatures = 2 * values - previous_values - next_values
        positions[:, axis] += (next_values - previous_values) / (2 * curvatures + 1e-12)
    return list(zip(positions.tolist(), values.tolist()))


def find_fixed_size_keypoints(responses: np.ndarray, threshold: float, size: float) -> list[Keypoint]:
    """Return the maxima within 5×5 pixels of an (H, W) map as keypoints, for detectors that estimate no scale."""
    return [Keypoint((x, y), size, value) for (y, x), value in find_peaks(responses, threshold, 5)]
