"""Aligns the frames of a hand-held bracket by homographies.

OpenCV's AlignMTB finds only integer translations, and its ECC is biased by moving objects.
"""

import math
from itertools import pairwise

import cv2
import numpy as np

from dotmo.errors import InputError
from dotmo.pipeline.brackets.frames import CLIPPING_END, BracketFrame, format_frame_message

MAX_PREVIEW_SIDE = 2048  # Hundreds of corners determine a homography to a small fraction of a preview pixel.
TRACKING_PASSES = ((5, 3.0), (2, 1.0), (0, 0.5))  # The tracker's top pyramid level, and the inlier threshold in pixels.
MIN_INLIER_COUNT = 12
MIN_INLIER_FRACTION = 0.1
MIN_TRACKING_SIDE = 16  # In a thinner preview the corners are nearly collinear and determine no homography.
THUMBNAIL_SIZE = (32, 32)


def _create_preview(frame: BracketFrame, stride: int) -> np.ndarray:
    """Return a gray float32 image, downsampled by `stride`, in which white is 1."""
    fy, fx = (1 / min(stride, side) for side in frame.codes.shape[:2])
    codes = np.atleast_3d(cv2.resize(frame.codes, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA))
    channel_count = codes.shape[2]
    return cv2.transform(codes.astype(np.float32), np.full((1, channel_count), 1 / channel_count / frame.white_code))


def _match_histograms(dark: np.ndarray, bright: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map `bright` to the histogram of `dark`, which needs no tone curve, and clip both where `bright` clips."""
    steps = np.linspace(0, 1, 256)
    dark_quantiles, bright_quantiles = (np.quantile(image[::4, ::4], steps) for image in (dark, bright))
    max_value = np.interp(CLIPPING_END, bright_quantiles, dark_quantiles)
    lookup_table = np.interp(steps, bright_quantiles, dark_quantiles).clip(0, max_value).astype(np.float32)
    return dark.clip(0, np.float32(max_value)), cv2.LUT(cv2.convertScaleAbs(bright, alpha=255), lookup_table)


def _estimate_homography(dark: np.ndarray, bright: np.ndarray) -> np.ndarray | None:
    """Return the homography from `bright` to `dark`, or None if too few tracked corners are inliers."""
    if min(bright.shape) < MIN_TRACKING_SIDE:
        return None
    gain = 255 / max(float(dark.max()), 1e-3)
    dark, bright = (cv2.convertScaleAbs(cv2.GaussianBlur(image, (0, 0), 0.8), alpha=gain) for image in (dark, bright))
    corners = cv2.goodFeaturesToTrack(bright, 1000, 0.002, max(5, max(bright.shape) / 60), blockSize=7)
    if corners is None:
        return None
    min_track_count = max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(corners))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    homography = np.eye(3)
    for max_level, inlier_threshold in TRACKING_PASSES:
        warped = cv2.warpPerspective(dark, homography, dark.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(bright, warped, corners, None, maxLevel=max_level)
        tracks = np.stack([corners, tracked_corners])[:, status > 0]
        for method in (cv2.RANSAC, cv2.LMEDS):  # LMedS tightens the threshold to the tracks' actual noise.
            if tracks.shape[1] < min_track_count:
                return None
            update, inlier_mask = cv2.findHomography(*tracks, method, inlier_threshold)
            if update is None:
                return None
            tracks = tracks[:, inlier_mask.ravel() > 0]
        homography = homography @ update
    return homography


def _are_different_views(dark: np.ndarray, bright: np.ndarray) -> bool:
    """A textureless or black frame has no corners to track, but is still consistent with its neighbor."""
    dark, bright = (cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for image in (dark, bright))
    return bool((dark - bright).std() > max(0.3 * bright.std(), 0.005))


def align_frames(frames: list[BracketFrame], reference_index: int) -> list[str]:
    """Set each frame's `reference_to_frame`, by chaining adjacent exposures, which have the most detail in common.

    Args:
        frames: Frames of one view, darkest first. Frames of different views raise InputError.
        reference_index: Index of the frame whose pixel grid the merged image gets.

    Returns:
        A warning for each pair that could not be aligned.
    """
    stride = math.ceil(max(frames[0].codes.shape) / MAX_PREVIEW_SIDE)
    preview_to_frame = np.array([[stride, 0, (stride - 1) / 2], [0, stride, (stride - 1) / 2], [0, 0, 1]])
    previews = [_create_preview(frame, stride) for frame in frames]
    warnings = []
    to_darkest = [np.eye(3)]
    for frame_pair, preview_pair in zip(pairwise(frames), pairwise(previews)):
        dark, bright = _match_histograms(*preview_pair)
        if (homography := _estimate_homography(dark, bright)) is None:
            if _are_different_views(dark, bright):
                message = "not one view; check --brackets, and look for a missing or extra file before these"
                raise InputError(format_frame_message(frame_pair, message))
            warnings.append(format_frame_message(frame_pair, "too little detail in common to align; merged unaligned"))
            homography = np.eye(3)
        to_darkest.append(to_darkest[-1] @ preview_to_frame @ homography @ np.linalg.inv(preview_to_frame))
    for frame, homography in zip(frames, to_darkest):
        frame.reference_to_frame = np.linalg.inv(homography) @ to_darkest[reference_index]
    return warnings
