"""Downsampled, upright copies of images."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dotmo.io.color import encode_srgb
from dotmo.io.read import read_image


def _get_flips(orientation: int) -> tuple[bool, bool]:
    """Return whether an EXIF orientation flips x and y, after orientations 5 to 8 have transposed the image."""
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


@dataclass
class Preview:
    pixels: np.ndarray  # uint8 sRGB (H, W, 3).
    orientation: int  # The EXIF orientation of the source file.

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) points from fractions of the stored image's width and height to preview pixels."""
        points = points[:, ::-1] if self.orientation > 4 else points
        return np.where(_get_flips(self.orientation), 1 - points, points) * self.pixels.shape[1::-1]


def read_preview(path: Path, height: int) -> Preview:
    """Read an image, apply its EXIF orientation and resize it.

    Args:
        path: Image file.
        height: Height of the upright preview in pixels.

    Returns:
        A preview with the aspect ratio of the upright image.
    """
    image = read_image(path)
    orientation_tag = image.metadata.get("Orientation", 1)
    orientation = int(orientation_tag) if orientation_tag in range(1, 9) else 1
    is_transposed = orientation > 4
    scale = height / image.pixels.shape[1 if is_transposed else 0]
    size = [max(1, round(side * scale)) for side in image.pixels.shape[1::-1]]
    linear = np.atleast_3d(cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA)) * np.ones(3)
    pixels = (255 * encode_srgb(linear.clip(0, 1))).round().astype(np.uint8)
    pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
    flipped_axes = tuple(axis for axis, is_flipped in zip((1, 0), _get_flips(orientation)) if is_flipped)
    return Preview(np.flip(pixels, flipped_axes), orientation)
