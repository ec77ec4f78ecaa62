"""Visualization of matches."""

import cv2
import numpy as np

CORRECT_COLOR = (255, 215, 0)
INCORRECT_COLOR = (230, 40, 40)
MAX_DRAWN_MATCHES = 150


def draw_matches(
    images: list[np.ndarray], points0: np.ndarray, points1: np.ndarray, is_correct: np.ndarray, title: str
) -> np.ndarray:
    """Draw two images side by side, with yellow lines for correct matches and red lines for incorrect ones.

    Args:
        images: Two uint8 (H, W) gray images, whose sizes may differ.
        points0: (N, 2) matched points of the first image, in pixels.
        points1: (N, 2) matched points of the second image.
        is_correct: bool (N,).
        title: Text above the images.

    Returns:
        A uint8 RGB image with at most `MAX_DRAWN_MATCHES` lines, sampled evenly from the matches.
    """
    height = max(len(image) for image in images)
    gray_canvas = np.hstack([np.pad(image, ((0, height - len(image)), (0, 0))) for image in images])
    canvas = cv2.cvtColor(gray_canvas, cv2.COLOR_GRAY2RGB)
    scale = max(1, round(canvas.shape[1] / 1400))
    offset = (images[0].shape[1], 0)
    for index in np.linspace(0, len(points0) - 1, min(len(points0), MAX_DRAWN_MATCHES)).astype(int):
        endpoints = np.rint([points0[index], points1[index] + offset]).astype(int).tolist()
        cv2.line(canvas, *endpoints, CORRECT_COLOR if is_correct[index] else INCORRECT_COLOR, scale, cv2.LINE_AA)
    banner = np.full((28 * scale, canvas.shape[1], 3), 255, np.uint8)
    cv2.putText(banner, title, (6, 20 * scale), cv2.FONT_HERSHEY_SIMPLEX, 0.6 * scale, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([banner, canvas])
