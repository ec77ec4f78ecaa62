"""Known homographies for a fixed camera's frames. Without them, lens dirt, noise and time stamps would match."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from dotmo.geometry.homography import translation
from dotmo.io.color import SRGB, encode_srgb, linearize

SCALES = (1.0, 0.85, 0.7, 0.5)
MAX_ROTATION_DEGREES = 6.0
MAX_SHIFT_PIXELS = 4.0
CROP_MARGIN = 0.1  # Fraction cropped from each edge, where webcams print their captions.


def encode_as_stored(linear: np.ndarray) -> np.ndarray:
    """Apply the sRGB curve to a linear image.

    Args:
        linear: (H, W, C) image as read from a file.

    Returns:
        The original uint8 values of an 8-bit sRGB file. For any other, float32 with white at 1 and no upper bound.
    """
    encoded = encode_srgb(np.nan_to_num(linear, posinf=1e30).clip(0)).astype(np.float32)
    rounded = (255 * encoded).round()
    is_8_bit = rounded.max() <= 255 and np.abs(255 * encoded - rounded).max() < 0.01
    return rounded.astype(np.uint8) if is_8_bit else encoded


def scale_stored_image(stored: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Downsample sRGB-encoded pixels by area averaging, as an image editor does.

    Args:
        stored: (H, W) or (H, W, C) pixels from `encode_as_stored`.
        scale: Factor in (0, 1].

    Returns:
        The linear (H', W', C) image, and the homography from the input's pixels to it.
    """
    scaled = cv2.resize(stored, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    scaling = translation(np.full(2, (scale - 1) / 2)) @ np.diag([scale, scale, 1])
    return linearize(np.atleast_3d(scaled).clip(0), SRGB), scaling


@dataclass(frozen=True)
class FrameWarp:
    """A rotation about the image center and a shift in pixels, followed by a crop and downsampling."""

    degrees: float
    shift: tuple[float, float]
    scale: float

    @classmethod
    def sample(cls, frame_index: int, rng: np.random.Generator) -> Self:
        """Sample a random rotation and shift. The scale cycles through `SCALES` with `frame_index`."""
        degrees = float(rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES))
        dx, dy = rng.uniform(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS, 2).tolist()
        return cls(degrees, (dx, dy), SCALES[frame_index % len(SCALES)])

    def apply(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Warp a frame.

        Args:
            linear: Linear (H, W, C) image.

        Returns:
            The linear (H', W', C) result, and the (3, 3) homography from its pixels to those of the input.
        """
        size = np.array(linear.shape[1::-1])
        rotation = np.vstack([cv2.getRotationMatrix2D((size / 2).tolist(), self.degrees, 1), [0, 0, 1]])
        homography = translation(self.shift - CROP_MARGIN * size) @ rotation
        crop_size = ((1 - 2 * CROP_MARGIN) * size).round().astype(int).tolist()
        stored = encode_as_stored(linear)
        stored = cv2.warpAffine(
            stored, homography[:2], crop_size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101
        )
        scaled, scaling = scale_stored_image(stored, self.scale)
        return scaled, np.linalg.inv(scaling @ homography)
