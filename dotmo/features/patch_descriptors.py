"""Variants of SIFT that are computed from patches."""

import numpy as np
import torch
import torch.nn.functional as F

from dotmo.features.keypoints import to_affine_frames
from dotmo.features.opencv import Keypoints
from dotmo.features.patches import SIFT_PATCH_RADIUS, extract_patches
from dotmo.filters import central_differences
from dotmo.guidance.patch_sift import sift_cells


@torch.no_grad()
def describe_dsp_sift(image: np.ndarray, keypoints: Keypoints, detector: str) -> tuple[Keypoints, np.ndarray]:
    """Compute DSP-SIFT (Dong and Soatto 2015), which pools SIFT's histograms over domain sizes before normalizing.

    Args:
        image: uint8 (H, W) image.
        keypoints: N oriented keypoints.
        detector: Unused. It is part of the signature of all descriptors.

    Returns:
        `keypoints`, and their L2-normalized (N, 128) descriptors.
    """
    frames = to_affine_frames(keypoints)
    radii = SIFT_PATCH_RADIUS * np.geomspace(0.6, 2, 6)
    histograms = sum(sift_cells(extract_patches(image, frames, 16, radius)[:, 0]) for radius in radii)
    return keypoints, F.normalize(F.normalize(torch.as_tensor(histograms)).clamp_max(0.2)).numpy()


def describe_gradients(image: np.ndarray, keypoints: Keypoints, detector: str) -> tuple[Keypoints, np.ndarray]:
    """Compute the gradient vectors that PCA-SIFT (Ke and Sukthankar 2004) projects.

    Args:
        image: uint8 (H, W) image.
        keypoints: N oriented keypoints.
        detector: Unused. It is part of the signature of all descriptors.

    Returns:
        `keypoints`, and the L2-normalized (N, 722) x and y gradients of their 19×19 patches.
    """
    patches = extract_patches(image, to_affine_frames(keypoints), 19, SIFT_PATCH_RADIUS)
    gradients = torch.cat(central_differences(patches), 1)
    return keypoints, F.normalize(gradients.flatten(1)).numpy()
