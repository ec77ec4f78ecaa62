"""Random homographies and warps. Frames are warped before tone mapping, so pixel-grid artifacts cannot match."""

from dataclasses import dataclass

import cv2
import numpy as np

from dotmo.geometry.homography import jacobians, project, translation

BORDER = 8  # Keypoints within this many pixels of the valid area's boundary are not used.
PIXEL_BLUR = 0.45  # Gaussian sigma of a sharp image, in its own pixels.


@dataclass(frozen=True)
class Motion:
    """A distribution of homographies. Each parameter is sampled uniformly between its negative and its value.

    Attributes:
        degrees: Rotation in degrees.
        log_scale: Natural logarithm of the scale.
        shift: Translation along each axis, in pixels.
        tilt: Perspective, as the relative change of scale from the center to an edge.
    """

    degrees: float = 10.0
    log_scale: float = 0.15
    shift: float = 12.0
    tilt: float = 0.0

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Sample a (3, 3) homography about the center of a frame of `size` (width, height)."""
        center = np.array(size) / 2
        angle = rng.uniform(-self.degrees, self.degrees)
        scale = np.exp(rng.uniform(-self.log_scale, self.log_scale))
        homography = np.vstack([cv2.getRotationMatrix2D(tuple(center), angle, scale), [0, 0, 1]])
        homography[:2, 2] += rng.uniform(-self.shift, self.shift, 2)
        if self.tilt:
            perspective = np.eye(3)
            perspective[2, :2] = rng.uniform(-self.tilt, self.tilt, 2) / center.max()
            homography = translation(center) @ perspective @ translation(-center) @ homography
        return homography


@dataclass
class View:
    """A warped frame.

    Attributes:
        luma: (H, W) linear luminance.
        view_to_scene: (3, 3) homography from the view's pixels to the scene's coordinates.
        valid: (H, W) uint8; nonzero where keypoints may lie.
        level: Reference luminance. `level * luma` is in the file's units.
    """

    luma: np.ndarray
    view_to_scene: np.ndarray
    valid: np.ndarray
    level: float = 1.0


def is_visible(points: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, 2) `points` lies on a nonzero pixel of the (H, W) mask `valid`."""
    x, y = np.nan_to_num(points).clip(-1, 2**30).round().astype(int).T
    inside = (x >= 0) & (y >= 0) & (x < valid.shape[1]) & (y < valid.shape[0])
    inside[inside] = valid[y[inside], x[inside]] > 0
    return inside


def warp(
    luma: np.ndarray, homography: np.ndarray, size: tuple[int, int] | None = None, mask: np.ndarray | None = None
) -> View:
    """Warp an image without antialiasing, which suits homographies with a scale near 1.

    Args:
        luma: (H, W) linear luminance.
        homography: (3, 3), from input to output pixels.
        size: (width, height) of the output. None keeps the input's.
        mask: (H, W) uint8. The output is invalid where it is 0.

    Returns:
        The view, with the input's pixels as its scene coordinates.
    """
    size = size or (luma.shape[1], luma.shape[0])
    offset = np.float32(0.02 * np.minimum(luma, 1e3).mean() + 1e-12)  # Log values limit ringing at highlights.
    log = cv2.warpPerspective(
        np.log(luma + offset), homography, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101
    )
    mask = np.ones(luma.shape, np.uint8) if mask is None else mask
    inside = cv2.warpPerspective(mask, homography, size, flags=cv2.INTER_NEAREST)
    valid = cv2.erode(inside, np.ones((2 * BORDER + 1,) * 2, np.uint8), borderValue=0)
    return View((np.exp(log) - offset).clip(0), np.linalg.inv(homography), valid)


def resample(luma: np.ndarray, homography: np.ndarray, size: tuple[int, int], mask: np.ndarray | None = None) -> View:
    """Like `warp`, but reads only the visible region, and antialiases in linear light as a camera does."""
    inverse = np.linalg.inv(homography)
    corners = project(inverse, np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size)
    downsampling = np.sqrt(np.abs(np.linalg.det(jacobians(inverse, np.array([size]) / 2)[0])))
    top_left = (corners.min(0) - 4 * downsampling - 4).clip(0, np.array(luma.shape[::-1]) - 1).astype(int)
    bottom_right = np.maximum(corners.max(0) + 4 * downsampling + 4, top_left + 1).astype(int)
    region = np.s_[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]]
    filtered = luma[region]
    if downsampling > 1.01:
        filtered = cv2.GaussianBlur(filtered, (0, 0), PIXEL_BLUR * np.sqrt(downsampling**2 - 1))
    view = warp(filtered, homography @ translation(top_left), size, None if mask is None else mask[region])
    return View(view.luma, inverse, view.valid)
