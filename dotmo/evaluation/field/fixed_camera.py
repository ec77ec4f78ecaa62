"""Detection of frames taken from one tripod position, whose correct matches do not move."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from pathlib import Path

import cv2
import numpy as np

from dotmo.data.alignment import MIN_PEAK_SIGNIFICANCE, compute_edge_spectrum
from dotmo.data.scenes import read_relative
from dotmo.evaluation.field.extractors import extract_opencv_sift
from dotmo.evaluation.field.frame_warp import CROP_MARGIN
from dotmo.evaluation.field.matching import MIN_MATCH_DISPLACEMENT, match_sift
from dotmo.evaluation.protocol import encode_srgb_255

ANALYSIS_SIZE = 1024
MIN_TILE_SIZE = 16
TILES_PER_SIDE = 3
MIN_STATIONARY_TILES = 4  # More than one row, which a watermark or a car's hood can fill.
MIN_SUBJECT_INLIERS = 20
MIN_SUBJECT_FRACTION = 0.2  # Of all matches of a pair.


def _compute_tile_spectra(frame: np.ndarray) -> list[np.ndarray]:
    """The margins are excluded, since captions and borders are stationary whatever the camera does."""
    margin_y, margin_x = (round(CROP_MARGIN * length) for length in frame.shape)
    interior = frame[margin_y : frame.shape[0] - margin_y, margin_x : frame.shape[1] - margin_x]
    if min(interior.shape) < TILES_PER_SIDE * MIN_TILE_SIZE:
        return []
    rows = np.array_split(interior, TILES_PER_SIDE)
    return [compute_edge_spectrum(tile) for row in rows for tile in np.array_split(row, TILES_PER_SIDE, axis=1)]


def _is_stationary_pair(spectra0: list[np.ndarray], spectra1: list[np.ndarray], max_shift: float) -> bool:
    """By phase correlation: enough tiles peak at zero shift, and none has a clear peak elsewhere."""
    stationary_count = 0
    for spectrum0, spectrum1 in zip(spectra0, spectra1):
        correlation = np.fft.fftshift(np.fft.ifft2(spectrum0 * spectrum1.conj()).real)
        correlation = cv2.GaussianBlur(correlation, (0, 0), 1.0)
        peak = np.unravel_index(correlation.argmax(), correlation.shape)
        if np.linalg.norm(np.array(peak) - np.array(correlation.shape) // 2) <= max_shift:
            stationary_count += 1
        elif correlation.max() > MIN_PEAK_SIGNIFICANCE * correlation.std():
            return False
    return stationary_count >= MIN_STATIONARY_TILES


def _has_moving_subject(frames: Sequence[np.ndarray]) -> bool:
    """Whether consecutive frames show a rigid motion before the stationary backdrop, as of a turntable."""
    exposed_frames = (encode_srgb_255(frame / max(np.quantile(frame, 0.98), 1e-6)) for frame in frames)
    for features in pairwise(extract_opencv_sift(frame.round().astype(np.uint8)) for frame in exposed_frames):
        points0, points1 = match_sift(*features)
        total_match_count = len(match_sift(*features, min_displacement=-1)[0])
        min_inliers = max(MIN_SUBJECT_INLIERS, MIN_SUBJECT_FRACTION * total_match_count)
        if len(points0) >= min_inliers:
            _, is_inlier = cv2.findFundamentalMat(points0, points1, cv2.FM_RANSAC, 1.0)
            if is_inlier is not None and is_inlier.sum() >= min_inliers:
                return True
    return False


def label_camera_poses(paths: Sequence[Path]) -> list[int]:
    """Group images by the camera's pose relative to the subject. The result depends on no operator.

    Args:
        paths: The images of one set, in capture order.

    Returns:
        One label per image. Images share a label if a chain of pixel-aligned pairs connects them.
    """
    frames, scalings, _ = zip(*(read_relative(path, ANALYSIS_SIZE) for path in paths))
    spectra = [_compute_tile_spectra(frame) for frame in frames]
    labels = np.arange(len(paths))
    for index0, index1 in combinations(range(len(paths)), 2):
        scale = scalings[index0][0, 0]
        has_same_size = frames[index0].shape == frames[index1].shape and scale == scalings[index1][0, 0]
        if labels[index0] == labels[index1] or not has_same_size:
            continue
        if _is_stationary_pair(spectra[index0], spectra[index1], MIN_MATCH_DISPLACEMENT * scale):
            labels[labels == labels[index1]] = labels[index0]
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        if len(indices) > 1 and _has_moving_subject([frames[index] for index in indices]):
            labels[indices] = indices
    return labels.tolist()
