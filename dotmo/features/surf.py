"""SURF's detector and 64-d descriptor (Bay, Ess, Tuytelaars and Van Gool 2008), which OpenCV's wheels omit."""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.features.keypoints import Keypoint, to_affine_frames
from dotmo.features.opencv import Keypoints
from dotmo.features.patches import extract_patches
from dotmo.features.peaks import find_peaks

OCTAVE_COUNT = 4
LEVELS_PER_OCTAVE = 4


def compute_box_hessian(integral: np.ndarray, lobe_size: int, stride: int) -> np.ndarray:
    """Approximate the determinant of the Hessian with box filters that are 3 lobes wide.

    Derivatives are in gray values per lobe area, which is OpenCV's scale for Dxx and Dyy.

    Args:
        integral: (H + 1, W + 1) integral image.
        lobe_size: Width of one lobe in pixels. It is odd.
        stride: Sampling step in pixels.

    Returns:
        float32 (ceil(H / stride), ceil(W / stride)), which is 0 where the filters extend beyond the image.
    """
    lobe_radius = lobe_size // 2
    filter_radius = 3 * lobe_size // 2
    height, width = integral.shape[0] - 1, integral.shape[1] - 1
    rows = np.arange(0, height, stride)
    columns = np.arange(0, width, stride)
    response = np.zeros((len(rows), len(columns)), np.float32)
    is_valid_row = (rows >= filter_radius) & (rows < height - filter_radius)
    is_valid_column = (columns >= filter_radius) & (columns < width - filter_radius)
    if not is_valid_row.any() or not is_valid_column.any():
        return response
    rows = rows[is_valid_row]
    columns = columns[is_valid_column]

    def sample_integral(dy: int, dx: int) -> np.ndarray:
        return integral[rows[0] + dy : rows[-1] + dy + 1 : stride, columns[0] + dx : columns[-1] + dx + 1 : stride]

    def sum_box(y_range: tuple[int, int], x_range: tuple[int, int]) -> np.ndarray:
        """Both ranges are inclusive offsets from each sampled pixel."""
        top, bottom = y_range[0], y_range[1] + 1
        left, right = x_range[0], x_range[1] + 1
        return (
            sample_integral(bottom, right)
            - sample_integral(top, right)
            - sample_integral(bottom, left)
            + sample_integral(top, left)
        )

    transverse = (1 - lobe_size, lobe_size - 1)
    all_lobes = (-filter_radius, filter_radius)
    center_lobe = (-lobe_radius, lobe_radius)
    negative = (-lobe_size, -1)
    positive = (1, lobe_size)
    dxx = sum_box(transverse, all_lobes) - 3 * sum_box(transverse, center_lobe)
    dyy = sum_box(all_lobes, transverse) - 3 * sum_box(center_lobe, transverse)
    dxy = sum_box(negative, negative) + sum_box(positive, positive)
    dxy = dxy - sum_box(negative, positive) - sum_box(positive, negative)
    lobe_area = lobe_size * (2 * lobe_size - 1)
    response[np.ix_(is_valid_row, is_valid_column)] = (dxx * dyy - (0.9 * dxy) ** 2) / lobe_area**2
    return response


def detect_fast_hessian(image: np.ndarray, threshold: float) -> Keypoints:
    """Detect SURF keypoints.

    The filters are 9, 15, 21 and 27 pixels wide in the first octave, 15, 27, 39 and 51 in the second, and so on.
    A width of 9 corresponds to sigma 1.2.

    Args:
        image: uint8 (H, W) image.
        threshold: Minimum response, on the scale of `compute_box_hessian`.

    Returns:
        Keypoints without orientations.
    """
    integral = cv2.integral(image, sdepth=cv2.CV_64F)
    keypoints = []
    for octave in range(OCTAVE_COUNT):
        stride = 2**octave
        lobe_sizes = [2 * stride * (scale_level + 1) + 1 for scale_level in range(LEVELS_PER_OCTAVE)]
        responses = np.stack([compute_box_hessian(integral, lobe_size, stride) for lobe_size in lobe_sizes])
        keypoints += [
            Keypoint((stride * x, stride * y), 0.8 * (2 * stride * (scale_level + 1) + 1), value)
            for (scale_level, y, x), value in find_peaks(responses, threshold)
        ]
    return keypoints


def _compute_haar_responses(patches: Tensor, wavelet_size: int) -> Tensor:
    """Return the (N, 2, H, W) responses in x and y of Haar wavelets that are `wavelet_size` samples wide."""
    signs = torch.arange(wavelet_size).ge(wavelet_size // 2).float().mul(2).sub(1).expand(wavelet_size, wavelet_size)
    return F.conv2d(patches, torch.stack([signs, signs.T])[:, None])


def _compute_squared_radii(size: int) -> Tensor:
    offsets = torch.arange(size) - (size - 1) / 2
    return offsets[:, None] ** 2 + offsets**2


def _estimate_orientations(patches: Tensor) -> Tensor:
    """Return the angle of the longest sum of responses within a sliding 60° sector, over a disk of radius 6s."""
    squared_radii = _compute_squared_radii(13)
    responses = _compute_haar_responses(patches, 4) * torch.exp(-squared_radii / (2 * 2.0**2)) * (squared_radii <= 36)
    responses = responses.flatten(2)
    sector_angles = torch.arange(72) * (2 * math.pi / 72)
    response_angles = torch.atan2(responses[:, 1], responses[:, 0])
    is_in_sector = torch.cos(response_angles[..., None] - sector_angles) > math.cos(math.pi / 6)
    sector_sums = responses @ is_in_sector.float()
    dominant_sums = sector_sums[torch.arange(len(sector_sums)), :, sector_sums.norm(dim=1).argmax(1)]
    return torch.atan2(dominant_sums[:, 1], dominant_sums[:, 0])


def describe_surf(image: np.ndarray, keypoints: Keypoints, detector: str) -> tuple[Keypoints, np.ndarray]:
    """Compute SURF descriptors. The scale s is the keypoint's sigma, and SURF estimates its own orientation.

    Args:
        image: uint8 (H, W) image.
        keypoints: N keypoints.
        detector: Unused. It is part of the signature of all descriptors.

    Returns:
        `keypoints`, and their L2-normalized (N, 64) descriptors.
    """
    frames = to_affine_frames(keypoints)
    angles = _estimate_orientations(extract_patches(image, frames, 16, 8))
    rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    frames[:, :, :2] = frames[:, :, :2] @ rotations.numpy()
    # Sampled at s/2 and averaged, so that each wavelet integrates its whole area.
    patches = F.avg_pool2d(extract_patches(image, frames, 42, 10.5), 2)
    responses = _compute_haar_responses(patches, 2) * torch.exp(-_compute_squared_radii(20) / (2 * 3.3**2))
    cells = F.avg_pool2d(torch.cat([responses, responses.abs()], 1), 5)
    return keypoints, F.normalize(cells.flatten(1)).numpy()
