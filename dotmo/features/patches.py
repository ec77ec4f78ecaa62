"""Patch extraction, and estimation of a keypoint's affine shape and orientation from its patch."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from kornia.feature import PatchAffineShapeEstimator, PatchDominantGradientOrientation
from torch import Tensor

from dotmo.features.keypoints import replace_shapes, to_affine_frames

SIFT_PATCH_RADIUS = 6.0  # Half of the side length of SIFT's descriptor window, in units of sigma.


def extract_patches(image: np.ndarray, frames: np.ndarray, patch_size: int, radius: float) -> Tensor:
    """Sample square patches, each from the pyramid octave that avoids aliasing.

    Args:
        image: uint8 (H, W) image.
        frames: (N, 2, 3) affine maps from patch coordinates, in units of sigma, to image pixels.
        patch_size: Side length of a patch, in samples.
        radius: Half of the side length, in units of sigma.

    Returns:
        float32 (N, 1, patch_size, patch_size) in [0, 1].
    """
    step = 2 * radius / patch_size
    grid_to_patch = np.array([[step, 0, step / 2 - radius], [0, step, step / 2 - radius], [0, 0, 1]])
    octaves = np.log2(step * np.sqrt(np.abs(np.linalg.det(frames[:, :, :2])))).round().clip(0, 8).astype(int)
    pyramid = [image.astype(np.float32) / 255]
    while len(pyramid) <= octaves.max(initial=0):
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    patches = np.zeros((len(frames), 1, patch_size, patch_size), np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for patch, frame, octave in zip(patches, frames, octaves):
        grid_to_octave = frame @ grid_to_patch / 2**octave
        patch[0] = cv2.warpAffine(
            pyramid[octave], grid_to_octave, (patch_size, patch_size), flags=flags, borderMode=cv2.BORDER_REFLECT
        )
    return torch.from_numpy(patches)


def adapt_shapes(image: np.ndarray, keypoints: Sequence[cv2.KeyPoint], iterations: int) -> Sequence[cv2.KeyPoint]:
    """Adapt each keypoint's affine shape until its second moment matrix is isotropic (Baumberg 2000).

    Args:
        image: uint8 (H, W) image.
        keypoints: Circular keypoints.
        iterations: Number of updates.

    Returns:
        Copies of the keypoints with affine shapes and without orientations. Positions and sizes are unchanged.
    """
    shapes = np.tile(np.eye(2), (len(keypoints), 1, 1))
    for _ in range(iterations):
        patches = extract_patches(image, to_affine_frames(replace_shapes(keypoints, shapes)), 19, 4.5)
        ellipses = PatchAffineShapeEstimator(19)(patches)[:, 0].numpy()
        eigenvalues, eigenvectors = np.linalg.eigh(ellipses[:, [[0, 1], [1, 2]]])
        axis_scales = (eigenvalues[:, ::-1] / eigenvalues).clip(1 / 9, 9) ** 0.25
        shapes = shapes @ (eigenvectors * axis_scales[:, None] @ eigenvectors.transpose(0, 2, 1))
    return replace_shapes(keypoints, shapes)


def to_opencv_angle(radians: float) -> float:
    """Convert kornia's counterclockwise radians to OpenCV's clockwise degrees in [0, 360)."""
    return np.degrees(-radians) % 360


def assign_orientations(image: np.ndarray, keypoints: Sequence[cv2.KeyPoint]) -> None:
    """Set the dominant gradient orientation, in place, on each keypoint that has no orientation."""
    unoriented = [keypoint for keypoint in keypoints if keypoint.angle < 0]
    if unoriented:
        patches = extract_patches(cv2.GaussianBlur(image, (0, 0), 1.0), to_affine_frames(unoriented), 19, 4.5)
        for keypoint, angle in zip(unoriented, PatchDominantGradientOrientation(19)(patches).tolist()):
            keypoint.angle = to_opencv_angle(angle)
