"""Detectors that OpenCV lacks, or for which it reports no response."""

import cv2
import numpy as np
import torch
from kornia.feature import hessian_response

from dotmo.features.keypoints import Keypoint
from dotmo.features.opencv import Keypoints
from dotmo.features.peaks import find_fixed_size_keypoints, find_peaks
from dotmo.filters import blur_stack

SIGMAS = tuple(1.2 * 2 ** (scale_level / 3) for scale_level in range(11))
SUSAN_GEOMETRIC_THRESHOLD = 37 / 2  # Half of the pixels of the circular mask.


def _build_scale_space(image: np.ndarray) -> torch.Tensor:
    return torch.cat(blur_stack(torch.from_numpy(image)[None, None] / 255, SIGMAS))


def _find_scale_space_maxima(responses: np.ndarray, threshold: float) -> list[Keypoint]:
    peaks = find_peaks(responses, threshold)
    return [Keypoint((x, y), 2 * SIGMAS[0] * 2 ** (scale_level / 3), value) for (scale_level, y, x), value in peaks]


def detect_iidog(image: np.ndarray, threshold: float) -> Keypoints:
    """Detect illumination-invariant DoG extrema (Vonikakis et al. 2013).

    In dark areas, the difference of two Gaussians is divided by their sum.

    Args:
        image: uint8 (H, W) image.
        threshold: Minimum response, for intensities in [0, 1].

    Returns:
        Keypoints without orientations.
    """
    scale_space = _build_scale_space(image)[:, 0].numpy()
    center, surround = scale_space[:-1], scale_space[1:]
    return _find_scale_space_maxima(np.abs(center - surround) / (center + surround).clip(1 / 255, 1), threshold)


def detect_hessian(image: np.ndarray, threshold: float) -> Keypoints:
    """Detect scale-space maxima of the scale-normalized determinant of the Hessian.

    Args:
        image: uint8 (H, W) image.
        threshold: Minimum response, for intensities in [0, 1].

    Returns:
        Keypoints without orientations.
    """
    responses = hessian_response(_build_scale_space(image), sigmas=torch.tensor(SIGMAS))
    return _find_scale_space_maxima(responses[:, 0].numpy(), threshold)


def detect_mser(image: np.ndarray, delta: int) -> Keypoints:
    """Detect maximally stable extremal regions with OpenCV.

    Args:
        image: uint8 (H, W) image.
        delta: MSER's threshold step, in gray values.

    Returns:
        One circular keypoint per region. OpenCV reports no response, so it is the contrast to the bounding box.
    """
    keypoints = {}
    for pixels, (x, y, width, height) in zip(*cv2.MSER_create(delta=delta, min_area=20).detectRegions(image)):
        box = image[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]
        contrast = abs(float(image[pixels[:, 1], pixels[:, 0]].mean() - box.mean()))
        size = np.sqrt(len(pixels) / np.pi)
        center = pixels.mean(0)
        bucket = (*(center / 3).round(), round(np.log2(size)))  # Nested regions are near duplicates.
        keypoints[bucket] = cv2.KeyPoint(*center.tolist(), float(size), -1, contrast)
    return list(keypoints.values())


def compute_susan_response(image: np.ndarray, threshold: float) -> np.ndarray:
    """Compute the SUSAN corner response (Smith and Brady 1997).

    A pixel's USAN is the part of a 37-pixel disk around it that has a similar intensity.

    Args:
        image: uint8 (H, W) image.
        threshold: Brightness threshold for similarity, in gray values.

    Returns:
        float32 (H, W): half of the disk's area minus the USAN's area at corners, and 0 elsewhere.
    """
    height, width = image.shape
    padded = np.pad(image, 3, "reflect")
    similarity_table = np.exp(-((np.arange(256) / threshold) ** 6)).astype(np.float32)
    area = np.zeros((height, width), np.float32)
    moment = np.zeros((2, height, width), np.float32)
    for y, x in np.argwhere(np.hypot(*np.mgrid[-3:4, -3:4]) < 3.4).tolist():
        similarity = cv2.LUT(cv2.absdiff(image, padded[y : y + height, x : x + width]), similarity_table)
        area += similarity
        moment += similarity * np.array([y - 3, x - 3], np.float32)[:, None, None]
    # Lines and noise have a small USAN too. At a corner, its centroid is also off center, and it is contiguous.
    moment_norm = np.hypot(*moment)
    corners = np.argwhere((area < SUSAN_GEOMETRIC_THRESHOLD) & (moment_norm > area * 0.5**0.5))
    for distance in (1, 2, 3):
        rows, columns = corners.T
        offsets = (distance * moment[:, rows, columns] / moment_norm[rows, columns]).T.round().astype(int)
        neighbors = padded[tuple((corners + offsets + 3).T)]
        corners = corners[abs(neighbors.astype(int) - image[rows, columns]) < threshold]
    response = np.zeros_like(area)
    response[tuple(corners.T)] = SUSAN_GEOMETRIC_THRESHOLD - area[tuple(corners.T)]
    return response


def detect_susan(image: np.ndarray, threshold: float, size: float) -> Keypoints:
    """Return the maxima of `compute_susan_response` as keypoints with a diameter of `size` pixels."""
    return find_fixed_size_keypoints(compute_susan_response(image, threshold), 0, size)
