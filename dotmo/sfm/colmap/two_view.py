"""SIFT extraction and two-view verification with pycolmap. Call these functions only through `call_worker`."""

import numpy as np
import pycolmap


def get_build_info() -> str:
    """Return pycolmap's version and whether it has CUDA support."""
    return f"{pycolmap.__version__} cuda={pycolmap.has_cuda}"


def extract_sift(image: np.ndarray, max_features: int = 8192) -> dict[str, np.ndarray]:
    """Extract the features that `colmap feature_extractor` finds in a file with these pixels.

    Args:
        image: uint8 gray or RGB pixels.
        max_features: COLMAP's `max_num_features`.

    Returns:
        `points`, (N, 2) in pixels with the first pixel's center at (0, 0), and `descriptors`, uint8 (N, 128).
    """
    options = pycolmap.FeatureExtractionOptions(num_threads=1)
    options.sift.max_num_features = max_features
    bitmap = pycolmap.Bitmap.from_array(image).clone_as_grey()
    bitmap.thumbnail(options.eff_max_image_size())
    keypoints, descriptors = pycolmap.FeatureExtractor.create(options).extract(bitmap)
    scale = image.shape[1] / bitmap.width, image.shape[0] / bitmap.height
    # COLMAP's origin is the first pixel's corner.
    points = np.array([(keypoint.x, keypoint.y) for keypoint in keypoints]).reshape(-1, 2) * scale - 0.5
    return {"points": points, "descriptors": np.asarray(descriptors.data, np.uint8).reshape(-1, 128)}


def find_epipolar_inliers(points0: np.ndarray, points1: np.ndarray, max_error: float) -> np.ndarray:
    """Estimate a fundamental matrix with COLMAP's RANSAC.

    Args:
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.
        max_error: Inlier threshold in pixels.

    Returns:
        bool (N,) inlier mask. It is all False if the estimation fails.
    """
    options = pycolmap.RANSACOptions(max_error=max_error, min_num_trials=500, max_num_trials=10_000, random_seed=0)
    estimate = pycolmap.estimate_fundamental_matrix(points0, points1, options)
    return np.asarray(estimate["inlier_mask"], bool) if estimate else np.zeros(len(points0), bool)
